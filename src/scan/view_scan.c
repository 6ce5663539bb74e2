#include "postgres.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "compat.h"
#include "engine/key.h"
#include "scan/custom_scan.h"
#include "scan/view_access.h"
#include "scan/view_scan.h"

#define ROWS_PER_FETCH 256

typedef struct ViewScan
{
	CustomScanState base;
	ViewReader *reader;
	Key *key; /* NULL in a scan of the whole view */
	List *key_values;
	bool looked_up;
	List *matches;
	uint32 cursor;
	const CompactRow *rows[ROWS_PER_FETCH];
	int nrows;
	int next_row;
	int64 copies_read; /* of that row */
} ViewScan;

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	ViewScan *scan = (ViewScan *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	Relation view = node->ss.ss_currentRelation;

	if (flags & (EXEC_FLAG_EXPLAIN_ONLY | EXEC_FLAG_WITH_NO_DATA))
		return;
	if (plan->custom_private != NIL)
	{
		scan->key = key_create(RelationGetDescr(view), plan->custom_private, KEY_BY_OPERATOR);
		scan->key_values = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	}
	scan->reader = view_for_statement(view, estate);
}

/* The scan's own conditions weed out other keys with the same hash. */
static List *
look_up(ViewScan *scan)
{
	ExprContext *context = scan->base.ss.ps.ps_ExprContext;
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	uint64 hash = 0;

	for (int i = 0; i < scan->key->ncolumns; i++)
	{
		const KeyColumn *column = &scan->key->columns[i];
		bool isnull;
		Datum value = ExecEvalExpr(list_nth(scan->key_values, i), context, &isnull);

		hash =
			key_hash_step(hash, column, isnull ? 0 : plain_value(column->attribute, value), isnull);
	}
	MemoryContextSwitchTo(caller);
	return view_reader_lookup(scan->reader, (uint32) hash);
}

static int
fetch_rows(ViewScan *scan)
{
	int count = 0;

	if (scan->key == NULL)
		return view_reader_scan(scan->reader, &scan->cursor, scan->rows, ROWS_PER_FETCH);
	if (!scan->looked_up)
		scan->matches = look_up(scan);
	scan->looked_up = true;
	while (scan->cursor < (uint32) list_length(scan->matches) && count < ROWS_PER_FETCH)
		scan->rows[count++] = list_nth(scan->matches, (int) scan->cursor++);
	return count;
}

static TupleTableSlot *
next_row(ScanState *node)
{
	ViewScan *scan = (ViewScan *) node;
	TupleTableSlot *slot = node->ss_ScanTupleSlot;

	if (scan->next_row == scan->nrows)
	{
		scan->next_row = 0;
		if ((scan->nrows = fetch_rows(scan)) == 0)
			return ExecClearTuple(slot);
	}
	if (++scan->copies_read == compact_row_read(scan->rows[scan->next_row], slot))
	{
		scan->next_row++;
		scan->copies_read = 0;
	}
	slot->tts_tableOid = RelationGetRelid(node->ss_currentRelation);
	return slot;
}

static TupleTableSlot *
execute_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, recheck_nothing);
}

static void
restart_scan(CustomScanState *node)
{
	ViewScan *scan = (ViewScan *) node;

	list_free(scan->matches);
	scan->matches = NIL;
	scan->looked_up = false;
	scan->cursor = 0;
	scan->nrows = scan->next_row = 0;
	scan->copies_read = 0;
	ExecScanReScan(&node->ss);
}

/* The pin goes with the statement's memory. */
static void
end_scan(CustomScanState *node)
{
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *explain)
{
	TupleDesc desc = RelationGetDescr(node->ss.ss_currentRelation);
	List *names = NIL;
	ListCell *cell;

	foreach(cell, ((CustomScan *) node->ss.ps.plan)->custom_private)
		names = lappend(names, NameStr(TupleDescAttr(desc, lfirst_int(cell))->attname));
	if (names != NIL)
		ExplainPropertyList("Lookup Key", names, explain);
}

static Node *
create_state(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = "WindowView",
											  .BeginCustomScan = begin_scan,
											  .ExecCustomScan = execute_scan,
											  .EndCustomScan = end_scan,
											  .ReScanCustomScan = restart_scan,
											  .ExplainCustomScan = explain_scan};
	ViewScan *scan = (ViewScan *) newNode(sizeof(ViewScan), T_CustomScanState);

	scan->base.methods = &methods;
	return (Node *) scan;
}

const CustomScanMethods view_scan_methods = {"WindowView", create_state};
