#include "postgres.h"

#include "catalog/pg_type.h"

#include "engine/expression.h"

void
evaluator_init(Evaluator *evaluator, TupleDesc input, Oid time_type)
{
	AttrNumber instant = (AttrNumber) (input->natts + 1);
	TupleDesc desc = CreateTemplateTupleDesc(instant);

	for (AttrNumber attnum = 1; attnum < instant; attnum++)
		TupleDescCopyEntry(desc, attnum, input, attnum);
	TupleDescInitEntry(desc, instant, "instant", time_type, -1, 0);
	evaluator->slot = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	ExecStoreAllNullTuple(evaluator->slot);
	evaluator->slot->tts_isnull[input->natts] = false;
	evaluator->context = CreateStandaloneExprContext();
	evaluator->context->ecxt_scantuple = evaluator->slot;
}

/* The slot is virtual and always full, so its values can be overwritten in place. */
void
evaluator_load(Evaluator *evaluator, const Batch *batch, int row)
{
	TupleTableSlot *slot = evaluator->slot;
	int natts = batch->desc->natts;

	for (int i = 0; i < natts; i++)
	{
		slot->tts_values[i] = batch->columns[i].values[row];
		slot->tts_isnull[i] = batch->columns[i].nulls[row];
	}
	slot->tts_values[natts] = Int64GetDatum(batch->instants[row]);
	evaluator->batch = batch;
	evaluator->row = row;
}

/* The column that the expression merely names, or -1. */
int
plain_column(const Expr *expr, TupleDesc input)
{
	while (IsA(expr, RelabelType))
		expr = ((const RelabelType *) expr)->arg;
	if (!IsA(expr, Var) || ((const Var *) expr)->varattno > input->natts)
		return -1;
	return ((const Var *) expr)->varattno - 1;
}

bool
is_plain_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* Do the type's Datums sort as signed 64-bit integers? */
bool
is_integer_type(Oid type)
{
	return is_plain_integer(type) || type == DATEOID || type == TIMEOID || type == TIMESTAMPOID ||
		   type == TIMESTAMPTZOID;
}
