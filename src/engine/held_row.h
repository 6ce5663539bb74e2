/* Single rows in shared memory, for windows from which rows leave out of turn. */
#ifndef STREAM_HELD_ROW_H
#define STREAM_HELD_ROW_H

#include "lib/pairingheap.h"

#include "engine/graph.h"

typedef struct HeldRow
{
	int64 leaves_at; /* TIME_NEVER if time does not remove it */
	int64 number;	 /* these three are for the window's own use */
	void *owner;
	dlist_node link;
	pairingheap_node by_time;
	char tuple[FLEXIBLE_ARRAY_MEMBER]; /* a MinimalTuple */
} HeldRow;

typedef struct HeldRows
{
	Operator *window;
	pairingheap *by_time;
	TupleTableSlot *writer;
	TupleTableSlot *reader;
} HeldRows;

extern void held_rows_init(HeldRows *rows, Operator *window);
extern HeldRow *held_rows_add(HeldRows *rows, const Batch *batch, int row, int64 leaves_at);
extern HeldRow *held_rows_first(const HeldRows *rows);
extern int64 held_rows_deadline(const HeldRows *rows);
extern void held_rows_emit(HeldRows *rows, HeldRow *row, int64 instant, int64 weight);
extern void held_rows_forget(HeldRows *rows, HeldRow *row);
extern void held_rows_retract(HeldRows *rows, HeldRow *row, int64 instant);
extern HeldRow *held_rows_persist_one(HeldRows *rows, HeldRow *row, Archive *archive);

#endif
