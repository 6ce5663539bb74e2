/*
 * The tree is a treap of blocks: sorted by row, and a heap by random priority, which keeps it
 * shallow. A block holds neighbouring rows side by side, so a small tree is one piece of memory.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "engine/graph.h"
#include "engine/pool.h"
#include "engine/prefetch.h"
#include "engine/row_tree.h"

#define LEFT 0
#define RIGHT 1

/* A block is halved when it would outgrow both. */
#define BLOCK_BYTES 2048
#define BLOCK_ROWS 4

#define PREFETCH_STEP 64

typedef struct Sums
{
	int64 copies;
	int64 distinct; /* rows that have copies */
	bool any_shown;
	bool any_changed; /* not shown as often as it occurs */
} Sums;

/* A block, and the tree below it. It has a row at least. */
struct RowTree
{
	RowTree *children[2];
	uint32 priority;
	uint16 rows;
	uint16 capacity;
	Sums own;
	Sums total;
	char data[FLEXIBLE_ARRAY_MEMBER];
};

typedef struct Walk
{
	const RowOrder *order;
	int64 from;
	int64 end;
	TreeVisitor visit; /* given a weight in place of the position, when showing */
	void *arg;
} Walk;

static inline TreeRow *
row_of(const RowOrder *order, const RowTree *block, int number)
{
	return (TreeRow *) (block->data + number * order->row_size);
}

static inline int
compare_with(const RowOrder *order, RowValues row, const RowTree *block, int number)
{
	return row_order_compare(order, row, tree_row_values(order, row_of(order, block, number)));
}

static inline void
add_sums(Sums *sums, Sums more)
{
	sums->copies += more.copies;
	sums->distinct += more.distinct;
	sums->any_shown |= more.any_shown;
	sums->any_changed |= more.any_changed;
}

static RowTree *
sum_up(RowTree *block)
{
	block->total = block->own;
	for (int side = LEFT; side <= RIGHT; side++)
		if (block->children[side] != NULL)
			add_sums(&block->total, block->children[side]->total);
	return block;
}

static RowTree *
concatenate(RowTree *left, RowTree *right)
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

/* Makes a block, or replaces one, with room for "rows" and for what else the allocator gives. */
static RowTree *
make_room(const RowOrder *order, RowTree *old, int rows)
{
	Size size = pg_nextpower2_size_t(offsetof(RowTree, data) + rows * order->row_size);
	RowTree *block = pool_alloc(order->context, size);

	if (old == NULL)
		*block = (RowTree){0};
	else
	{
		memcpy(block, old, offsetof(RowTree, data) + old->rows * order->row_size);
		pool_free(old);
	}
	block->capacity = (size - offsetof(RowTree, data)) / order->row_size;
	return block;
}

static RowTree *
create_block(RowOrder *order, int rows)
{
	RowTree *block = make_room(order, NULL, rows);

	block->priority = pg_prng_uint32(&order->priorities);
	return block;
}

/* Call after a change to the block's rows. Returns what takes its place. */
static RowTree *
mend(const RowOrder *order, RowTree *block)
{
	Sums sums = {0};
	int kept = 0;

	for (int i = 0; i < block->rows; i++)
	{
		TreeRow *row = row_of(order, block, i);

		add_sums(&sums,
				 (Sums){row->copies, row->copies > 0, row->shown > 0, row->shown != row->copies});
		if (row->copies == 0 && row->shown == 0)
			tree_row_release(order, row);
		else if (kept++ < i)
			memcpy(row_of(order, block, kept - 1), row, order->row_size);
	}
	block->rows = kept;
	block->own = sums;
	if (kept > 0)
		return sum_up(kept < block->capacity / 4 ? make_room(order, block, kept * 2) : block);

	RowTree *rest = concatenate(block->children[LEFT], block->children[RIGHT]);

	pool_free(block);
	return rest;
}

/* Call after a change below the block, on that side. Returns what takes its place. */
static RowTree *
rebalance(RowTree *block, int side)
{
	RowTree *child = block->children[side];

	if (child == NULL || child->priority <= block->priority)
		return sum_up(block);
	block->children[side] = child->children[!side];
	child->children[!side] = sum_up(block);
	return sum_up(child);
}

/* Returns what takes the block's place. */
static RowTree *
halve(RowOrder *order, RowTree *block)
{
	int moved = block->rows / 2;
	RowTree *upper = create_block(order, moved + 1);

	block->rows -= moved;
	upper->rows = moved;
	memcpy(upper->data, row_of(order, block, block->rows), moved * order->row_size);
	block->children[RIGHT] = concatenate(mend(order, upper), block->children[RIGHT]);
	return rebalance(mend(order, block), RIGHT);
}

