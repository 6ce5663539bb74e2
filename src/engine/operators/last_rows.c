/*
 * [Partition By key Rows N] with no range, and N above 1. Rows leave only to make room, so a
 * partition is a queue of compact rows, in a list of blocks. They omit what the key tells.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "engine/compact_row.h"
#include "engine/operators.h"
#include "engine/pool.h"
#include "engine/prefetch.h"
#include "engine/row_set.h"

#define MIN_BLOCK_BYTES 32
#define MAX_BLOCK_BYTES 2048 /* unless one row needs more */

typedef struct RowBlock
{
	struct RowBlock *next;
	uint32 capacity;
	uint32 used;
	char rows[FLEXIBLE_ARRAY_MEMBER];
} RowBlock;

typedef struct Partition
{
	RowBlock *first;
	RowBlock *last;
	int64 nrows;
	Size oldest; /* its offset in the first block */
} Partition;

typedef struct LastRows
{
	Operator op;
	int64 size;
	Key *key;
	RowSet *partitions;
	List *stored;	/* the columns that each row has for itself */
	Size alignment; /* of the rows */
	Batch *row;		/* through which rows are read */
	Batch row_part; /* its stored columns */
	Batch input_part;
	MemoryContext scratch;
} LastRows;

static void
select_stored(const LastRows *window, const Batch *batch, Batch *part)
{
	for (int i = 0; i < list_length(window->stored); i++)
		part->columns[i] = batch->columns[list_nth_int(window->stored, i)];
	part->weights = batch->weights;
}

/* A block holds about half as much as the partition, so little is unused. */
static void
add_block(LastRows *window, Partition *partition, Size row_size)
{
	Size wanted = Min(partition->nrows * row_size / 2, MAX_BLOCK_BYTES);
	Size capacity = Max(pg_prevpower2_size_t(Max(wanted, MIN_BLOCK_BYTES)), row_size);
	RowBlock *block = pool_alloc(window->op.meter->context, offsetof(RowBlock, rows) + capacity);

	*block = (RowBlock){.capacity = capacity};
	*(partition->last != NULL ? &partition->last->next : &partition->first) = block;
	partition->last = block;
}

static void
append(LastRows *window, Partition *partition, RowImage image)
{
	Size size = TYPEALIGN(window->alignment, compact_row_size(image, 1));

	if (partition->last == NULL || partition->last->used + size > partition->last->capacity)
		add_block(window, partition, size);
	compact_row_write((CompactRow *) (partition->last->rows + partition->last->used), image, 1);
	partition->last->used += size;
	partition->nrows++;
}

/* Lends the row at that offset to window->row, and returns the offset after it. */
static Size
read_row(LastRows *window, const RowBlock *block, Size offset)
{
	Size size = compact_row_lend((CompactRow *) (block->rows + offset), &window->row_part, 0);

	return offset + TYPEALIGN(window->alignment, size);
}

static void
read_key(LastRows *window, const Partition *partition)
{
	RowValues key = row_set_key(window->partitions, partition);

	for (int i = 0; i < window->key->ncolumns; i++)
	{
		Column column = window->row->columns[window->key->columns[i].column];

		column.values[0] = key.values[i];
		column.nulls[0] = key.nulls[i];
	}
}

static void
retract_oldest(LastRows *window, Partition *partition, int64 instant)
{
	RowBlock *block = partition->first;

	read_key(window, partition);
	partition->oldest = read_row(window, block, partition->oldest);
	partition->nrows--;
	window->row->instants[0] = instant;
	window->row->weights[0] = -1;
	batch_append_copies(window->op.out, window->row, 0, 1);
	operator_send_if_full(&window->op);
	if (partition->oldest < block->used)
		return;
	partition->first = block->next;
	partition->oldest = 0;
	if (partition->first == NULL)
		partition->last = NULL;
	pool_free(block);
}

static void
prefetch_ends(const LastRows *window, const Partition *partition)
{
	if (partition->last == NULL)
		return;
	prefetch_memory(partition->last);
	if (partition->nrows < window->size)
		return;
	prefetch_memory(partition->first);
	prefetch_memory(partition->first->rows + partition->oldest);
}

