/*
 * Expressions worked out for many rows at once, a part at a time. A part is evaluated for just the
 * rows for which PostgreSQL would evaluate it, but an error does not tell which row raised it.
 */
#ifndef STREAM_COLUMNWISE_H
#define STREAM_COLUMNWISE_H

#include "engine/expression.h"
#include "engine/graph.h"

/* Evaluation gives up when the values, and the garbage made for them, reach this size. */
#define MAX_RESULT_BYTES ((Size) 4 * 1024 * 1024)

/* A few rows are quicker one by one, and to skip a row one must know which failed. */
static inline bool
suits_columnwise(const Operator *op, int rows)
{
	return rows >= 8 && !op->meter->may_skip;
}

typedef struct Formula Formula;

/* Of a planned expression. NULL if it has a part that only PostgreSQL's evaluator knows. */
extern Formula *formula_create(Expr *expression, TupleDesc input);

/*
 * For the listed rows, in rising order, of a batch of at most BATCH_ROWS. The result has an element
 * for each row of the batch, and is in the current memory context. These return false if that has
 * grown too large.
 */
extern bool formula_evaluate(Formula *formula, const Batch *batch, const int *rows, int count,
							 Column *result);

/* Narrows the list to the rows for which the formula is true. */
extern bool formula_select(Formula *formula, const Batch *batch, int *rows, int *count);

#endif
