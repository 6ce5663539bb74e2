#include "postgres.h"

#include "engine/row_queue.h"

/* A chunk's first part has the row headers, and each further one a column. */
static inline int
parts_per_chunk(const RowQueue *queue)
{
	return queue->head->desc->natts + 1;
}

RowQueue *
row_queue_create(TupleDesc desc, int headers, Arena *arena)
{
	RowQueue *queue = palloc0(sizeof(RowQueue));

	queue->head = batch_create(desc);
	queue->tail = batch_create(desc);
	queue->headers = headers;
	queue->arena = arena;
	queue->part_descs = palloc(sizeof(TupleDesc) * parts_per_chunk(queue));
	for (int part = 0; part < parts_per_chunk(queue); part++)
	{
		queue->part_descs[part] = CreateTemplateTupleDesc(part > 0);
		if (part > 0)
			TupleDescCopyEntry(queue->part_descs[part], 1, desc, (AttrNumber) part);
	}
	return queue;
}

/* A view of the batch in which a column is the only one, so that it packs alike in any position. */
static Batch
part_of(const RowQueue *queue, const Batch *batch, int part)
{
	Batch view = *batch;

	view.desc = queue->part_descs[part];
	view.columns += Max(part - 1, 0);
	return view;
}

/* Moves the part into shared memory. */
static void
add_part(RowQueue *queue, Chunk *part)
{
	Blob *blob = blob_hold(queue->arena, part, VARSIZE(part));
	MemoryContext caller = MemoryContextSwitchTo(queue->tail->context);

	queue->parts = lappend(queue->parts, blob);
	MemoryContextSwitchTo(caller);
	pfree(part);
}

static void
seal_tail(RowQueue *queue)
{
	for (int part = 0; part < parts_per_chunk(queue); part++)
	{
		Batch view = part_of(queue, queue->tail, part);

		add_part(queue, chunk_pack(&view, part == 0 ? queue->headers : 0));
	}
	batch_reset(queue->tail);
}

void
row_queue_append(RowQueue *queue, const Batch *batch, int from, int count)
{
	queue->rows += count;
	queue->appended += count;
	while (count > 0)
	{
		int step = count;
		bool cuts = cutter_take(&queue->cutter, batch, from, &step);

		if (step > 0)
			batch_append_copies(queue->tail, batch, from, step);
		if (cuts && queue->tail->rows > 0)
			seal_tail(queue);
		from += step;
		count -= step;
	}
}

static void
release_head(RowQueue *queue)
{
	batch_reset(queue->head);
	queue->next = 0;
	while (queue->first_held < queue->first_packed)
		blob_release(queue->arena, list_nth(queue->parts, queue->first_held++));
	if (queue->first_held > list_length(queue->parts) / 2)
	{
		queue->parts = list_delete_first_n(queue->parts, queue->first_held);
		queue->first_held = queue->first_packed = 0;
	}
}

/* For rows that will soon be popped: an empty queue does not pack them. It must keep ranks. */
void
row_queue_append_briefly(RowQueue *queue, const Batch *batch)
{
	if (queue->rows > 0)
	{
		row_queue_append(queue, batch, 0, batch->rows);
		return;
	}
	release_head(queue);
	batch_append_copies(queue->head, batch, 0, batch->rows);
	queue->rows = batch->rows;
	queue->appended += batch->rows;
}

static void
unpack_head(RowQueue *queue)
{
	int rows = chunk_rows(blob_data(list_nth(queue->parts, queue->first_packed)));

	batch_reserve(queue->head, rows);
	for (int part = 0; part < parts_per_chunk(queue); part++)
	{
		Batch view = part_of(queue, queue->head, part);
		Blob *blob = list_nth(queue->parts, queue->first_packed++);

		chunk_unpack(blob_pin(queue->arena, blob), &view, NULL);
	}
	queue->head->rows = rows;
}

void
row_queue_refill(RowQueue *queue)
{
	Batch *used = queue->head;
	int64 first_number = queue->appended - queue->rows;

	release_head(queue);
	if (queue->first_packed < list_length(queue->parts))
		unpack_head(queue);
	else
	{
		queue->head = queue->tail;
		queue->tail = used;
	}
	if (!(queue->headers & CHUNK_RANKS))
		for (int row = 0; row < queue->head->rows; row++)
			queue->head->ranks[row] = first_number + row;
}

void
row_queue_clear(RowQueue *queue)
{
	while (queue->rows > 0)
	{
		Batch *front = row_queue_front(queue);

		row_queue_pop(queue, front->rows - queue->next);
	}
}

void
row_queue_persist(RowQueue *queue, Archive *archive)
{
	int packed = list_length(queue->parts) - queue->first_packed;

	archive_field(archive, queue->rows);
	archive_field(archive, queue->appended);
	archive_field(archive, queue->next);
	archive_field(archive, queue->cutter);
	archive_batch(archive, queue->head);
	archive_batch(archive, queue->tail);
	archive_field(archive, packed);
	for (int i = 0; i < packed; i++)
	{
		Chunk *part =
			archive->loading ? NULL : blob_data(list_nth(queue->parts, queue->first_packed + i));

		part = archive_chunk(archive, queue->part_descs[i % parts_per_chunk(queue)], part);
		if (archive->loading)
			add_part(queue, part);
	}
}
