#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "pgtime.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "log/stream_scan.h"
#include "scan/custom_scan.h"
#include "scan/lookup_scan.h"

typedef struct LookupScan
{
	CustomScanState base;
	IndexShape shape;
	Key *key;
	List *values;
	MemoryContext criteria; /* holds those in force */
	bool started;
	bool matches_nothing;
	TableScanDesc rows;
} LookupScan;

/* What a value may be in the range column's terms. */
typedef struct Bounds
{
	int64 least;
	int64 greatest;
} Bounds;

static List *
uses_of(const CustomScanState *node)
{
	return ((CustomScan *) node->ss.ps.plan)->custom_private;
}

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	LookupScan *scan = (LookupScan *) node;

	scan->shape = index_shape(node->ss.ss_currentRelation);
	scan->key = scan->shape.key_column != InvalidAttrNumber ? index_key(&scan->shape) : NULL;
	scan->values = ExecInitExprList(((CustomScan *) node->ss.ps.plan)->custom_exprs, &node->ss.ps);
	scan->criteria =
		AllocSetContextCreate(CurrentMemoryContext, "stream lookup", ALLOCSET_SMALL_SIZES);
}

/* A local time is compared by the session's zone, whose offset may change near it. */
static Bounds
across_zone(int64 time, int direction)
{
	Bounds bounds = {TIME_NEVER, TIME_BEGINNING};

	for (int days = -2; days <= 2; days++)
	{
		pg_time_t near = timestamptz_to_time_t(time) + (pg_time_t) days * SECS_PER_DAY;
		const struct pg_tm *local = pg_localtime(&near, session_timezone);

		if (local == NULL)
			return (Bounds){TIME_BEGINNING, TIME_NEVER};

		int64 shifted = time + direction * local->tm_gmtoff * USECS_PER_SEC;

		bounds = (Bounds){Min(bounds.least, shifted), Max(bounds.greatest, shifted)};
	}
	return bounds;
}

static Bounds
bounds_of(Datum value, Oid type, Oid column_type)
{
	int64 time = DatumGetInt64(sign_extend(get_typlen(type), value));
	bool has_zone = column_type == TIMESTAMPTZOID;

	if (type == DATEOID)
	{
		/* Dates go on for longer than timestamps. */
		if (time >= TIMESTAMP_END_JULIAN - POSTGRES_EPOCH_JDATE)
			return (Bounds){END_TIMESTAMP - USECS_PER_DAY * 8, TIME_NEVER};
		time = DATE_IS_NOBEGIN(time) ? DT_NOBEGIN : time * USECS_PER_DAY;
	}
	if (has_zone == (type == TIMESTAMPTZOID) || TIMESTAMP_NOT_FINITE(time))
		return (Bounds){time, time};
	return across_zone(time, has_zone ? -1 : 1);
}

static void
narrow_range(Criteria *criteria, const IndexShape *shape, int strategy, Datum value, Oid type)
{
	Bounds bounds = bounds_of(value, getBaseType(type),
							  getBaseType(attnumTypeId(shape->relation, shape->range_column)));

	if (strategy >= BTEqualStrategyNumber)
		criteria->earliest = Max(criteria->earliest, bounds.least);
	if (strategy <= BTEqualStrategyNumber)
		criteria->latest = Min(criteria->latest, bounds.greatest);
}

/* All of the operators are strict. */
static Criteria
evaluate_criteria(LookupScan *scan)
{
	Criteria criteria = ANY_ROW;
	ListCell *use;
	ListCell *cell;

	MemoryContextReset(scan->criteria);

	MemoryContext caller = MemoryContextSwitchTo(scan->criteria);

	scan->matches_nothing = false;
	forboth(use, uses_of(&scan->base), cell, scan->values)
	{
		ExprState *expression = lfirst(cell);
		Oid type = exprType((Node *) expression->expr);
		bool isnull;
		Datum value = ExecEvalExpr(expression, scan->base.ss.ps.ps_ExprContext, &isnull);

		if (isnull)
			scan->matches_nothing = true;
		else if (lfirst_int(use) >= LOOKUP_KEY)
			criteria_set_keys(&criteria, scan->key, value, false, type,
							  lfirst_int(use) == LOOKUP_ANY_KEY);
		else
			narrow_range(&criteria, &scan->shape, lfirst_int(use), value, type);
	}
	MemoryContextSwitchTo(caller);
	return criteria;
}

/* The node's own conditions weed out the rows that only seem to match. */
static TupleTableSlot *
next_row(ScanState *node)
{
	LookupScan *scan = (LookupScan *) node;

	if (scan->rows == NULL)
		scan->rows =
			table_beginscan(node->ss_currentRelation, node->ps.state->es_snapshot, 0, NULL);
	if (!scan->started)
		stream_scan_narrow(scan->rows, &scan->shape, evaluate_criteria(scan));
	scan->started = true;
	if (scan->matches_nothing ||
		!stream_scan_next(scan->rows, ForwardScanDirection, node->ss_ScanTupleSlot))
		return ExecClearTuple(node->ss_ScanTupleSlot);
	return node->ss_ScanTupleSlot;
}

static TupleTableSlot *
execute_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, recheck_nothing);
}

static void
restart_scan(CustomScanState *node)
{
	LookupScan *scan = (LookupScan *) node;

	if (scan->rows != NULL)
		table_rescan(scan->rows, NULL);
	scan->started = false;
	ExecScanReScan(&node->ss);
}

static void
end_scan(CustomScanState *node)
{
	LookupScan *scan = (LookupScan *) node;

	if (scan->rows != NULL)
		table_endscan(scan->rows);
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *explain)
{
	const LookupScan *scan = (LookupScan *) node;
	Relation stream = node->ss.ss_currentRelation;

	if (llast_int(uses_of(node)) >= LOOKUP_KEY)
		ExplainPropertyText("Lookup Key", NameStr(*attnumAttName(stream, scan->shape.key_column)),
							explain);
	if (linitial_int(uses_of(node)) < LOOKUP_KEY)
		ExplainPropertyText("Lookup Range",
							NameStr(*attnumAttName(stream, scan->shape.range_column)), explain);
	if (explain->analyze)
		ExplainPropertyInteger("Chunks Read", NULL,
							   scan->rows != NULL ? stream_scan_chunks_read(scan->rows) : 0,
							   explain);
}

static Node *
create_state(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = "StreamLookup",
											  .BeginCustomScan = begin_scan,
											  .ExecCustomScan = execute_scan,
											  .EndCustomScan = end_scan,
											  .ReScanCustomScan = restart_scan,
											  .ExplainCustomScan = explain_scan};
	LookupScan *scan = (LookupScan *) newNode(sizeof(LookupScan), T_CustomScanState);

	scan->base.methods = &methods;
	return (Node *) scan;
}

const CustomScanMethods lookup_scan_methods = {"StreamLookup", create_state};
