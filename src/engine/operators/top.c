/*
 * Top: the leading rows of each partition. A change costs the logarithm of the partition's size,
 * and as much for each row that it moves into the result or out. If rows never leave the input,
 * one that has fallen behind the limit cannot return, and is forgotten.
 */
#include "postgres.h"

#include "compat.h"
#include "engine/sorted_partitions.h"

typedef struct Top
{
	SortedPartitions sorted;
	RowLimit limit;
	RowOrder *peer_order; /* for a dense rank */
} Top;

/* The position after the last row that is within the limit. */
static int64
end_of_limit(const Top *top, const Partition *partition)
{
	int64 last = top->limit.last;
	int64 rows = row_tree_count(partition->rows);

	if (last == 0 || rows <= last || top->limit.numbering == NUMBER_BY_ROW)
		return Min(rows, last);
	if (top->limit.numbering == NUMBER_BY_DENSE_RANK)
		return row_tree_end_of_distinct(partition->peer_groups, last);
	return row_tree_end_of_peers(top->sorted.order, partition->rows,
								 row_tree_at(partition->rows, last - 1)->row);
}

/* "row" may be the tree's own, which the last call can free. */
static void
add_copies(Top *top, Partition *partition, RowValues row, int64 copies)
{
	if (top->peer_order != NULL)
		row_tree_add(top->peer_order, &partition->peer_groups, row, copies);
	row_tree_add(top->sorted.order, &partition->rows, row, copies);
}

static void
forget_rows_beyond_limit(Top *top, Partition *partition)
{
	int64 end = end_of_limit(top, partition);
	int64 rows;

	while ((rows = row_tree_count(partition->rows)) > end)
	{
		TreeRow *last = row_tree_at(partition->rows, rows - 1);

		add_copies(top, partition, last->row, -Min(last->copies, rows - end));
	}
}

static void
top_change(SortedPartitions *sorted, Partition *partition, RowValues row, int64 copies)
{
	add_copies((Top *) sorted, partition, row, copies);
	if (sorted->only_grows)
		forget_rows_beyond_limit((Top *) sorted, partition);
}

static void
emit_copies(const TreeRow *node, int64 weight, void *sorted)
{
	for (int64 copy = 0; copy < Abs(weight); copy++)
		sorted_partitions_emit(sorted, node->row, (RowValues){0}, weight > 0 ? 1 : -1);
}

static void
top_settle(SortedPartitions *sorted, Partition *partition)
{
	Top *top = (Top *) sorted;

	row_tree_show(sorted->order, &partition->rows, top->limit.skipped, end_of_limit(top, partition),
				  emit_copies, sorted);
}

Operator *
top_create(Operator *input, Ordering ordering, RowLimit limit, Removal removal)
{
	static const PartitionMethods methods = {
		.name = "top", .change = top_change, .settle = top_settle};
	Top *top =
		sorted_partitions_create(&methods, sizeof(Top), input, input->desc, ordering, removal);

	top->limit = limit;
	if (limit.numbering == NUMBER_BY_DENSE_RANK)
		top->peer_order = row_order_create(input->desc, ordering.keys, false);
	return &top->sorted.op;
}