/* The child in which the row belongs, or -1 if it belongs in the block. */
static int
side_for(const RowOrder *order, const RowTree *block, RowValues row)
{
	if (block->children[LEFT] != NULL && compare_with(order, row, block, 0) < 0)
		return LEFT;
	if (block->children[RIGHT] != NULL && compare_with(order, row, block, block->rows - 1) > 0)
		return RIGHT;
	return -1;
}

/* Finds the row's place in the block, and tells whether it is there. */
static bool
search_block(const RowOrder *order, const RowTree *block, RowValues row, int *place)
{
	*place = 0;
	for (int end = block->rows; *place < end;)
	{
		int middle = (*place + end) / 2;
		int comparison = compare_with(order, row, block, middle);

		if (comparison < 0)
			end = middle;
		else
			*place = middle + (comparison > 0);
		if (comparison == 0)
			return true;
	}
	return false;
}

static RowTree *
with_copies(RowOrder *order, RowTree *block, RowValues row, int64 copies)
{
	int side = side_for(order, block, row);
	int place;

	if (side >= 0)
	{
		block->children[side] = with_copies(order, block->children[side], row, copies);
		return rebalance(block, side);
	}
	if (!search_block(order, block, row, &place))
	{
		if (block->rows == block->capacity && block->rows >= BLOCK_ROWS &&
			offsetof(RowTree, data) + (block->rows + 1) * order->row_size > BLOCK_BYTES)
			return with_copies(order, halve(order, block), row, copies);
		if (block->rows == block->capacity)
			block = make_room(order, block, block->rows + 1);
		memmove(row_of(order, block, place + 1), row_of(order, block, place),
				(block->rows++ - place) * order->row_size);
		tree_row_init(order, row_of(order, block, place), row);
	}
	row_of(order, block, place)->copies += copies;
	if (row_of(order, block, place)->copies < 0)
		report_unmatched_removal();
	return mend(order, block);
}

/* Negative "copies" remove the row, whose values may then be the tree's own. */
void
row_tree_add(RowOrder *order, RowTree **tree, RowValues row, int64 copies)
{
	*tree = with_copies(order, *tree != NULL ? *tree : create_block(order, 1), row, copies);
}

void
row_tree_remove_all(RowOrder *order, RowTree **tree)
{
	if (*tree == NULL)
		return;
	row_tree_remove_all(order, &(*tree)->children[LEFT]);
	row_tree_remove_all(order, &(*tree)->children[RIGHT]);
	for (int i = 0; i < (*tree)->rows; i++)
		row_of(order, *tree, i)->copies = 0;
	*tree = mend(order, *tree);
}

/* Starts to load the root's rows. That reads the root itself, so prefetch it beforehand. */
void
row_tree_prefetch(const RowOrder *order, const RowTree *tree)
{
	for (Size offset = 0;
		 tree != NULL && offset < Min((tree->rows + 1) * order->row_size, BLOCK_BYTES);
		 offset += PREFETCH_STEP)
		prefetch_memory(tree->data + offset);
}

int64
row_tree_count(const RowTree *tree)
{
	return tree != NULL ? tree->total.copies : 0;
}

/* NULL if it is not there. */
TreeRow *
row_tree_find(const RowOrder *order, RowTree *tree, RowValues row)
{
	int side;
	int place;

	if (tree == NULL)
		return NULL;
	while ((side = side_for(order, tree, row)) >= 0)
		tree = tree->children[side];
	return search_block(order, tree, row, &place) ? row_of(order, tree, place) : NULL;
}

/* The position must exist. */
TreeRow *
row_tree_at(const RowOrder *order, RowTree *tree, int64 position)
{
	int64 before = row_tree_count(tree->children[LEFT]);
	int64 end = before + tree->own.copies;
	int number = tree->rows;

	if (position < before)
		return row_tree_at(order, tree->children[LEFT], position);
	if (position >= end)
		return row_tree_at(order, tree->children[RIGHT], position - end);
	while (end > position)
		end -= row_of(order, tree, --number)->copies;
	return row_of(order, tree, number);
}

