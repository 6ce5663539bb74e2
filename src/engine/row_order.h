/* How the rows of a tree are sorted and stored. */
#ifndef STREAM_ROW_ORDER_H
#define STREAM_ROW_ORDER_H

#include "common/pg_prng.h"
#include "nodes/pg_list.h"
#include "utils/sortsupport.h"

#include "engine/batch.h"

typedef struct RowOrder
{
	TupleDesc desc;
	bool tell_peers_apart;
	Size payload_offset;
	Size row_size;
	bool has_references;
	MemoryContext context; /* holds the rows */
	pg_prng_state priorities;
	int surprises;			  /* rises as changes come elsewhere than in the order of time */
	SortSupport tie_breakers; /* by column; most have no comparator */
	bool starts_with_integer; /* the first key compares as int64 does */
	int nkeys;
	SortSupportData keys[FLEXIBLE_ARRAY_MEMBER];
} RowOrder;

/* A distinct row. It lasts while it has copies or is shown, but moves when its tree changes. */
typedef struct TreeRow
{
	int64 copies;
	int64 shown;
	Datum values[FLEXIBLE_ARRAY_MEMBER]; /* the NULL flags and the payload follow */
} TreeRow;

/*
 * "keys" are SortGroupClauses whose references number the columns from 1. Rows that tie on them,
 * the peers, are ordered by their images, or else count as copies of one row. Each row has a
 * payload for the owner's use, which starts zeroed.
 */
extern RowOrder *row_order_create(TupleDesc desc, List *keys, bool tell_peers_apart,
								  Size payload_size);
extern int row_order_compare_slowly(const RowOrder *order, RowValues a, RowValues b,
									bool keys_only);

extern void tree_row_init(const RowOrder *order, TreeRow *row, RowValues values);
extern void tree_row_release(const RowOrder *order, TreeRow *row);

/* 0 if it takes more than a look at the first key. */
static inline int
row_order_glance(const RowOrder *order, RowValues a, RowValues b)
{
	if (!order->starts_with_integer)
		return 0;

	int column = order->keys[0].ssup_attno - 1;

	if (a.nulls[column] || b.nulls[column])
		return 0;

	int64 x = DatumGetInt64(a.values[column]);
	int64 y = DatumGetInt64(b.values[column]);

	return order->keys[0].ssup_reverse ? (x < y) - (x > y) : (x > y) - (x < y);
}

static inline int
row_order_compare(const RowOrder *order, RowValues a, RowValues b)
{
	int result = row_order_glance(order, a, b);

	return result != 0 ? result : row_order_compare_slowly(order, a, b, false);
}

static inline int
row_order_compare_keys(const RowOrder *order, RowValues a, RowValues b)
{
	int result = row_order_glance(order, a, b);

	return result != 0 ? result : row_order_compare_slowly(order, a, b, true);
}

static inline RowValues
tree_row_values(const RowOrder *order, TreeRow *row)
{
	return (RowValues){row->values, (bool *) (row->values + order->desc->natts)};
}

static inline void *
tree_row_payload(const RowOrder *order, TreeRow *row)
{
	return (char *) row + order->payload_offset;
}

#endif
