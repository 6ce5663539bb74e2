/*
 * An index over the conditions of an operator's consumers, so that a row costs a search and the
 * consumers that may want it, however many there are.
 */
#ifndef STREAM_DISPATCH_H
#define STREAM_DISPATCH_H

#include "nodes/primnodes.h"

#include "engine/graph.h"
#include "engine/key.h"

/* The consumer ignores a row unless low <= its integer, or else its hash, in this column <= high.
 */
struct Guard
{
	int column;
	int64 low;
	int64 high;
	const Key *hashed_by; /* or NULL */
};

extern Guard *guard_of_comparison(Expr *clause, TupleDesc input);

/* Fewer consumers test each row faster themselves. */
#define MIN_DISPATCHED_CONSUMERS 8

/* Sorts a batch out. Then the second gives each consumer's part, which lasts until the next call.
 */
extern void dispatch_batch(Operator *op, const Batch *batch);
extern const Batch *dispatched_part(const Operator *op, const Batch *batch, int consumer);

/* For when its consumers change. */
extern void dispatch_forget(Operator *op);

#endif
