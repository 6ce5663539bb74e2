/*
 * The rows of a top-N's partitions that are far behind the limit. Most of them leave without ever
 * mattering, so they are kept unsorted, in one hash table for all partitions.
 */
#ifndef STREAM_RESERVE_H
#define STREAM_RESERVE_H

#include "lib/ilist.h"

#include "engine/row_order.h"
#include "engine/row_set.h"

/* One partition's rows. Starts zeroed. */
typedef struct Reserve
{
	dlist_head members;
	int64 rows; /* distinct ones */
} Reserve;

/* Returns whether it wants another row. The values are valid during the call only. */
typedef bool (*ReserveTaker)(RowValues row, int64 copies, void *arg);

typedef void (*RowVisitor)(RowValues row, int64 copies, void *arg);

extern RowSet *reserve_create_set(TupleDesc desc);
extern void reserve_add(RowSet *set, Reserve *reserve, RowValues row, int64 copies);
extern void reserve_draw(RowSet *set, Reserve *reserve, const RowOrder *order, ReserveTaker take,
						 void *arg);
extern void reserve_visit(RowSet *set, Reserve *reserve, RowVisitor visit, void *arg);

#endif
