/*
 * The tree is a treap: sorted by row, and a heap by random priority, which keeps it shallow.
 * PostgreSQL's red-black tree has no place for the sums over subtrees.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "nodes/parsenodes.h"
#include "utils/datum.h"
#include "utils/sortsupport.h"

#include "engine/graph.h"
#include "engine/key.h"
#include "engine/row_tree.h"

#define LEFT 0
#define RIGHT 1

struct RowOrder
{
	TupleDesc desc;
	bool tell_peers_apart;
	MemoryContext context; /* holds the rows */
	pg_prng_state priorities;
	int nkeys;
	SortSupportData keys[FLEXIBLE_ARRAY_MEMBER];
};

typedef struct Showing
{
	RowOrder *order;
	int64 from;
	int64 end;
	ShowChange change;
	void *arg;
} Showing;

RowOrder *
row_order_create(TupleDesc desc, List *keys, bool tell_peers_apart)
{
	RowOrder *order =
		palloc0(offsetof(RowOrder, keys) + sizeof(SortSupportData) * list_length(keys));

	order->desc = desc;
	order->tell_peers_apart = tell_peers_apart;
	order->context = CurrentMemoryContext;
	pg_prng_seed(&order->priorities, 0);
	order->nkeys = list_length(keys);
	for (int i = 0; i < order->nkeys; i++)
	{
		SortGroupClause *clause = list_nth(keys, i);
		SortSupport key = &order->keys[i];

		key->ssup_cxt = CurrentMemoryContext;
		key->ssup_attno = (AttrNumber) clause->tleSortGroupRef;
		key->ssup_collation = TupleDescAttr(desc, key->ssup_attno - 1)->attcollation;
		key->ssup_nulls_first = clause->nulls_first;
		PrepareSortSupportFromOrderingOp(clause->sortop, key);
	}
	return order;
}

static int
compare_keys(const RowOrder *order, RowValues a, RowValues b)
{
	int result = 0;

	for (int i = 0; i < order->nkeys && result == 0; i++)
	{
		int column = order->keys[i].ssup_attno - 1;

		result = ApplySortComparator(a.values[column], a.nulls[column], b.values[column],
									 b.nulls[column], (SortSupport) &order->keys[i]);
	}
	return result;
}

static int
compare_rows(const RowOrder *order, RowValues a, RowValues b)
{
	int result = compare_keys(order, a, b);

	for (int i = 0; order->tell_peers_apart && i < order->desc->natts && result == 0; i++)
		result = a.nulls[i] || b.nulls[i]
					 ? a.nulls[i] - b.nulls[i]
					 : compare_images(TupleDescAttr(order->desc, i), a.values[i], b.values[i]);
	return result;
}

static TreeRow *
create_node(RowOrder *order, RowValues row)
{
	int natts = order->desc->natts;
	MemoryContext caller = MemoryContextSwitchTo(order->context);
	TreeRow *node = palloc0(sizeof(TreeRow) + natts * (sizeof(Datum) + sizeof(bool)));

	node->priority = pg_prng_uint32(&order->priorities);
	node->row.values = (Datum *) (node + 1);
	node->row.nulls = (bool *) (node->row.values + natts);
	for (int i = 0; i < natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(order->desc, i);

		node->row.nulls[i] = row.nulls[i];
		if (!row.nulls[i])
			node->row.values[i] = datumCopy(row.values[i], attribute->attbyval, attribute->attlen);
	}
	MemoryContextSwitchTo(caller);
	return node;
}

static void
free_node(const RowOrder *order, TreeRow *node)
{
	for (int i = 0; i < order->desc->natts; i++)
		if (!node->row.nulls[i] && !TupleDescAttr(order->desc, i)->attbyval)
			pfree(DatumGetPointer(node->row.values[i]));
	pfree(node);
}

static TreeRow *
sum_up(TreeRow *node)
{
	node->any_shown = node->shown > 0;
	node->all_shown = node->shown == node->copies;
	node->total_copies = node->copies;
	node->total_distinct = 1;
	for (int side = LEFT; side <= RIGHT; side++)
	{
		const TreeRow *child = node->children[side];

		if (child == NULL)
			continue;
		node->any_shown |= child->any_shown;
		node->all_shown &= child->all_shown;
		node->total_copies += child->total_copies;
		node->total_distinct += child->total_distinct;
	}
	return node;
}

static TreeRow *
concatenate(TreeRow *left, TreeRow *right)
{
	if (left == NULL || right == NULL)
		return left != NULL ? left : right;
	if (left->priority > right->priority)
	{
		left->children[RIGHT] = concatenate(left->children[RIGHT], right);
		return sum_up(left);
	}
	right->children[LEFT] = concatenate(left, right->children[LEFT]);
	return sum_up(right);
}

