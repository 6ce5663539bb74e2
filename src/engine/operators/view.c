/* View: applies a relation's changes to a view store, and may pass them on. */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/memutils.h"

#include "engine/operators.h"

#define CHANGES_PER_LOCK 256

typedef struct View
{
	Operator op;
	ViewStore *store;
	Key *key;
	TupleTableSlot *slot;
	MemoryContext scratch;
} View;

static void
apply(View *view, const Batch *batch)
{
	ViewChange changes[CHANGES_PER_LOCK];

	for (int from = 0; from < batch->rows; from += CHANGES_PER_LOCK)
	{
		MemoryContext caller = MemoryContextSwitchTo(view->scratch);
		int count = Min(batch->rows - from, CHANGES_PER_LOCK);

		for (int i = 0; i < count; i++)
		{
			batch_store_row(batch, from + i, view->slot);
			changes[i] =
				(ViewChange){ExecCopySlotMinimalTuple(view->slot),
							 key_hash_row(view->key, batch, from + i), batch->weights[from + i]};
		}
		if (!view_store_apply(view->store, changes, count))
			report_unmatched_removal();
		MemoryContextSwitchTo(caller);
		MemoryContextReset(view->scratch);
	}
}

static void
view_push(Operator *op, const Batch *batch)
{
	apply((View *) op, batch);
	operator_pass(op, batch);
}

static void
save_rows(View *view, TupleTableSlot *slot, Archive *archive)
{
	const ViewRow *row;
	uint32 cursor = 0;
	int64 copies;

	while ((row = view_store_next(view->store, &cursor)) != NULL)
	{
		copies = row->copies;
		archive_field(archive, copies);
		archive_tuple(archive, slot, (MinimalTuple) row->tuple);
	}
	copies = 0;
	archive_field(archive, copies);
}

static void
load_rows(View *view, TupleTableSlot *slot, Archive *archive)
{
	Batch *batch = view->op.out;
	int64 copies;

	while (archive_field(archive, copies), copies > 0)
	{
		ExecStoreMinimalTuple(archive_tuple(archive, slot, NULL), slot, true);

		int row = batch_append_slot(batch, slot);

		batch_own_values(batch, row);
		batch->weights[row] = copies;
		if (batch_is_full(batch))
		{
			apply(view, batch);
			batch_reset(batch);
		}
	}
	apply(view, batch);
	batch_reset(batch);
}

static void
view_persist(Operator *op, Archive *archive)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(op->desc, &TTSOpsMinimalTuple);

	if (archive->loading)
		load_rows((View *) op, slot, archive);
	else
		save_rows((View *) op, slot, archive);
	ExecDropSingleTupleTableSlot(slot);
}

/* "key" lists the columns by which readers look rows up, if there are any and they hash. */
Operator *
view_create(Operator *input, ViewStore *store, List *key)
{
	static const OperatorMethods methods = {
		.name = "view", .push = view_push, .persist = view_persist};
	View *view = operator_create(&methods, sizeof(View), input, input->desc);

	view->store = store;
	view->key = key_create(input->desc, key, KEY_BY_OPERATOR);
	if (key == NIL || !key_is_hashable(view->key))
		view->key = key_create(input->desc, all_columns(input->desc), KEY_BY_IMAGE);
	view->slot = MakeSingleTupleTableSlot(input->desc, &TTSOpsVirtual);
	view->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream view changes", ALLOCSET_DEFAULT_SIZES);
	return &view->op;
}