/* Goes in strides, so that the cache misses of neighbouring rows overlap. */
static void
admit_all(LastRows *window, const Batch *batch, bool emits)
{
	char *found[ROW_SET_STRIDE];
	RowImage images[ROW_SET_STRIDE];

	select_stored(window, batch, &window->input_part);
	for (int from = 0; from < batch->rows; from += ROW_SET_STRIDE)
	{
		int count = Min(batch->rows - from, ROW_SET_STRIDE);
		MemoryContext caller = MemoryContextSwitchTo(window->scratch);

		row_set_enter_all(window->partitions, batch, from, count, found);
		for (int i = 0; i < count; i++)
			prefetch_ends(window, (Partition *) found[i]);
		compact_row_images(&window->input_part, from, count, images);
		MemoryContextSwitchTo(caller);
		for (int i = 0; i < count; i++)
		{
			Partition *partition = (Partition *) found[i];

			if (partition->nrows == window->size)
				retract_oldest(window, partition, batch->instants[from + i]);
			append(window, partition, images[i]);
			if (emits)
				operator_emit(&window->op, batch, from + i, 1);
		}
		MemoryContextReset(window->scratch);
	}
}

static void
last_rows_push(Operator *op, const Batch *batch)
{
	admit_all((LastRows *) op, batch, true);
}

static void
last_rows_clear(Operator *op, int64 instant)
{
	LastRows *window = (LastRows *) op;
	uint32 cursor = 0;

	for (Partition *partition; (partition = row_set_next(window->partitions, &cursor)) != NULL;)
	{
		while (partition->nrows > 0)
			retract_oldest(window, partition, instant);
		row_set_remove(window->partitions, partition);
	}
}

static void
save_batch(Archive *archive, Batch *batch)
{
	archive_batch(archive, batch);
	batch_reset(batch);
}

static void
save_partition(LastRows *window, const Partition *partition, Archive *archive, Batch *batch)
{
	Size offset = partition->oldest;

	read_key(window, partition);
	for (const RowBlock *block = partition->first; block != NULL; block = block->next, offset = 0)
		while (offset < block->used)
		{
			offset = read_row(window, block, offset);
			batch_append_copies(batch, window->row, 0, 1);
			if (batch_is_full(batch))
				save_batch(archive, batch);
		}
}

/* The output is empty now, and lends its room. An empty batch comes last. */
static void
last_rows_persist(Operator *op, Archive *archive)
{
	LastRows *window = (LastRows *) op;
	uint32 cursor = 0;

	archive_field(archive, window->size);
	for (Partition *partition; (partition = row_set_next(window->partitions, &cursor)) != NULL;)
		save_partition(window, partition, archive, op->out);
	if (op->out->rows > 0)
		save_batch(archive, op->out);
	while (archive_batch(archive, op->out), op->out->rows > 0)
	{
		admit_all(window, op->out, false);
		batch_reset(op->out);
	}
}

/* The size is 1 at least, so a window of the latest row has nothing to do. */
void
last_rows_resize(Operator *op, int64 size, int64 instant)
{
	LastRows *window = (LastRows *) op;
	uint32 cursor = 0;

	if (op->methods->push != last_rows_push)
		return;
	window->size = size;
	for (Partition *partition; (partition = row_set_next(window->partitions, &cursor)) != NULL;)
		while (partition->nrows > size)
			retract_oldest(window, partition, instant);
}

/* A key such as 1.0 stands for 1.00 too, so each row keeps its own. */
static void
choose_stored(LastRows *window, TupleDesc input)
{
	window->stored = all_columns(input);
	for (int i = 0; i < window->key->ncolumns; i++)
		if (window->key->columns[i].equal == NULL)
			window->stored = list_delete_int(window->stored, window->key->columns[i].column);

	TupleDesc desc = CreateTemplateTupleDesc(list_length(window->stored));

	window->alignment = 1;
	for (int i = 0; i < desc->natts; i++)
	{
		TupleDescCopyEntry(desc, i + 1, input, list_nth_int(window->stored, i) + 1);
		if (!TupleDescAttr(desc, i)->attbyval)
			window->alignment = MAXIMUM_ALIGNOF;
	}
	window->row_part = (Batch){desc, .columns = palloc(sizeof(Column) * desc->natts)};
	window->input_part = (Batch){desc, .columns = palloc(sizeof(Column) * desc->natts)};
	select_stored(window, window->row, &window->row_part);
}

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
	window->partitions = row_set_create(key, sizeof(Partition));
	window->row = batch_create(input->desc);
	batch_add_row(window->row, 0, -1, 0);
	choose_stored(window, input->desc);
	window->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream row images", ALLOCSET_DEFAULT_SIZES);
	return &window->op;
}