/* Call after a change to the node or below it. Returns what takes its place. */
static TreeRow *
mend(const RowOrder *order, TreeRow *node)
{
	if (node->copies > 0 || node->shown > 0)
		return sum_up(node);

	TreeRow *rest = concatenate(node->children[LEFT], node->children[RIGHT]);

	free_node(order, node);
	return rest;
}

/* Negative "copies" remove the row. */
void
row_tree_add(RowOrder *order, TreeRow **tree, RowValues row, int64 copies)
{
	TreeRow *node = *tree != NULL ? *tree : create_node(order, row);
	int comparison = *tree != NULL ? compare_rows(order, row, node->row) : 0;

	if (comparison == 0)
	{
		node->copies += copies;
		if (node->copies < 0)
			report_unmatched_removal();
		*tree = mend(order, node);
		return;
	}

	int side = comparison < 0 ? LEFT : RIGHT;

	row_tree_add(order, &node->children[side], row, copies);

	TreeRow *child = node->children[side];

	if (child != NULL && child->priority > node->priority)
	{
		node->children[side] = child->children[!side];
		child->children[!side] = sum_up(node);
		node = child;
	}
	*tree = sum_up(node);
}

void
row_tree_remove_all(RowOrder *order, TreeRow **tree)
{
	if (*tree == NULL)
		return;
	row_tree_remove_all(order, &(*tree)->children[LEFT]);
	row_tree_remove_all(order, &(*tree)->children[RIGHT]);
	(*tree)->copies = 0;
	*tree = mend(order, *tree);
}

/* In order, and also the rows that have left but are still shown. */
void
row_tree_visit(TreeRow *tree, TreeVisitor visit, void *arg)
{
	for (; tree != NULL; tree = tree->children[RIGHT])
	{
		row_tree_visit(tree->children[LEFT], visit, arg);
		visit(tree, arg);
	}
}

/* The position must exist. */
TreeRow *
row_tree_at(TreeRow *tree, int64 position)
{
	for (;;)
	{
		int64 before = row_tree_count(tree->children[LEFT]);

		if (position < before)
			tree = tree->children[LEFT];
		else if (position < before + tree->copies)
			return tree;
		else
		{
			position -= before + tree->copies;
			tree = tree->children[RIGHT];
		}
	}
}

/* The position after the row's last peer. */
int64
row_tree_end_of_peers(const RowOrder *order, const TreeRow *tree, RowValues row)
{
	int64 end = 0;

	while (tree != NULL)
	{
		bool included = compare_keys(order, tree->row, row) <= 0;

		if (included)
			end += row_tree_count(tree->children[LEFT]) + tree->copies;
		tree = tree->children[included ? RIGHT : LEFT];
	}
	return end;
}

/* The position after the copies of the first "count" distinct rows. */
int64
row_tree_end_of_distinct(const TreeRow *tree, int64 count)
{
	int64 end = 0;

	while (tree != NULL)
	{
		const TreeRow *left = tree->children[LEFT];
		int64 before = left != NULL ? left->total_distinct : 0;
		bool included = before < count;

		if (included)
		{
			end += row_tree_count(left) + tree->copies;
			count -= before + 1;
		}
		tree = tree->children[included ? RIGHT : LEFT];
	}
	return end;
}

/* How many of the "count" positions from "start" on are to be shown? */
static int64
overlap(const Showing *showing, int64 start, int64 count)
{
	return Max(0, Min(start + count, showing->end) - Max(start, showing->from));
}

/* "start" is the subtree's first position. */
static TreeRow *
show_subtree(const Showing *showing, TreeRow *node, int64 start)
{
	if (node == NULL)
		return NULL;

	int64 wanted = overlap(showing, start, node->total_copies);

	if ((wanted == 0 && !node->any_shown) || (wanted == node->total_copies && node->all_shown))
		return node;

	int64 position = start + row_tree_count(node->children[LEFT]);
	int64 shown = overlap(showing, position, node->copies);

	node->children[LEFT] = show_subtree(showing, node->children[LEFT], start);
	if (shown != node->shown && showing->change != NULL)
		showing->change(node, shown - node->shown, showing->arg);
	node->shown = shown;
	node->children[RIGHT] = show_subtree(showing, node->children[RIGHT], position + node->copies);
	return mend(showing->order, node);
}

void
row_tree_show(RowOrder *order, TreeRow **tree, int64 from, int64 end, ShowChange change, void *arg)
{
	*tree = show_subtree(&(Showing){order, from, end, change, arg}, *tree, 0);
}
