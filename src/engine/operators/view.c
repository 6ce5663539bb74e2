/* View: applies a relation's changes to a view store, and may pass them on. */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/operators.h"

#define CHANGES_PER_LOCK 64

typedef struct View
{
	Operator op;
	ViewStore *store;
	Key *key;	  /* by which readers look rows up, or NULL */
	bool has_key; /* so no row is there twice */
	MemoryContext scratch;
} View;

static inline uint32
hash_of(const View *view, const Batch *batch, int row, RowImage image)
{
	return view->key != NULL ? key_hash_row(view->key, batch, row)
							 : (uint32) hash_memory(image.bytes, image.size);
}

static void
apply(View *view, const Batch *batch, bool all_distinct)
{
	RowImage images[CHANGES_PER_LOCK];
	ViewChange changes[CHANGES_PER_LOCK];

	for (int from = 0; from < batch->rows; from += CHANGES_PER_LOCK)
	{
		MemoryContext caller = MemoryContextSwitchTo(view->scratch);
		int count = Min(batch->rows - from, CHANGES_PER_LOCK);

		compact_row_images(batch, from, count, images);
		for (int i = 0; i < count; i++)
		{
			changes[i] = (ViewChange){images[i], batch->weights[from + i],
									  hash_of(view, batch, from + i, images[i]),
									  all_distinct && batch->weights[from + i] > 0};
			view_store_expect(view->store, changes[i].hash);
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
	apply((View *) op, batch, ((View *) op)->has_key);
	operator_pass(op, batch);
}

/* Each weight is a number of copies. */
static void
fetch_rows(View *view, uint32 *cursor, Batch *batch)
{
	const CompactRow *stored;

	while (!batch_is_full(batch) && (stored = view_store_next(view->store, cursor)) != NULL)
		batch->copied_bytes += compact_row_lend(stored, batch, batch_add_row(batch, 0, 1, 0));
}

static void
view_persist(Operator *op, Archive *archive)
{
	View *view = (View *) op;
	Size left = view_store_distinct_rows(view->store);
	uint32 cursor = 0;

	archive_field(archive, left);
	if (archive->loading)
		view_store_reserve(view->store, left);
	while (left > 0)
	{
		if (!archive->loading)
			fetch_rows(view, &cursor, op->out);
		archive_batch(archive, op->out);
		if (archive->loading)
			apply(view, op->out, true);
		left -= op->out->rows;
		batch_reset(op->out);
	}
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
		view->key = NULL;
	view->has_key = key != NIL;
	view->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream view changes", ALLOCSET_DEFAULT_SIZES);
	return &view->op;
}
