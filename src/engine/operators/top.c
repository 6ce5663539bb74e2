/*
 * Top: the leading rows of each partition. Only those up to a margin behind the limit are sorted;
 * the others wait in a reserve, where a change costs one hash probe. When the sorted rows run
 * short, the reserve is searched for more. The margin grows if that happens again before there
 * have been as many changes as the search costs, so a change is logarithmic on average at worst.
 * If rows never leave the input, or all leave at once, one that has fallen behind the limit cannot
 * return, and is forgotten.
 */
#include "postgres.h"

#include "compat.h"
#include "engine/sorted_partitions.h"

#define LEAST_MARGIN 16

/* In changes for each row. Rows that leave best first cannot pay that, and end up all sorted. */
#define SEARCH_COST 4

typedef struct Top
{
	SortedPartitions sorted;
	RowLimit limit;
} Top;

typedef struct Refill
{
	Top *top;
	Partition *partition;
} Refill;

/* The position after the last row that is within the limit. */
static int64
end_of_limit(const Top *top, const Partition *partition)
{
	const RowOrder *order = top->sorted.order;
	int64 last = top->limit.last;
	int64 rows = row_tree_count(partition->rows);

	if (last == 0 || rows <= last || top->limit.numbering == NUMBER_BY_ROW)
		return Min(rows, last);
	if (top->limit.numbering == NUMBER_BY_DENSE_RANK)
		return row_tree_end_of_distinct(top->sorted.peer_order, partition->peer_groups, last);
	return row_tree_end_of_peers(
		order, partition->rows,
		tree_row_values(order, row_tree_at(order, partition->rows, last - 1)));
}

static int64
rows_behind_limit(const Top *top, const Partition *partition)
{
	return row_tree_count(partition->rows) - end_of_limit(top, partition);
}

static TreeRow *
last_sorted_row(const Top *top, const Partition *partition)
{
	return row_tree_at(top->sorted.order, partition->rows, row_tree_count(partition->rows) - 1);
}

/* "row" may be the tree's own, which the last call can free. */
static void
add_copies(Top *top, Partition *partition, RowValues row, int64 copies)
{
	if (top->sorted.peer_order != NULL)
		row_tree_add(top->sorted.peer_order, &partition->peer_groups, row, copies);
	row_tree_add(top->sorted.order, &partition->rows, row, copies);
}

static void
forget_rows_behind_limit(Top *top, Partition *partition)
{
	for (int64 excess = rows_behind_limit(top, partition); excess > 0;)
	{
		TreeRow *last = last_sorted_row(top, partition);
		int64 copies = Min(last->copies, excess);

		add_copies(top, partition, tree_row_values(top->sorted.order, last), -copies);
		excess -= copies;
	}
}

static bool
belongs_in_reserve(const Top *top, const Partition *partition, RowValues row)
{
	const RowOrder *order = top->sorted.order;

	return partition->overflow != NULL && partition->overflow->reserve.rows > 0 &&
		   (row_tree_count(partition->rows) == 0 ||
			row_order_compare(order, row, tree_row_values(order, last_sorted_row(top, partition))) >
				0);
}

/* Of a row that enters, when none can leave. */
static bool
is_out_of_reach(const Top *top, const Partition *partition, RowValues row)
{
	const RowOrder *order = top->sorted.order;

	return top->limit.numbering != NUMBER_BY_DENSE_RANK &&
		   row_tree_count(partition->rows) >= Max(top->limit.last, 1) &&
		   row_order_compare_keys(order, row,
								  tree_row_values(order, last_sorted_row(top, partition))) > 0;
}

static void
top_change(SortedPartitions *sorted, Partition *partition, RowValues row, int64 copies)
{
	Top *top = (Top *) sorted;

	if (sorted->only_grows && is_out_of_reach(top, partition, row))
		return;
	if (partition->overflow != NULL)
		partition->overflow->changes++;
	if (belongs_in_reserve(top, partition, row))
		reserve_add(sorted->reserves, &partition->overflow->reserve, row, copies);
	else
		add_copies(top, partition, row, copies);
	if (sorted->only_grows)
		forget_rows_behind_limit(top, partition);
}

static bool
take_from_reserve(RowValues row, int64 copies, void *arg)
{
	Refill *refill = arg;

	add_copies(refill->top, refill->partition, row, copies);
	return rows_behind_limit(refill->top, refill->partition) < refill->partition->overflow->margin;
}

static void
refill(Top *top, Partition *partition)
{
	Overflow *overflow = partition->overflow;

	if (overflow->reserve.rows == 0)
	{
		pool_free(overflow);
		partition->overflow = NULL;
		return;
	}
	overflow->margin = overflow->changes < SEARCH_COST * overflow->reserve.rows
						   ? overflow->margin * 4
						   : Max(overflow->margin / 2, LEAST_MARGIN);
	overflow->changes = 0;
	reserve_draw(top->sorted.reserves, &overflow->reserve, top->sorted.order, take_from_reserve,
				 &(Refill){top, partition});
}

/* Leaves at least twice the margin, so that chance seldom uses it up. */
static void
spill(Top *top, Partition *partition, int64 behind)
{
	int64 excess = behind - 2 * (partition->overflow ? partition->overflow->margin : LEAST_MARGIN);

	for (TreeRow *last; excess > 0 && (last = last_sorted_row(top, partition))->copies <= excess;)
	{
		RowValues row = tree_row_values(top->sorted.order, last);

		if (partition->overflow == NULL)
		{
			partition->overflow = pool_alloc0(top->sorted.order->context, sizeof(Overflow));
			partition->overflow->margin = LEAST_MARGIN;
		}
		excess -= last->copies;
		reserve_add(top->sorted.reserves, &partition->overflow->reserve, row, last->copies);
		add_copies(top, partition, row, -last->copies);
	}
}

static void
emit_copies(TreeRow *row, int64 weight, void *arg)
{
	SortedPartitions *sorted = arg;

	for (int64 copy = 0; copy < Abs(weight); copy++)
		sorted_partitions_emit(sorted, tree_row_values(sorted->order, row), NULL,
							   weight > 0 ? 1 : -1);
}

static void
top_settle(SortedPartitions *sorted, Partition *partition)
{
	Top *top = (Top *) sorted;

	if (partition->overflow != NULL && rows_behind_limit(top, partition) == 0)
		refill(top, partition);

	int64 end = end_of_limit(top, partition);

	row_tree_show(sorted->order, &partition->rows, top->limit.skipped, end, emit_copies, sorted);
	spill(top, partition, row_tree_count(partition->rows) - end);
}

Operator *
top_create(Operator *input, Ordering ordering, RowLimit limit, Removal removal, bool tumbles)
{
	static const PartitionMethods methods = {
		.name = "top", .change = top_change, .settle = top_settle};

	if (tumbles)
		removal = REMOVAL_NONE;

	Top *top =
		sorted_partitions_create(&methods, sizeof(Top), 0, input, input->desc, ordering, removal);

	top->limit = limit;
	top->sorted.tumbles = tumbles;
	if (removal != REMOVAL_NONE)
		top->sorted.reserves = reserve_create_set(input->desc);
	if (limit.numbering == NUMBER_BY_DENSE_RANK)
		top->sorted.peer_order = row_order_create(input->desc, ordering.keys, false, 0);
	return &top->sorted.op;
}
