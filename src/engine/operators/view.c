/* View: applies a relation's changes to a view store, and may pass them on. */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/operators.h"

#define CHANGES_PER_LOCK 256

typedef struct View
{
	Operator op;
	ViewStore *store;
	Key *key;
	bool has_key; /* so no row is there twice */
	MemoryContext scratch;
} View;

static void
apply(View *view, const Batch *batch, bool all_distinct)
{
	ViewChange changes[CHANGES_PER_LOCK];

	for (int from = 0; from < batch->rows; from += CHANGES_PER_LOCK)
	{
		MemoryContext caller = MemoryContextSwitchTo(view->scratch);
		int count = Min(batch->rows - from, CHANGES_PER_LOCK);

		for (int i = 0; i < count; i++)
			changes[i] = (ViewChange){compact_row_image(batch, from + i), batch->weights[from + i],
									  key_hash_row(view->key, batch, from + i),
									  all_distinct && batch->weights[from + i] > 0};
		if (!view_store_apply(view->store, changes, count))
			report_unmatched_removal();
		MemoryContextSwitchTo(caller);
		MemoryContextReset(view->scratch);
	}
}

static void
view_push(Operator *op, const Batch *batch)
{
	apply((View *) op, batch, ((View *) op)->has_key);
	operator_pass(op, batch);
}

/* Each weight is a number of copies. */
static void
fetch_rows(View *view, uint32 *cursor, TupleTableSlot *slot, Batch *batch)
{
	const CompactRow *stored;

	while (!batch_is_full(batch) && (stored = view_store_next(view->store, cursor)) != NULL)
	{
		int64 copies = compact_row_read(stored, slot);
		int row = batch_append_slot(batch, slot);

		batch->weights[row] = copies;
		batch_own_values(batch, row);
	}
}

static void
view_persist(Operator *op, Archive *archive)
{
	View *view = (View *) op;
	TupleTableSlot *slot = MakeSingleTupleTableSlot(op->desc, &TTSOpsVirtual);
	Size left = view_store_distinct_rows(view->store);
	uint32 cursor = 0;

	archive_field(archive, left);
	if (archive->loading)
		view_store_reserve(view->store, left);
	while (left > 0)
	{
		if (!archive->loading)
			fetch_rows(view, &cursor, slot, op->out);
		archive_batch(archive, op->out);
		if (archive->loading)
			apply(view, op->out, true);
		left -= op->out->rows;
		batch_reset(op->out);
	}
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
	view->has_key = key != NIL;
	view->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream view changes", ALLOCSET_DEFAULT_SIZES);
	return &view->op;
}
