#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "log/commit_sort.h"

/* A sorted tuple is the row, its timestamp and its number. */
struct CommitSort
{
	MemoryContext context;
	Tuplesortstate *state;
	TupleTableSlot *input;
	TupleTableSlot *output;
	int64 rows;
	bool sorted;
};

CommitSort *
commit_sort_begin(TupleDesc desc)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "stream sort", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	CommitSort *sort = palloc0(sizeof(CommitSort));
	AttrNumber keys[] = {(AttrNumber) (desc->natts + 1), (AttrNumber) (desc->natts + 2)};
	TupleDesc wider = CreateTemplateTupleDesc(desc->natts + 2);

	for (int i = 1; i <= desc->natts; i++)
		TupleDescCopyEntry(wider, (AttrNumber) i, desc, (AttrNumber) i);
	for (int i = 0; i < lengthof(keys); i++)
		TupleDescInitEntry(wider, keys[i], NULL, INT8OID, -1, 0);
	sort->context = context;
	sort->input = MakeSingleTupleTableSlot(wider, &TTSOpsVirtual);
	sort->output = MakeSingleTupleTableSlot(wider, &TTSOpsMinimalTuple);
	sort->state = tuplesort_begin_heap(wider, lengthof(keys), keys,
									   (Oid[]){Int8LessOperator, Int8LessOperator},
									   (Oid[]){InvalidOid, InvalidOid}, (bool[]){false, false},
									   maintenance_work_mem, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(caller);
	return sort;
}

void
commit_sort_add(CommitSort *sort, const Batch *batch)
{
	int natts = batch->desc->natts;

	for (int row = 0; row < batch->rows; row++)
	{
		batch_store_row(batch, row, sort->input);
		sort->input->tts_values[natts] = Int64GetDatum(batch->ranks[row]);
		sort->input->tts_values[natts + 1] = Int64GetDatum(sort->rows++);
		sort->input->tts_isnull[natts] = sort->input->tts_isnull[natts + 1] = false;
		tuplesort_puttupleslot(sort->state, sort->input);
	}
}

/* Fills an empty batch. Returns false if no rows were left. */
bool
commit_sort_next(CommitSort *sort, Batch *batch)
{
	if (!sort->sorted)
		tuplesort_performsort(sort->state);
	sort->sorted = true;
	while (!batch_is_full(batch) &&
		   tuplesort_gettupleslot(sort->state, true, false, sort->output, NULL))
	{
		int row = batch_append_slot(batch, sort->output);

		batch->ranks[row] = DatumGetInt64(sort->output->tts_values[batch->desc->natts]);
		batch_own_values(batch, row);
	}
	return batch->rows > 0;
}

void
commit_sort_end(CommitSort *sort)
{
	tuplesort_end(sort->state);
	MemoryContextDelete(sort->context);
}
