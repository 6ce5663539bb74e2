#include "postgres.h"

#include "access/transam.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"

#include "engine/aggregates/memo.h"
#include "engine/aggregates/support.h"
#include "engine/expression.h"
#include "engine/window_call.h"

static const WindowCall over_whole_partition = {CALL_BY_EXECUTOR, {REACH_ALL, REACH_ALL}};

/* NULL unless that argument is a constant. */
static Const *
constant_argument(const WindowFunc *function, int number)
{
	Node *value = eval_const_expressions(NULL, list_nth(function->args, number));

	return IsA(value, Const) ? (Const *) value : NULL;
}

/* "direction" is -1 for lag and 1 for lead. */
static WindowCall
describe_neighbour(const WindowFunc *function, int direction, TupleDesc input)
{
	WindowCall call = {CALL_NEIGHBOUR, .column = plain_column(linitial(function->args), input),
					   .offset = direction, .fallback.isnull = true};

	if (list_length(function->args) > 1)
	{
		Const *distance = constant_argument(function, 1);

		if (distance == NULL || distance->constisnull)
			return over_whole_partition;
		call.offset *= DatumGetInt32(distance->constvalue);
	}
	if (list_length(function->args) > 2)
	{
		Const *fallback = constant_argument(function, 2);

		if (fallback == NULL)
			call.kind = CALL_BY_EXECUTOR;
		else if (!fallback->constisnull)
			call.fallback = (NullableDatum){
				plain_value(attribute_of_type(fallback->consttype), fallback->constvalue)};
	}
	if (call.column < 0)
		call.kind = CALL_BY_EXECUTOR;
	call.reach = (Reach){Max(0, -call.offset), Max(0, call.offset)};
	return call;
}

static int64
rows_to_bound(bool unbounded, bool has_offset, Node *offset)
{
	if (unbounded)
		return REACH_ALL;
	return has_offset ? Min(DatumGetInt64(castNode(Const, offset)->constvalue), REACH_ALL) : 0;
}

static WindowCall
describe_framed(const WindowClause *frame, TupleDesc input)
{
	int options = frame->frameOptions;
	bool by_rows = (options & FRAMEOPTION_ROWS) != 0;
	WindowCall call = {
		CALL_BY_EXECUTOR,
		{rows_to_bound(options & FRAMEOPTION_START_UNBOUNDED_PRECEDING,
					   by_rows && (options & FRAMEOPTION_START_OFFSET_PRECEDING),
					   frame->startOffset),
		 rows_to_bound(options & FRAMEOPTION_END_UNBOUNDED_FOLLOWING,
					   by_rows && (options & FRAMEOPTION_END_OFFSET_FOLLOWING), frame->endOffset)},
		by_rows ? NULL : peer_reach_create(frame, input)};

	return by_rows || call.peer_reach != NULL ? call : over_whole_partition;
}

/* A cumulation goes on from the row before. */
static WindowCall
describe_aggregate(const WindowFunc *function, const WindowClause *frame, TupleDesc input)
{
	WindowCall call = describe_framed(frame, input);
	Cumulation *cumulation = cumulation_create(function, frame, input);

	return cumulation != NULL ? (WindowCall){CALL_CUMULATIVE, {1, 0}, call.peer_reach, cumulation}
							  : call;
}

/* The frame's offsets are constants. */
WindowCall
window_call_describe(const WindowFunc *function, const WindowClause *frame, TupleDesc input)
{
	switch (function->winfnoid)
	{
		case F_ROW_NUMBER:
			return (WindowCall){CALL_ROW_NUMBER};
		/* These two go on from the value of the row before. */
		case F_RANK_:
			return (WindowCall){CALL_RANK, {1, 0}};
		case F_DENSE_RANK_:
			return (WindowCall){CALL_DENSE_RANK, {1, 0}};
		case F_LAG_ANYELEMENT:
		case F_LAG_ANYELEMENT_INT4:
		case F_LAG_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE:
			return describe_neighbour(function, -1, input);
		case F_LEAD_ANYELEMENT:
		case F_LEAD_ANYELEMENT_INT4:
		case F_LEAD_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE:
			return describe_neighbour(function, 1, input);
		case F_FIRST_VALUE:
		case F_LAST_VALUE:
		case F_NTH_VALUE:
			return describe_framed(frame, input);
		default:
			break;
	}

	/* Rows that have left the frame may leave a trace in an inverse function that is not exact. */
	bool sees_frame_only =
		function->winagg && (function->winfnoid < FirstNormalObjectId ||
							 !OidIsValid(aggregate_definition(function->winfnoid).aggminvtransfn));

	return sees_frame_only ? describe_aggregate(function, frame, input) : over_whole_partition;
}
