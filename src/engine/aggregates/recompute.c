/* Any aggregate at all: PostgreSQL's Agg node reads a group's rows again after they change. */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"

#include "engine/accumulator.h"
#include "engine/aggregates/kept_rows.h"
#include "engine/aggregates/memo.h"
#include "engine/statement.h"

typedef struct Recompute
{
	Accumulator accumulator;
	Arguments arguments;
	Statement *statement;
	Batch *results;
} Recompute;

typedef struct RecomputeState
{
	KeptRows rows;
	Memo result;
} RecomputeState;

static Form_pg_attribute
result_type(const Recompute *recompute)
{
	return TupleDescAttr(recompute->results->desc, 0);
}

static void
update_rows(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Recompute *recompute = (Recompute *) accumulator;
	Arguments *arguments = &recompute->arguments;

	for (int row = from; row < end; row++)
	{
		RecomputeState *state = (RecomputeState *) (groups[row - from] + accumulator->offset);

		if (!arguments_take(arguments, batch, row))
			continue;
		memo_forget(&state->result, result_type(recompute));
		if (batch->weights[row] > 0)
			kept_rows_add(&state->rows, arguments, 0);
		else
			kept_rows_remove(arguments, kept_rows_find(&state->rows, arguments));
	}
}

static void
add_row_at_hand(Recompute *recompute)
{
	Batch without_owner = *recompute->arguments.row;

	without_owner.desc = recompute->arguments.desc;
	statement_add_row(recompute->statement, &without_owner, 0);
}

static void
feed_statement(Recompute *recompute, KeptRows *rows)
{
	Arguments *arguments = &recompute->arguments;

	for (KeptRow *row = NULL; (row = kept_rows_next(rows, row)) != NULL;)
	{
		arguments_recall(arguments, row->twins);
		add_row_at_hand(recompute);
	}

	/* Direct arguments need a row to be read from. FILTER rejects this one. */
	if (arguments->aggref->aggfilter != NULL && kept_rows_next(rows, NULL) == NULL)
	{
		for (int i = 0; i < arguments->desc->natts; i++)
			arguments->row->columns[i].nulls[0] = true;
		add_row_at_hand(recompute);
	}
}

static Datum
finalize_rows(Accumulator *accumulator, void *pointer, bool *isnull)
{
	Recompute *recompute = (Recompute *) accumulator;
	RecomputeState *state = pointer;

	if (!state->result.known)
	{
		feed_statement(recompute, &state->rows);
		statement_run(recompute->statement, recompute->results);

		Column result = recompute->results->columns[0];

		memo_set(&state->result, result_type(recompute),
				 (NullableDatum){result.values[0], result.nulls[0]}, accumulator->context);
		batch_reset(recompute->results);
	}
	*isnull = state->result.isnull;
	return state->result.value;
}

static void
release_rows(Accumulator *accumulator, void *pointer)
{
	Recompute *recompute = (Recompute *) accumulator;
	RecomputeState *state = pointer;
	KeptRow *row;

	memo_forget(&state->result, result_type(recompute));
	while ((row = kept_rows_next(&state->rows, NULL)) != NULL)
		kept_rows_remove(&recompute->arguments, row);
}

static void
persist_rows(Accumulator *accumulator, void *pointer, Archive *archive)
{
	Recompute *recompute = (Recompute *) accumulator;
	RecomputeState *state = pointer;

	kept_rows_persist(&state->rows, &recompute->arguments, archive);
	memo_persist(&state->result, result_type(recompute), archive);
}

AggregateCall
recompute_call(const Aggref *aggref, TupleDesc input)
{
	static const AccumulatorMethods methods = {sizeof(RecomputeState), update_rows, release_rows,
											   persist_rows};
	Recompute *recompute = (Recompute *) accumulator_create(&methods, sizeof(Recompute));
	Arguments *arguments = &recompute->arguments;

	arguments_init(arguments, aggref, input);
	kept_rows_prepare(arguments);

	List *targets = list_make1(makeTargetEntry((Expr *) arguments->aggref, 1, NULL, false));

	recompute->statement = statement_create(arguments->desc, targets, NIL);
	recompute->results = batch_create(ExecTypeFromTL(targets));
	return (AggregateCall){&recompute->accumulator, finalize_rows};
}
