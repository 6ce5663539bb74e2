#include "postgres.h"

#include "access/sysattr.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "log/sequencer.h"
#include "log/writer.h"
#include "scan/custom_scan.h"
#include "scan/one_off_window.h"
#include "scan/window_scan.h"

typedef struct WindowScan
{
	CustomScanState base;
	OneOffWindow request;
	ExprState *text;
	ExprState *keys;	   /* or NULL */
	Tuplestorestate *rows; /* NULL until they are needed */
	TupleTableSlot *stored;
} WindowScan;

/* The statement that last asked for the time, and the answer. */
static const EState *timed_statement;
static int64 statement_time;

static void
forget_statement(void *estate)
{
	if (timed_statement == estate)
		timed_statement = NULL;
}

/* All windows of a statement stand at one time. */
static int64
time_of(EState *estate)
{
	if (timed_statement == estate)
		return statement_time;

	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));

	*callback = (MemoryContextCallback){forget_statement, estate};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, callback);
	sequencer_prepare();
	statement_time = sequencer_floor();
	timed_statement = estate;
	return statement_time;
}

static List *
columns_used(const Scan *plan, TupleDesc desc)
{
	Bitmapset *used = NULL;
	List *columns = NIL;

	pull_varattnos((Node *) list_make2(plan->plan.targetlist, plan->plan.qual), plan->scanrelid,
				   &used);

	bool whole_row = bms_is_member(-FirstLowInvalidHeapAttributeNumber, used);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (!column->attisdropped &&
			(whole_row || bms_is_member(column->attnum - FirstLowInvalidHeapAttributeNumber, used)))
			columns = lappend(columns, makeVar(1, column->attnum, column->atttypid,
											   column->atttypmod, column->attcollation, 0));
	}
	return columns;
}

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	WindowScan *scan = (WindowScan *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	List *columns = columns_used(&plan->scan, RelationGetDescr(node->ss.ss_currentRelation));

	scan->text = ExecInitExpr(linitial(plan->custom_exprs), &node->ss.ps);
	if (plan->custom_private != NIL)
		scan->keys = ExecInitExpr(lsecond(plan->custom_exprs), &node->ss.ps);
	scan->request = (OneOffWindow){
		.scan = &node->ss,
		.row_security = ExecInitQual(list_copy_tail(plan->custom_exprs, 1 + (scan->keys != NULL)),
									 &node->ss.ps),
		.columns = columns,
		.now = time_of(estate)};
	scan->stored =
		ExecInitExtraTupleSlot(estate, ExecTypeFromExprList(columns), &TTSOpsMinimalTuple);
}

static Criteria
evaluate_keys(WindowScan *scan)
{
	ScanState *node = &scan->base.ss;
	Criteria criteria = ANY_ROW;
	bool isnull;

	if (scan->keys == NULL)
		return criteria;

	IndexShape shape = index_shape(node->ss_currentRelation);
	Datum value = ExecEvalExpr(scan->keys, node->ps.ps_ExprContext, &isnull);

	criteria_set_keys(&criteria, index_key(&shape), value, isnull,
					  exprType((Node *) scan->keys->expr),
					  linitial_int(((CustomScan *) node->ps.plan)->custom_private));
	return criteria;
}

/* The text is analysed only now, as it may be a parameter. */
static void
fill(WindowScan *scan)
{
	ScanState *node = &scan->base.ss;
	EState *estate = node->ps.state;
	Relation stream = node->ss_currentRelation;
	bool isnull;
	Datum clause = ExecEvalExprSwitchContext(scan->text, node->ps.ps_ExprContext, &isnull);

	if (isnull)
		ereport(ERROR, (errcode(ERRCODE_INVALID_TABLESAMPLE_ARGUMENT),
						errmsg("the window must not be null")));

	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	MemoryContext work =
		AllocSetContextCreate(estate->es_query_cxt, "stream window", ALLOCSET_DEFAULT_SIZES);

	scan->rows = tuplestore_begin_heap(false, false, work_mem);
	MemoryContextSwitchTo(work);
	scan->request.text = analyze_window_text(TextDatumGetCString(clause), node);
	scan->request.keys = evaluate_keys(scan);
	if (!writer_own_writes(RelationGetRelid(stream)).truncated)
		one_off_window_fill(&scan->request, scan->rows);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(work);
}

static TupleTableSlot *
next_row(ScanState *node)
{
	WindowScan *scan = (WindowScan *) node;
	TupleTableSlot *slot = node->ss_ScanTupleSlot;
	ListCell *cell;

	if (scan->rows == NULL)
		fill(scan);
	if (!tuplestore_gettupleslot(scan->rows, true, false, scan->stored))
		return ExecClearTuple(slot);
	slot_getallattrs(scan->stored);
	ExecStoreAllNullTuple(slot);
	foreach(cell, scan->request.columns)
	{
		int column = lfirst_node(Var, cell)->varattno - 1;

		slot->tts_values[column] = scan->stored->tts_values[foreach_current_index(cell)];
		slot->tts_isnull[column] = scan->stored->tts_isnull[foreach_current_index(cell)];
	}
	return slot;
}

static TupleTableSlot *
execute_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, recheck_nothing);
}

static void
end_scan(CustomScanState *node)
{
	WindowScan *scan = (WindowScan *) node;

	ExecClearTuple(scan->stored);
	if (scan->rows != NULL)
		tuplestore_end(scan->rows);
	scan->rows = NULL;
}

static void
restart_scan(CustomScanState *node)
{
	WindowScan *scan = (WindowScan *) node;

	if (node->ss.ps.chgParam != NULL &&
		(!IsA(scan->text->expr, Const) || (scan->keys != NULL && !IsA(scan->keys->expr, Const))))
		end_scan(node);
	if (scan->rows != NULL)
		tuplestore_rescan(scan->rows);
	ExecScanReScan(&node->ss);
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *explain)
{
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	List *context = set_deparse_context_plan(explain->deparse_cxt, &plan->scan.plan, ancestors);

	ExplainPropertyText(
		"Window", deparse_expression(linitial(plan->custom_exprs), context, true, false), explain);
}

static Node *
create_state(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = "StreamWindow",
											  .BeginCustomScan = begin_scan,
											  .ExecCustomScan = execute_scan,
											  .EndCustomScan = end_scan,
											  .ReScanCustomScan = restart_scan,
											  .ExplainCustomScan = explain_scan};
	WindowScan *scan = (WindowScan *) newNode(sizeof(WindowScan), T_CustomScanState);

	scan->base.methods = &methods;
	return (Node *) scan;
}

const CustomScanMethods window_scan_methods = {"StreamWindow", create_state};
