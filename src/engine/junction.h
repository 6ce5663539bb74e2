/*
 * The inputs of an operator that has several. If the operator must see each instant, their
 * changes wait here until the clock shows that none earlier can come, and go on in time order.
 */
#ifndef STREAM_JUNCTION_H
#define STREAM_JUNCTION_H

#include "engine/graph.h"

#define NO_PORT (-1)

/* Takes rows [from, end) of one input. Their values last until the output is sent. */
typedef void (*JunctionReceiver)(Operator *op, int port, const Batch *batch, int from, int end);

/* An operator with several inputs starts with this. */
typedef struct Junction
{
	Operator op;
	JunctionReceiver receive;
	int nports;
	RowQueue **queues;
	int last_port; /* this one's rows wait for their instant to close; or NO_PORT */
	int64 reached; /* all rows before this time have been passed on */
} Junction;

extern void *junction_create(const OperatorMethods *methods, Size size, List *inputs,
							 TupleDesc desc, JunctionReceiver receive);

/* These serve as its methods, or are called first by them. */
extern void junction_advance(Operator *op, Clock clock);
extern void junction_flush(Operator *op);
extern void junction_clear(Operator *op, int64 instant);
extern void junction_persist(Operator *op, Archive *archive);

#endif
