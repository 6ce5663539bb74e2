/*
 * A sorted bag of rows in which a row can be found by its position. It also knows how many copies
 * of each row its owner has shown to a consumer, so that what has changed can be found without
 * looking at the rest. A tree is its root, and NULL when empty.
 */
#ifndef STREAM_ROW_TREE_H
#define STREAM_ROW_TREE_H

#include "nodes/pg_list.h"

#include "engine/batch.h"

typedef struct RowOrder RowOrder;

typedef struct RowValues
{
	Datum *values;
	bool *nulls;
} RowValues;

/* A distinct row. It lasts while it has copies or is shown. */
typedef struct TreeRow
{
	RowValues row;
	int64 copies;
	int64 shown;
	void *payload; /* the owner's; starts as NULL */

	struct TreeRow *children[2];
	uint32 priority;
	bool any_shown; /* these four sum up its subtree */
	bool all_shown;
	int64 total_copies;
	int64 total_distinct;
} TreeRow;

typedef void (*TreeVisitor)(TreeRow *node, void *arg);
typedef void (*ShowChange)(const TreeRow *node, int64 weight, void *arg);

/*
 * "keys" are SortGroupClauses whose references number the columns from 1. Rows that tie on them,
 * the peers, are ordered by their images, or else count as copies of one row.
 */
extern RowOrder *row_order_create(TupleDesc desc, List *keys, bool tell_peers_apart);

extern void row_tree_add(RowOrder *order, TreeRow **tree, RowValues row, int64 copies);
extern void row_tree_remove_all(RowOrder *order, TreeRow **tree);
extern void row_tree_visit(TreeRow *tree, TreeVisitor visit, void *arg);

/* Positions count copies, from 0. */
extern TreeRow *row_tree_at(TreeRow *tree, int64 position);
extern int64 row_tree_end_of_peers(const RowOrder *order, const TreeRow *tree, RowValues row);
extern int64 row_tree_end_of_distinct(const TreeRow *tree, int64 count);

/* Makes [from, end) the positions that are shown, and tells "change", if any, what differs. */
extern void row_tree_show(RowOrder *order, TreeRow **tree, int64 from, int64 end, ShowChange change,
						  void *arg);

static inline int64
row_tree_count(const TreeRow *tree)
{
	return tree != NULL ? tree->total_copies : 0;
}

#endif
