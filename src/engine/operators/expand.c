/*
 * Expand: each change, once for each row that set-returning functions give for it, with their
 * columns and the row's number added. Several functions run side by side, as in ROWS FROM.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "engine/incident.h"
#include "engine/operators.h"

typedef struct Function
{
	Expr *expression;
	SetExprState *call;
	TupleTableSlot *slot;
	Tuplestorestate *rows;
} Function;

typedef struct Expand
{
	Operator op;
	TupleDesc input;
	int nfunctions;
	Function *functions;
	Evaluator evaluator;
	MemoryContext calls; /* all that an error may leave halfway */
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
prepare_calls(Expand *expand)
{
	MemoryContextReset(expand->calls);

	MemoryContext caller = MemoryContextSwitchTo(expand->calls);

	evaluator_init(&expand->evaluator, expand->input, INT8OID);
	expand->arguments =
		AllocSetContextCreate(expand->calls, "stream arguments", ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < expand->nfunctions; i++)
		expand->functions[i].call = ExecInitTableFunctionResult(expand->functions[i].expression,
																expand->evaluator.context, NULL);
	MemoryContextSwitchTo(caller);
}

static void
start_calls(Expand *expand)
{
	for (int i = 0; i < expand->nfunctions; i++)
	{
		Function *function = &expand->functions[i];

		function->rows = ExecMakeTableFunctionResult(function->call, expand->evaluator.context,
													 expand->arguments,
													 function->slot->tts_tupleDescriptor, false);
	}
}

static void
end_calls(Expand *expand)
{
	for (int i = 0; i < expand->nfunctions; i++)
		tuplestore_end(expand->functions[i].rows);
	ResetExprContext(expand->evaluator.context);
}

/* Results that have spilled to a file cannot outlive the subtransaction that guards the calls. */
static void
rehearse_calls(void *expand)
{
	start_calls(expand);
	end_calls(expand);
}

static void
expand_push(Operator *op, const Batch *batch)
{
	Expand *expand = (Expand *) op;

	for (int row = 0; row < batch->rows; row++)
	{
		evaluator_load(&expand->evaluator, batch, row);
		if (op->meter->may_skip && !try_evaluation(op, &expand->evaluator, rehearse_calls, expand))
		{
			prepare_calls(expand);
			continue;
		}
		start_calls(expand);
		for (int64 number = 1; next_results(expand); number++)
			emit_results(expand, batch, row, number);
		end_calls(expand);
	}
}

/* "results" has the TupleDesc of each call. */
Operator *
expand_create(Operator *input, List *calls, List *results, TupleDesc desc)
{
	static const OperatorMethods methods = {.name = "expand", .push = expand_push};
	Expand *expand = operator_create(&methods, sizeof(Expand), input, desc);

	expand->input = input->desc;
	expand->nfunctions = list_length(calls);
	expand->functions = palloc(sizeof(Function) * expand->nfunctions);
	expand->calls =
		AllocSetContextCreate(CurrentMemoryContext, "stream calls", ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < expand->nfunctions; i++)
		expand->functions[i] =
			(Function){expression_planner(list_nth(calls, i)),
					   .slot = MakeSingleTupleTableSlot(list_nth(results, i), &TTSOpsMinimalTuple)};
	prepare_calls(expand);
	return &expand->op;
}
