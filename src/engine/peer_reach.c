#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "engine/peer_reach.h"

/* How far the frame goes beyond a row's peers, on one side. */
typedef struct Side
{
	int64 groups;
	FmgrInfo *in_range; /* or NULL */
	Datum offset;
	bool subtracts;
} Side;

struct PeerReach
{
	Side before;
	Side after;
	Oid collation;
};

/* For an edge on one side of a row. */
typedef struct Search
{
	const PeerReach *reach;
	const RowOrder *order;
	RowValues row;
	const Side *side;
	bool of_own_frame;
} Search;

/* A later time less a month can be an earlier one, and so with a day when the clocks change. */
static bool
keeps_order(const Const *offset, Oid key_type)
{
	if (offset->consttype != INTERVALOID)
		return true;

	const Interval *interval = DatumGetIntervalP(offset->constvalue);

	return interval->month == 0 && (interval->day == 0 || key_type == TIMESTAMPOID ||
									key_type == DATEOID || key_type == INTERVALOID);
}

static bool
describe_side(const WindowClause *frame, TupleDesc input, bool precedes, Side *side)
{
	int wanted = precedes ? FRAMEOPTION_START_OFFSET_PRECEDING : FRAMEOPTION_END_OFFSET_FOLLOWING;

	if (!(frame->frameOptions & wanted))
		return true;

	Const *offset = castNode(Const, precedes ? frame->startOffset : frame->endOffset);
	int column = (int) linitial_node(SortGroupClause, frame->orderClause)->tleSortGroupRef - 1;

	if (frame->frameOptions & FRAMEOPTION_GROUPS)
	{
		side->groups = DatumGetInt64(offset->constvalue);
		return true;
	}
	side->in_range = palloc(sizeof(FmgrInfo));
	fmgr_info(precedes ? frame->startInRangeFunc : frame->endInRangeFunc, side->in_range);
	side->offset = offset->constvalue;
	side->subtracts = precedes == frame->inRangeAsc;
	return keeps_order(offset, TupleDescAttr(input, column)->atttypid);
}

PeerReach *
peer_reach_create(const WindowClause *frame, TupleDesc input)
{
	PeerReach *reach = palloc0(sizeof(PeerReach));

	reach->collation = frame->inRangeColl;
	return describe_side(frame, input, true, &reach->before) &&
				   describe_side(frame, input, false, &reach->after)
			   ? reach
			   : NULL;
}

/* Is one row within the other's range? They are no peers. */
static bool
is_in_range(const Search *search, RowValues other)
{
	const Side *side = search->side;

	if (side->in_range == NULL)
		return false;

	int column = search->order->keys[0].ssup_attno - 1;
	RowValues base = search->of_own_frame ? search->row : other;
	RowValues framed = search->of_own_frame ? other : search->row;

	return !base.nulls[column] && !framed.nulls[column] &&
		   DatumGetBool(FunctionCall5Coll(
			   side->in_range, search->reach->collation, framed.values[column], base.values[column],
			   side->offset, BoolGetDatum(side->subtracts), BoolGetDatum(!side->subtracts)));
}

static bool
precedes_start(RowValues other, void *arg)
{
	const Search *search = arg;

	return row_order_compare_keys(search->order, other, search->row) < 0 &&
		   !is_in_range(search, other);
}

static bool
precedes_end(RowValues other, void *arg)
{
	const Search *search = arg;

	return row_order_compare_keys(search->order, other, search->row) <= 0 ||
		   is_in_range(search, other);
}

void
peer_reach_start(const PeerReach *reach, const RowOrder *order, RowTree *rows, RowValues row,
				 bool of_own_frame, Extent *extent)
{
	Search search = {reach, order, row, of_own_frame ? &reach->before : &reach->after,
					 of_own_frame};
	int64 from = row_tree_end_of_passing(order, rows, precedes_start, &search);

	for (int64 left = search.side->groups; left > 0 && from > 0; left--)
	{
		search.row = tree_row_values(order, row_tree_at(order, rows, from - 1));
		from = row_tree_end_of_passing(order, rows, precedes_start, &search);
	}
	extent->from = Min(extent->from, from);
}

void
peer_reach_end(const PeerReach *reach, const RowOrder *order, RowTree *rows, RowValues row,
			   bool of_own_frame, Extent *extent)
{
	Search search = {reach, order, row, of_own_frame ? &reach->after : &reach->before,
					 of_own_frame};
	int64 end = row_tree_end_of_passing(order, rows, precedes_end, &search);

	for (int64 left = search.side->groups; left > 0 && end < row_tree_count(rows); left--)
		end = row_tree_end_of_peers(order, rows,
									tree_row_values(order, row_tree_at(order, rows, end)));
	extent->end = Max(extent->end, end);
}
