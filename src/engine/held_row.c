#include "postgres.h"

#include "access/htup_details.h"

#include "engine/held_row.h"

/* The heap gives its greatest first, so the earliest counts as greatest. */
static int
compare_departures(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	int64 a_time = pairingheap_const_container(HeldRow, by_time, a)->leaves_at;
	int64 b_time = pairingheap_const_container(HeldRow, by_time, b)->leaves_at;

	return (a_time < b_time) - (a_time > b_time);
}

void
held_rows_init(HeldRows *rows, Operator *window)
{
	rows->window = window;
	rows->by_time = pairingheap_allocate(compare_departures, NULL);
	rows->writer = MakeSingleTupleTableSlot(window->desc, &TTSOpsVirtual);
	rows->reader = MakeSingleTupleTableSlot(window->desc, &TTSOpsMinimalTuple);
}

/* Moves the tuple into shared memory. */
static HeldRow *
hold(HeldRows *rows, MinimalTuple tuple, int64 leaves_at)
{
	HeldRow *row = arena_allocate(&rows->window->meter->arena, sizeof(HeldRow) + tuple->t_len);

	*row = (HeldRow){.leaves_at = leaves_at};
	memcpy(row->tuple, tuple, tuple->t_len);
	pfree(tuple);
	if (leaves_at != TIME_NEVER)
		pairingheap_add(rows->by_time, &row->by_time);
	return row;
}

HeldRow *
held_rows_add(HeldRows *rows, const Batch *batch, int row, int64 leaves_at)
{
	batch_store_row(batch, row, rows->writer);
	return hold(rows, ExecCopySlotMinimalTuple(rows->writer), leaves_at);
}

/* The row that time removes first, if any. */
HeldRow *
held_rows_first(const HeldRows *rows)
{
	if (pairingheap_is_empty(rows->by_time))
		return NULL;
	return pairingheap_container(HeldRow, by_time, pairingheap_first(rows->by_time));
}

int64
held_rows_deadline(const HeldRows *rows)
{
	HeldRow *first = held_rows_first(rows);

	return first != NULL ? first->leaves_at : TIME_NEVER;
}

void
held_rows_emit(HeldRows *rows, HeldRow *row, int64 instant, int64 weight)
{
	Batch *out = rows->window->out;

	ExecStoreMinimalTuple((MinimalTuple) row->tuple, rows->reader, false);

	int position = batch_append_slot(out, rows->reader);

	out->instants[position] = instant;
	out->weights[position] = weight;
	out->ranks[position] = row->leaves_at;
	batch_own_values(out, position);
	operator_send_if_full(rows->window);
}

void
held_rows_forget(HeldRows *rows, HeldRow *row)
{
	if (row->leaves_at != TIME_NEVER)
		pairingheap_remove(rows->by_time, &row->by_time);
	arena_free(&rows->window->meter->arena, row);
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
	MinimalTuple tuple = archive->loading ? NULL : (MinimalTuple) row->tuple;
	int64 leaves_at = archive->loading ? 0 : row->leaves_at;

	archive_field(archive, leaves_at);
	tuple = archive_tuple(archive, rows->reader, tuple);
	if (archive->loading)
		row = hold(rows, tuple, leaves_at);
	archive_field(archive, row->number);
	return row;
}
