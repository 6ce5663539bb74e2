/*
 * Top: the leading rows of each partition. Only those up to a margin behind the limit are sorted;
 * the others wait in a reserve, where a change costs one hash probe. When the sorted rows run
 * short, the reserve is searched for more. The margin grows if that happens again before there
 * have been as many changes as the search costs, so a change is logarithmic on average at worst.
 * If rows never leave the input, or all leave at once, one that has fallen behind the limit cannot
 * return, and is forgotten. Rows that arrive in their order all stay sorted.
 */
#include "postgres.h"

#include "compat.h"
#include "engine/sorted_partitions.h"

#define LEAST_MARGIN 16

/* In changes for each row. Rows that leave best first cannot pay that, and end up all sorted. */
#define SEARCH_COST 4

#define MAX_DISORDER 16
#define DISORDER_STEP 4

typedef SortedPartitions Top;

typedef struct Refill
{
	Top *top;
	Partition *partition;
} Refill;

/* The position after the last row that is within the limit. */
static int64
end_of_limit(const Top *top, const Partition *partition)
{
	const RowOrder *order = top->order;
	int64 last = top->limit.last;
	int64 rows = row_tree_count(partition->rows);

	if (last == 0 || rows <= last || top->limit.numbering == NUMBER_BY_ROW)
		return Min(rows, last);
	if (top->limit.numbering == NUMBER_BY_DENSE_RANK)
		return row_tree_end_of_distinct(top->peer_order, partition->peer_groups, last);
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
	return row_tree_at(top->order, partition->rows, row_tree_count(partition->rows) - 1);
}

/* "row" may be the tree's own, which the last call can free. */
static void
add_copies(Top *top, Partition *partition, RowValues row, int64 copies)
{
	if (top->peer_order != NULL)
		row_tree_add(top->peer_order, &partition->peer_groups, row, copies);
	row_tree_add(top->order, &partition->rows, row, copies);
}

static void
forget_rows_behind_limit(Top *top, Partition *partition)
{
	for (int64 excess = rows_behind_limit(top, partition); excess > 0;)
	{
		TreeRow *last = last_sorted_row(top, partition);
		int64 copies = Min(last->copies, excess);

		add_copies(top, partition, tree_row_values(top->order, last), -copies);
		excess -= copies;
	}
}

static bool
belongs_in_reserve(const Top *top, const Partition *partition, RowValues row)
{
	const RowOrder *order = top->order;

	return partition->overflow != NULL && partition->overflow->reserve.rows > 0 &&
		   (row_tree_count(partition->rows) == 0 ||
			row_order_compare(order, row, tree_row_values(order, last_sorted_row(top, partition))) >
				0);
}

/* Of a row that enters, when none can leave. */
static bool
is_out_of_reach(const Top *top, const Partition *partition, RowValues row)
{
	const RowOrder *order = top->order;

	return top->limit.numbering != NUMBER_BY_DENSE_RANK &&
		   row_tree_count(partition->rows) >= Max(top->limit.last, 1) &&
		   row_order_compare_keys(order, row,
								  tree_row_values(order, last_sorted_row(top, partition))) > 0;
}

static void
note_arrival(const Top *top, Partition *partition, RowValues row)
{
	if (row_tree_count(partition->rows) <= LEAST_MARGIN)
		return;
	if (row_order_compare_keys(top->order, row,
							   tree_row_values(top->order, last_sorted_row(top, partition))) < 0)
		partition->disorder = Min(partition->disorder + DISORDER_STEP, MAX_DISORDER);
	else if (partition->disorder > 0)
		partition->disorder--;
}

void
top_change(Top *top, Partition *partition, RowValues row, int64 copies)
{
	if (top->only_grows && is_out_of_reach(top, partition, row))
		return;
	if (partition->overflow != NULL)
		partition->overflow->changes++;
	else if (copies > 0 && !top->only_grows)
		note_arrival(top, partition, row);
	if (belongs_in_reserve(top, partition, row))
		reserve_add(top->reserves, &partition->overflow->reserve, row, copies);
	else
		add_copies(top, partition, row, copies);
	if (top->only_grows)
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
	reserve_draw(top->reserves, &overflow->reserve, top->order, take_from_reserve,
				 &(Refill){top, partition});
}

/* Leaves at least twice the margin, so that chance seldom uses it up. */
static void
spill(Top *top, Partition *partition, int64 behind)
{
	int64 excess = behind - 2 * (partition->overflow ? partition->overflow->margin : LEAST_MARGIN);

	for (TreeRow *last; excess > 0 && (last = last_sorted_row(top, partition))->copies <= excess;)
	{
		RowValues row = tree_row_values(top->order, last);

		if (partition->overflow == NULL)
		{
			partition->overflow = pool_alloc0(top->order->context, sizeof(Overflow));
			partition->overflow->margin = LEAST_MARGIN;
		}
		excess -= last->copies;
		reserve_add(top->reserves, &partition->overflow->reserve, row, last->copies);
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
top_settle(Top *top, Partition *partition)
{
	if (partition->overflow != NULL && rows_behind_limit(top, partition) == 0)
		refill(top, partition);

	int64 end = end_of_limit(top, partition);

	row_tree_show(top->order, &partition->rows, top->limit.skipped, end, emit_copies, top);

	/* Rows that come in their order are cheap to sort, and from a window each will lead in turn. */
	if (partition->overflow != NULL || partition->disorder > MAX_DISORDER / 2)
		spill(top, partition, row_tree_count(partition->rows) - end);
}

void
top_limit(Top *top, Ordering ordering, RowLimit limit)
{
	top->limit = limit;
	if (!top->only_grows)
		top->reserves = reserve_create_set(top->input);
	if (limit.numbering == NUMBER_BY_DENSE_RANK)
		top->peer_order = row_order_create(top->input, ordering.keys, false, 0);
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

	top->tumbles = tumbles;
	top_limit(top, ordering, limit);
	return &top->op;
}
