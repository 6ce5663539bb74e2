#include "postgres.h"

#include "engine/row_queue.h"

typedef struct QueuedChunk
{
	dlist_node link;
	char chunk[FLEXIBLE_ARRAY_MEMBER];
} QueuedChunk;

RowQueue *
row_queue_create(TupleDesc desc, int headers, Arena *arena)
{
	RowQueue *queue = palloc0(sizeof(RowQueue));

	queue->head = batch_create(desc);
	queue->tail = batch_create(desc);
	queue->headers = headers;
	queue->arena = arena;
	dlist_init(&queue->chunks);
	return queue;
}

/* Moves the chunk into shared memory. */
static void
add_chunk(RowQueue *queue, Chunk *chunk)
{
	QueuedChunk *queued = arena_allocate(queue->arena, sizeof(QueuedChunk) + VARSIZE(chunk));

	memcpy(queued->chunk, chunk, VARSIZE(chunk));
	dlist_push_tail(&queue->chunks, &queued->link);
	pfree(chunk);
}

void
row_queue_append(RowQueue *queue, const Batch *batch, int from, int count)
{
	queue->rows += count;
	while (count > 0)
	{
		int step = Min(count, BATCH_ROWS - queue->tail->rows);

		batch_append_copies(queue->tail, batch, from, step);
		if (batch_is_full(queue->tail))
		{
			add_chunk(queue, chunk_pack(queue->tail, queue->headers));
			batch_reset(queue->tail);
		}
		from += step;
		count -= step;
	}
}

void
row_queue_refill(RowQueue *queue)
{
	Batch *used = queue->head;

	if (queue->head_chunk != NULL)
		arena_free(queue->arena, queue->head_chunk);
	queue->head_chunk = NULL;
	queue->next = 0;
	batch_reset(used);
	if (dlist_is_empty(&queue->chunks))
	{
		queue->head = queue->tail;
		queue->tail = used;
		return;
	}
	queue->head_chunk = dlist_container(QueuedChunk, link, dlist_pop_head_node(&queue->chunks));
	chunk_unpack((Chunk *) queue->head_chunk->chunk, queue->head, NULL);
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
	Size size;
	dlist_iter iter;

	archive_field(archive, queue->rows);
	archive_field(archive, queue->next);
	archive_batch(archive, queue->head);
	archive_batch(archive, queue->tail);
	if (archive->loading)
	{
		Chunk *chunk;

		while (chunk = archive_sized(archive, NULL, &size), size > 0)
			add_chunk(queue, chunk);
		pfree(chunk);
		return;
	}
	dlist_foreach(iter, &queue->chunks)
	{
		char *chunk = dlist_container(QueuedChunk, link, iter.cur)->chunk;

		size = VARSIZE(chunk);
		archive_sized(archive, chunk, &size);
	}
	size = 0;
	archive_sized(archive, NULL, &size);
}