/* The position after the row's last peer. */
int64
row_tree_end_of_peers(const RowOrder *order, RowTree *tree, RowValues row)
{
	if (tree == NULL)
		return 0;

	int64 end = row_tree_count(tree->children[LEFT]) + tree->own.copies;

	for (int i = tree->rows - 1; i >= 0; i--)
	{
		TreeRow *other = row_of(order, tree, i);

		if (row_order_compare_keys(order, tree_row_values(order, other), row) <= 0)
			return i < tree->rows - 1
					   ? end
					   : end + row_tree_end_of_peers(order, tree->children[RIGHT], row);
		end -= other->copies;
	}
	return row_tree_end_of_peers(order, tree->children[LEFT], row);
}

/* The position after the copies of the first "count" distinct rows. */
int64
row_tree_end_of_distinct(const RowOrder *order, RowTree *tree, int64 count)
{
	if (tree == NULL || count == 0)
		return 0;

	Sums before = tree->children[LEFT] != NULL ? tree->children[LEFT]->total : (Sums){0};

	if (count <= before.distinct)
		return row_tree_end_of_distinct(order, tree->children[LEFT], count);
	for (int i = 0; i < tree->rows && before.distinct < count; i++)
		add_sums(&before,
				 (Sums){row_of(order, tree, i)->copies, row_of(order, tree, i)->copies > 0});
	return before.copies +
		   row_tree_end_of_distinct(order, tree->children[RIGHT], count - before.distinct);
}

/* How many of the "count" positions from "start" on does the walk cover? */
static int64
overlap(const Walk *walk, int64 start, int64 count)
{
	return Max(0, Min(start + count, walk->end) - Max(start, walk->from));
}

/* "position" is the subtree's first. */
static void
visit_range(const Walk *walk, RowTree *block, int64 position)
{
	if (overlap(walk, position, row_tree_count(block)) == 0)
		return;
	visit_range(walk, block->children[LEFT], position);
	position += row_tree_count(block->children[LEFT]);

	int64 end = position + block->own.copies;

	for (int i = 0; overlap(walk, position, end - position) > 0; i++)
	{
		TreeRow *row = row_of(walk->order, block, i);

		if (overlap(walk, position, row->copies) > 0)
			walk->visit(row, position, walk->arg);
		position += row->copies;
	}
	visit_range(walk, block->children[RIGHT], end);
}

void
row_tree_visit(const RowOrder *order, RowTree *tree, int64 from, int64 end, TreeVisitor visit,
			   void *arg)
{
	visit_range(&(Walk){order, from, end, visit, arg}, tree, 0);
}

static void
visit_changed(const Walk *walk, RowTree *block, int64 position)
{
	if (block == NULL || !block->total.any_changed)
		return;
	visit_changed(walk, block->children[LEFT], position);
	position += row_tree_count(block->children[LEFT]);

	int64 end = position + block->own.copies;

	for (int i = 0; block->own.any_changed && i < block->rows; i++)
	{
		TreeRow *row = row_of(walk->order, block, i);

		if (row->shown != row->copies)
			walk->visit(row, position, walk->arg);
		position += row->copies;
	}
	visit_changed(walk, block->children[RIGHT], end);
}

void
row_tree_visit_changed(const RowOrder *order, RowTree *tree, TreeVisitor visit, void *arg)
{
	visit_changed(&(Walk){order, .visit = visit, .arg = arg}, tree, 0);
}

static bool
is_shown_as_wanted(const Walk *walk, int64 start, Sums sums)
{
	int64 wanted = overlap(walk, start, sums.copies);

	return (wanted == 0 && !sums.any_shown) || (wanted == sums.copies && !sums.any_changed);
}

static RowTree *
show_subtree(const Walk *walk, RowTree *block, int64 start)
{
	if (block == NULL || is_shown_as_wanted(walk, start, block->total))
		return block;

	int64 position = start + row_tree_count(block->children[LEFT]);
	int64 end = position + block->own.copies;
	bool changes = !is_shown_as_wanted(walk, position, block->own);

	block->children[LEFT] = show_subtree(walk, block->children[LEFT], start);
	for (int i = 0; changes && i < block->rows; i++)
	{
		TreeRow *row = row_of(walk->order, block, i);
		int64 shown = overlap(walk, position, row->copies);

		if (shown != row->shown && walk->visit != NULL)
			walk->visit(row, shown - row->shown, walk->arg);
		row->shown = shown;
		position += row->copies;
	}
	block->children[RIGHT] = show_subtree(walk, block->children[RIGHT], end);
	return changes ? mend(walk->order, block) : sum_up(block);
}

void
row_tree_show(RowOrder *order, RowTree **tree, int64 from, int64 end, ShowChange change, void *arg)
{
	*tree = show_subtree(&(Walk){order, from, end, change, arg}, *tree, 0);
}
