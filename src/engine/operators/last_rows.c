/*
 * [Partition By key Rows N] with no range. Rows leave only to make room, so a partition is a ring
 * of packed records that are written over in turn.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/hash_index.h"
#include "engine/operators.h"
#include "engine/packed_rows.h"

#define STRIDE 32

/* A partition's first record stands for it, and alone has the last two fields set. */
typedef struct Links
{
	uint32 next; /* the newest row's is the oldest */
	uint32 newest;
	uint32 nrows;
} Links;

typedef struct LastRows
{
	Operator op;
	int64 size;
	Key *key;
	Batch *row; /* through which records are read and written */
	PackedRows rows;
	HashIndex partitions;
	MemoryContext state;
} LastRows;

static inline Links *
links_at(const LastRows *window, uint32 number)
{
	return (Links *) packed_rows_at(&window->rows, number);
}

static void
start_empty(LastRows *window)
{
	MemoryContext caller = MemoryContextSwitchTo(window->state);

	pool_attach_child(window->state);
	packed_rows_init(&window->rows, window->row, sizeof(Links));
	hash_index_init(&window->partitions);
	MemoryContextSwitchTo(caller);
}

static bool
has_key_of(LastRows *window, uint32 number, const Batch *batch, int row)
{
	packed_rows_read(&window->rows, number);
	for (int i = 0; i < window->key->ncolumns; i++)
	{
		const KeyColumn *key = &window->key->columns[i];
		Column held = window->row->columns[key->column];
		Column given = batch->columns[key->column];

		if (!key_values_equal(key, held.values[0], held.nulls[0], given.values[row],
							  given.nulls[row]))
			return false;
	}
	return true;
}

static uint32
store(LastRows *window, const Batch *batch, int row, Links links)
{
	window->row->rows = 0;
	batch_append(window->row, batch, row, 1);

	uint32 number = packed_rows_add(&window->rows);

	*links_at(window, number) = links;
	return number;
}

static void
append_record(LastRows *window, uint32 number, Batch *target, int64 instant, int64 weight)
{
	packed_rows_read(&window->rows, number);
	window->row->instants[0] = instant;
	window->row->weights[0] = weight;
	window->row->ranks[0] = 0;
	batch_append_copies(target, window->row, 0, 1);
}

static void
admit(LastRows *window, const Batch *batch, int row, uint32 hash)
{
	HashSlot *slot = hash_index_find(&window->partitions, hash);

	while (slot != NULL && !has_key_of(window, slot->record, batch, row))
		slot = hash_index_next(&window->partitions, slot);
	if (slot == NULL)
	{
		uint32 first = store(window, batch, row, (Links){0});

		*links_at(window, first) = (Links){first, first, 1};
		hash_index_add(&window->partitions, hash, first);
		return;
	}

	Links *partition = links_at(window, slot->record);
	Links *newest = links_at(window, partition->newest);
	uint32 oldest = newest->next;

	if (partition->nrows < window->size)
	{
		partition->newest = newest->next = store(window, batch, row, (Links){oldest});
		partition->nrows++;
		return;
	}

	Links links = *links_at(window, oldest);

	append_record(window, oldest, window->op.out, batch->instants[row], -1);
	operator_send_if_full(&window->op);
	/* The record that was freed last is the next to be used. */
	packed_rows_remove(&window->rows, oldest);
	partition->newest = store(window, batch, row, links);
}

/* Goes in strides, so that the cache misses of neighbouring rows overlap. */
static void
admit_all(LastRows *window, const Batch *batch, bool emits)
{
	uint32 hashes[STRIDE];

	for (int from = 0; from < batch->rows; from += STRIDE)
	{
		int count = Min(batch->rows - from, STRIDE);

		for (int i = 0; i < count; i++)
		{
			hashes[i] = key_hash_row(window->key, batch, from + i);
			hash_index_prefetch(&window->partitions, hashes[i]);
		}
		for (int i = 0; i < count; i++)
		{
			const HashSlot *slot = hash_index_find(&window->partitions, hashes[i]);

			if (slot != NULL)
				packed_rows_prefetch(&window->rows, slot->record);
		}
		for (int i = 0; i < count; i++)
		{
			admit(window, batch, from + i, hashes[i]);
			if (emits)
				operator_emit(&window->op, batch, from + i, 1);
		}
	}
}

static void
last_rows_push(Operator *op, const Batch *batch)
{
	admit_all((LastRows *) op, batch, true);
}

/* Partition by partition, oldest first. Into the output, they are retracted. */
static void
read_out(LastRows *window, Batch *target, int64 instant, Archive *archive)
{
	for (uint32 first = 1; first <= window->rows.records; first++)
	{
		uint32 number = links_at(window, first)->newest;

		for (uint32 left = links_at(window, first)->nrows; left > 0; left--)
		{
			number = links_at(window, number)->next;
			append_record(window, number, target, instant, -1);
			if (archive == NULL)
				operator_send_if_full(&window->op);
			else if (batch_is_full(target))
			{
				archive_batch(archive, target);
				batch_reset(target);
			}
		}
	}
}

static void
last_rows_clear(Operator *op, int64 instant)
{
	LastRows *window = (LastRows *) op;

	read_out(window, op->out, instant, NULL);
	MemoryContextReset(window->state);
	start_empty(window);
}

/* The output is empty now, and lends its room. */
static void
last_rows_persist(Operator *op, Archive *archive)
{
	LastRows *window = (LastRows *) op;
	uint32 nrows = window->rows.records;

	archive_field(archive, window->size);
	archive_field(archive, nrows);
	if (!archive->loading)
		read_out(window, op->out, 0, archive);
	if (op->out->rows > 0)
		archive_batch(archive, op->out);
	batch_reset(op->out);
	while (window->rows.records < nrows)
	{
		archive_batch(archive, op->out);
		admit_all(window, op->out, false);
		batch_reset(op->out);
	}
}

/* A ring cannot shrink, so the rows are admitted again, and push out those that do not fit. */
void
last_rows_resize(Operator *op, int64 size, int64 instant)
{
	LastRows *window = (LastRows *) op;
	bool shrinks = size < window->size;

	window->size = size;
	if (!shrinks)
		return;

	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream resizing", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Batch *rows = batch_create(op->desc);

	MemoryContextSwitchTo(caller);
	read_out(window, rows, instant, NULL);
	MemoryContextReset(window->state);
	start_empty(window);
	admit_all(window, rows, false);
	MemoryContextDelete(scratch);
}

/* The key must be hashable. */
Operator *
last_rows_create(Operator *input, Key *key, int64 size)
{
	static const OperatorMethods methods = {.name = "last rows",
											.push = last_rows_push,
											.clear = last_rows_clear,
											.persist = last_rows_persist};
	LastRows *window = operator_create(&methods, sizeof(LastRows), input, input->desc);

	window->size = size;
	window->key = key;
	window->row = batch_create(input->desc);
	batch_add_row(window->row, 0, 1, 0);
	window->state =
		AllocSetContextCreate(CurrentMemoryContext, "stream last rows", ALLOCSET_DEFAULT_SIZES);
	start_empty(window);
	return &window->op;
}
