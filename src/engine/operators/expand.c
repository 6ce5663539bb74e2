/*
 * Expand: each change, once for each row that set-returning functions give for it, with their
 * columns and the row's number added. Several functions run side by side, as in ROWS FROM.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "engine/expression.h"
#include "engine/operators.h"

typedef struct Function
{
	SetExprState *call;
	TupleTableSlot *slot;
	Tuplestorestate *rows;
} Function;

typedef struct Expand
{
	Operator op;
	int nfunctions;
	Function *functions;
	Evaluator evaluator;
	MemoryContext arguments;
} Expand;

static bool
next_results(Expand *expand)
{
	bool found = false;

	for (int i = 0; i < expand->nfunctions; i++)
	{
		Function *function = &expand->functions[i];

		if (tuplestore_gettupleslot(function->rows, true, false, function->slot))
			found = true;
		else
			ExecStoreAllNullTuple(function->slot);
		slot_getallattrs(function->slot);
	}
	return found;
}

static void
emit_results(Expand *expand, const Batch *batch, int row, int64 number)
{
	Batch *out = expand->op.out;
	int position = batch_add_row(out, batch->instants[row], batch->weights[row], batch->ranks[row]);
	Column *column = out->columns;

	for (int i = 0; i < batch->desc->natts; i++, column++)
	{
		column->values[position] = batch->columns[i].values[row];
		column->nulls[position] = batch->columns[i].nulls[row];
	}
	for (int i = 0; i < expand->nfunctions; i++)
	{
		TupleTableSlot *slot = expand->functions[i].slot;

		for (int j = 0; j < slot->tts_nvalid; j++, column++)
		{
			column->values[position] = slot->tts_values[j];
			column->nulls[position] = slot->tts_isnull[j];
		}
	}
	column->values[position] = Int64GetDatum(number);
	column->nulls[position] = false;
	batch_own_values(out, position);
	operator_send_if_full(&expand->op);
}

static void
expand_push(Operator *op, const Batch *batch)
{
	Expand *expand = (Expand *) op;

	for (int row = 0; row < batch->rows; row++)
	{
		evaluator_load(&expand->evaluator, batch, row);
		for (int i = 0; i < expand->nfunctions; i++)
		{
			Function *function = &expand->functions[i];

			function->rows = ExecMakeTableFunctionResult(
				function->call, expand->evaluator.context, expand->arguments,
				function->slot->tts_tupleDescriptor, false);
		}
		for (int64 number = 1; next_results(expand); number++)
			emit_results(expand, batch, row, number);
		for (int i = 0; i < expand->nfunctions; i++)
			tuplestore_end(expand->functions[i].rows);
		ResetExprContext(expand->evaluator.context);
	}
}

/* "results" has the TupleDesc of each call. */
Operator *
expand_create(Operator *input, List *calls, List *results, TupleDesc desc)
{
	static const OperatorMethods methods = {.name = "expand", .push = expand_push};
	Expand *expand = operator_create(&methods, sizeof(Expand), input, desc);

	evaluator_init(&expand->evaluator, input->desc, INT8OID);
	expand->nfunctions = list_length(calls);
	expand->functions = palloc0(sizeof(Function) * expand->nfunctions);
	expand->arguments =
		AllocSetContextCreate(CurrentMemoryContext, "stream arguments", ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < expand->nfunctions; i++)
		expand->functions[i] =
			(Function){ExecInitTableFunctionResult(expression_planner(list_nth(calls, i)),
												   expand->evaluator.context, NULL),
					   MakeSingleTupleTableSlot(list_nth(results, i), &TTSOpsMinimalTuple)};
	return &expand->op;
}
