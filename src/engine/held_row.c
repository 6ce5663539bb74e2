#include "postgres.h"

#include "engine/compact_row.h"
#include "engine/held_row.h"

#define FIRST_BLOCK_BYTES ((Size) 2048)
#define MAX_DOUBLINGS 5

/* The heap gives its greatest first, so the earliest counts as greatest. */
static int
compare_departures(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	int64 a_time = pairingheap_const_container(Departure, by_time, a)->time;
	int64 b_time = pairingheap_const_container(Departure, by_time, b)->time;

	return (a_time < b_time) - (a_time > b_time);
}

void
held_rows_init(HeldRows *rows, Operator *window)
{
	*rows = (HeldRows){window, pairingheap_allocate(compare_departures, NULL),
					   MakeSingleTupleTableSlot(window->desc, &TTSOpsVirtual)};
}

static void
add_block(HeldRows *rows)
{
	Meter *meter = rows->window->meter;
	MemoryContext caller = MemoryContextSwitchTo(meter->context);

	rows->unused_bytes = FIRST_BLOCK_BYTES << Min(list_length(rows->blocks), MAX_DOUBLINGS);
	rows->unused = pool_alloc(meter->context, rows->unused_bytes);
	rows->blocks = lappend(rows->blocks, rows->unused);
	MemoryContextSwitchTo(caller);
}

static void *
take_small(HeldRows *rows, Size size_class)
{
	void **reused = rows->free_rows[size_class];
	Size size = size_class * MAXIMUM_ALIGNOF;

	rows->count++;
	if (reused != NULL)
	{
		rows->free_rows[size_class] = *reused;
		return reused;
	}
	if (rows->unused_bytes < size)
		add_block(rows);
	rows->unused_bytes -= size;
	rows->unused += size;
	return rows->unused - size;
}

static void
free_small(HeldRows *rows, void *start, Size size_class)
{
	ListCell *cell;

	*(void **) start = rows->free_rows[size_class];
	rows->free_rows[size_class] = start;
	if (--rows->count > 0 || list_length(rows->blocks) == 1)
		return;
	foreach(cell, rows->blocks)
		pool_free(lfirst(cell));
	list_free(rows->blocks);
	*rows = (HeldRows){rows->window, rows->by_time, rows->slot};
}

HeldRow *
held_rows_add(HeldRows *rows, const Batch *batch, int row, int64 leaves_at)
{
	RowImage image = compact_row_image(batch, row);
	bool is_timed = leaves_at != TIME_NEVER;
	Size prefix = is_timed ? sizeof(Departure) : 0;
	Size size = MAXALIGN(prefix + sizeof(HeldRow) + compact_row_size(image, 1));
	Size size_class = size / MAXIMUM_ALIGNOF < HELD_ROW_CLASSES ? size / MAXIMUM_ALIGNOF : 0;
	char *start = size_class != 0 ? take_small(rows, size_class)
								  : pool_alloc(rows->window->meter->context, size);
	HeldRow *held = (HeldRow *) (start + prefix);

	*held = (HeldRow){.size_class = size_class, .is_timed = is_timed};
	compact_row_write((CompactRow *) (held + 1), image, 1);
	compact_row_free_image(image);
	if (is_timed)
	{
		departure_of(held)->time = leaves_at;
		pairingheap_add(rows->by_time, &departure_of(held)->by_time);
	}
	return held;
}

/* The row that time removes first, if any. */
HeldRow *
held_rows_first(const HeldRows *rows)
{
	if (pairingheap_is_empty(rows->by_time))
		return NULL;

	Departure *first = pairingheap_container(Departure, by_time, pairingheap_first(rows->by_time));

	return (HeldRow *) (first + 1);
}

static inline int64
departure_time(HeldRow *row)
{
	return row != NULL && row->is_timed ? departure_of(row)->time : TIME_NEVER;
}

int64
held_rows_deadline(const HeldRows *rows)
{
	return departure_time(held_rows_first(rows));
}

/* Lends the values to a virtual slot. */
void
held_row_read(const HeldRow *row, TupleTableSlot *slot)
{
	compact_row_read((const CompactRow *) (row + 1), slot);
}

void
held_rows_emit(HeldRows *rows, HeldRow *row, int64 instant, int64 weight)
{
	Batch *out = rows->window->out;

	held_row_read(row, rows->slot);

	int position = batch_append_slot(out, rows->slot);

	out->instants[position] = instant;
	out->weights[position] = weight;
	out->ranks[position] = departure_time(row);
	batch_own_values(out, position);
	operator_send_if_full(rows->window);
}

void
held_rows_forget(HeldRows *rows, HeldRow *row)
{
	void *start = row->is_timed ? (void *) departure_of(row) : row;

	if (row->is_timed)
		pairingheap_remove(rows->by_time, &departure_of(row)->by_time);
	if (row->size_class != 0)
		free_small(rows, start, row->size_class);
	else
		pool_free(start);
}

/* Emits the row's removal from the window and frees it. */
void
held_rows_retract(HeldRows *rows, HeldRow *row, int64 instant)
{
	held_rows_emit(rows, row, instant, -1);
	held_rows_forget(rows, row);
}

/* Saves "row", or loads and returns a new one. */
HeldRow *
held_rows_persist_one(HeldRows *rows, HeldRow *row, Archive *archive)
{
	TupleDesc desc = rows->window->desc;
	Datum *values = rows->slot->tts_values;
	bool *nulls = rows->slot->tts_isnull;
	int64 leaves_at = departure_time(row);
	int64 number = archive->loading ? 0 : row->number;

	if (!archive->loading)
		held_row_read(row, rows->slot);
	archive_field(archive, leaves_at);
	archive_field(archive, number);
	archive_bytes(archive, nulls, desc->natts);
	for (int i = 0; i < desc->natts; i++)
		if (!nulls[i])
			archive_datum(archive, TupleDescAttr(desc, i), &values[i]);
	if (!archive->loading)
		return row;

	Column *columns = palloc(sizeof(Column) * desc->natts);

	for (int i = 0; i < desc->natts; i++)
		columns[i] = (Column){&values[i], &nulls[i]};
	row = held_rows_add(rows, &(Batch){.desc = desc, .columns = columns}, 0, leaves_at);
	row->number = number;
	for (int i = 0; i < desc->natts; i++)
		if (!nulls[i] && !TupleDescAttr(desc, i)->attbyval)
			pfree(DatumGetPointer(values[i]));
	pfree(columns);
	return row;
}
