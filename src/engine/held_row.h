/* Single rows, for windows from which rows leave out of turn. */
#ifndef STREAM_HELD_ROW_H
#define STREAM_HELD_ROW_H

#include "lib/pairingheap.h"

#include "engine/graph.h"

#define HELD_ROW_CLASSES 64

/* A CompactRow follows. */
typedef struct HeldRow
{
	dlist_node link; /* these two are for the window's own use */
	uint64 number : 56;
	uint64 size_class : 7; /* 0 if it has an allocation to itself */
	bool is_timed : 1;
} HeldRow;

/* Stands before a row that time removes. */
typedef struct Departure
{
	int64 time;
	void *owner; /* for the window's own use */
	pairingheap_node by_time;
} Departure;

typedef struct HeldRows
{
	Operator *window;
	pairingheap *by_time;
	TupleTableSlot *slot;

	/* Small rows are cut from blocks, which last until no row is left. */
	int64 count;
	List *blocks;
	char *unused; /* the rest of the last block */
	Size unused_bytes;
	void *free_rows[HELD_ROW_CLASSES];
} HeldRows;

extern void held_rows_init(HeldRows *rows, Operator *window);
extern HeldRow *held_rows_add(HeldRows *rows, const Batch *batch, int row, int64 leaves_at);
extern HeldRow *held_rows_first(const HeldRows *rows);
extern int64 held_rows_deadline(const HeldRows *rows);
extern void held_row_read(const HeldRow *row, TupleTableSlot *slot);
extern void held_rows_emit(HeldRows *rows, HeldRow *row, int64 instant, int64 weight);
extern void held_rows_forget(HeldRows *rows, HeldRow *row);
extern void held_rows_retract(HeldRows *rows, HeldRow *row, int64 instant);
extern HeldRow *held_rows_persist_one(HeldRows *rows, HeldRow *row, Archive *archive);

static inline Departure *
departure_of(HeldRow *row)
{
	return (Departure *) row - 1;
}

#endif
