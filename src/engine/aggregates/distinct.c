/*
 * DISTINCT for count and for exact sums: counts the copies of each value, and tells an inner
 * accumulator only of the first to come and the last to go.
 */
#include "postgres.h"

#include "lib/ilist.h"

#include "engine/accumulator.h"
#include "engine/aggregates/arguments.h"
#include "engine/expression.h"
#include "engine/graph.h"

typedef struct Distinct
{
	Accumulator accumulator;
	AccumulatorMethods methods;
	Arguments arguments;
	AggregateCall inner; /* its state follows the list of a group's values */
	int column;			 /* the argument, if it is just a column; or -1 */
} Distinct;

typedef struct DistinctValue
{
	dlist_node link;
	int64 copies;
} DistinctValue;

/* The value is that of the row at hand. */
static void
change_copies(Distinct *distinct, dlist_head *values, DistinctValue *value, int64 change)
{
	Accumulator *inner = distinct->inner.accumulator;
	Batch *row = distinct->arguments.row;
	char *state = (char *) values;
	bool is_new = value->copies == 0;

	value->copies += change;
	if (value->copies < 0)
		report_unmatched_removal();
	if (!is_new && value->copies > 0)
		return;
	row->weights[0] = is_new ? 1 : -1;
	inner->methods->update(inner, &state, row, 0, 1);
	if (is_new)
		dlist_push_tail(values, &value->link);
	else
	{
		dlist_delete(&value->link);
		row_set_remove(distinct->arguments.set, value);
	}
}

/* For up to ROW_SET_STRIDE rows that all enter, so that no entry goes while they are in use. */
static void
enter_stride(Distinct *distinct, char **groups, const Batch *batch, int from, int end)
{
	Column column = batch->columns[distinct->column];
	int rows[ROW_SET_STRIDE] = {0};
	Datum values[ROW_SET_STRIDE];
	Datum owners[ROW_SET_STRIDE];
	bool nulls[ROW_SET_STRIDE] = {0};
	char *entries[ROW_SET_STRIDE];
	int count = 0;

	for (int row = from; row < end; row++)
	{
		rows[count] = row;
		values[count] = column.values[row];
		owners[count] = PointerGetDatum(groups[row - from] + distinct->accumulator.offset);
		count += !column.nulls[row] && arguments_pass(&distinct->arguments, batch, row);
	}
	row_set_enter_all(distinct->arguments.set,
					  &(Batch){.columns = (Column[]){{values, nulls}, {owners, nulls}}}, 0, count,
					  entries);
	for (int i = 0; i < count; i++)
	{
		DistinctValue *value = (DistinctValue *) entries[i];

		if (value->copies == 0)
			arguments_take(&distinct->arguments, batch, rows[i]);
		change_copies(distinct, (dlist_head *) DatumGetPointer(owners[i]), value, 1);
	}
}

static void
update_rows(Distinct *distinct, char **groups, const Batch *batch, int from, int end)
{
	for (int row = from; row < end; row++)
	{
		dlist_head *values = (dlist_head *) (groups[row - from] + distinct->accumulator.offset);

		if (distinct->column >= 0 && batch->columns[distinct->column].nulls[row])
			continue;
		if (arguments_take(&distinct->arguments, batch, row))
			change_copies(distinct, values, arguments_enter(&distinct->arguments, values),
						  batch->weights[row]);
	}
}

static void
update_distinct(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Distinct *distinct = (Distinct *) accumulator;

	for (int first = from; first < end; first += ROW_SET_STRIDE)
	{
		int last = Min(first + ROW_SET_STRIDE, end);
		bool is_simple = distinct->column >= 0;

		for (int row = first; row < last; row++)
			is_simple &= batch->weights[row] == 1;
		(is_simple ? enter_stride : update_rows)(distinct, groups + (first - from), batch, first,
												 last);
	}
}

static Datum
finalize_distinct(Accumulator *accumulator, void *state, bool *isnull)
{
	AggregateCall inner = ((Distinct *) accumulator)->inner;

	return inner.finalize(inner.accumulator, (char *) state + inner.accumulator->offset, isnull);
}

static void
release_distinct(Accumulator *accumulator, void *state)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, (dlist_head *) state)
		row_set_remove(((Distinct *) accumulator)->arguments.set,
					   dlist_container(DistinctValue, link, iterator.cur));
}

/* A count of zero copies ends the list. Loading rebuilds the inner state. */
static void
persist_distinct(Accumulator *accumulator, void *state, Archive *archive)
{
	Distinct *distinct = (Distinct *) accumulator;
	dlist_iter iterator;
	int64 copies = 0;

	dlist_foreach(iterator, (dlist_head *) state)
	{
		DistinctValue *value = dlist_container(DistinctValue, link, iterator.cur);

		archive_field(archive, value->copies);
		arguments_persist(&distinct->arguments, state, value, archive);
	}
	while (archive_field(archive, copies), copies > 0)
		change_copies(distinct, state,
					  arguments_persist(&distinct->arguments, state, NULL, archive), copies);
}

/* The inner state must point to nothing. */
AggregateCall
distinct_call(const Aggref *aggref, TupleDesc input, AggregateCall inner)
{
	int column = plain_column(linitial_node(TargetEntry, aggref->args)->expr, input);
	int filter = aggref->aggfilter != NULL ? plain_column(aggref->aggfilter, input) : -1;

	if (column >= 0 && key_create(input, list_make1_int(column), KEY_BY_OPERATOR)->columns[0].mask)
		return distinct_words_call(input, column, filter, inner);

	Distinct *distinct = (Distinct *) accumulator_create(NULL, sizeof(Distinct));

	distinct->methods =
		(AccumulatorMethods){sizeof(dlist_head) + inner.accumulator->methods->state_size,
							 update_distinct, release_distinct, persist_distinct};
	distinct->accumulator.methods = &distinct->methods;
	arguments_init(&distinct->arguments, aggref, input);
	arguments_create_set(&distinct->arguments, KEY_BY_OPERATOR, sizeof(DistinctValue));

	distinct->column = column;

	/* ROW(a, b) counts even if its fields are NULL, so it is counted by its owner's column. */
	if (IsA(linitial_node(TargetEntry, aggref->args)->expr, RowExpr))
		inner.accumulator->column = distinct->arguments.desc->natts;
	inner.accumulator->attribute =
		TupleDescAttr(distinct->arguments.row->desc, inner.accumulator->column);
	inner.accumulator->offset = sizeof(dlist_head);
	distinct->inner = inner;
	return (AggregateCall){&distinct->accumulator, finalize_distinct};
}
