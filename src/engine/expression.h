/*
 * Expressions over a batch's rows, run by PostgreSQL's evaluator. A Var's attribute number is a
 * column of the batch; the number after the last column is the row's instant.
 */
#ifndef STREAM_EXPRESSION_H
#define STREAM_EXPRESSION_H

#include "executor/executor.h"

#include "engine/batch.h"

typedef struct Evaluator
{
	ExprContext *context; /* results live in its per-tuple memory */
	TupleTableSlot *slot;
	const Batch *batch; /* with the row that it loaded last */
	int row;
} Evaluator;

extern void evaluator_init(Evaluator *evaluator, TupleDesc input, Oid time_type);
extern void evaluator_load(Evaluator *evaluator, const Batch *batch, int row);
extern int plain_column(const Expr *expr, TupleDesc input);
extern bool is_plain_integer(Oid type);
extern bool is_integer_type(Oid type);

#endif
