#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/planner.h"
#include "parser/parse_relation.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/queryenvironment.h"

#include "compat.h"
#include "engine/statement.h"

#define INPUT_NAME "input"

/* The executor frees some memory only when it ends, so it starts anew after gaining this much. */
#define MAX_EXECUTOR_GROWTH ((Size) 256 * 1024)

struct Statement
{
	MemoryContext context;
	QueryEnvironment *environment;
	EphemeralNamedRelationData input; /* its "reldata" is the tuplestore */
	TupleTableSlot *slot;
	PlannedStmt *plan;
	EState *executor;
	PlanState *root;
	Size initial_bytes;
};

static Query *
select_from_input(QueryEnvironment *environment, List *targets, List *windows)
{
	ParseState *pstate = make_parsestate(NULL);
	Query *query = makeNode(Query);
	RangeTblRef *input = makeNode(RangeTblRef);

	pstate->p_queryEnv = environment;
	input->rtindex =
		addRangeTableEntryForENR(pstate, makeRangeVar(NULL, INPUT_NAME, -1), true)->p_rtindex;
	query->commandType = CMD_SELECT;
	query->rtable = pstate->p_rtable;
	query->jointree = makeFromExpr(list_make1(input), NULL);
	query->targetList = copyObject(targets);
	query->windowClause = copyObject(windows);
	query->hasAggs = contain_agg_clause((Node *) targets);
	query->hasWindowFuncs = contain_window_function((Node *) targets);
	return query;
}

/* The rows come in their windows' order, and sorting them again might shuffle the ties. */
static PlannedStmt *
plan_without_window_sorts(Query *query)
{
	PlannedStmt *plan = standard_planner(query, NULL, 0, NULL);

	for (Plan *node = plan->planTree; node->lefttree != NULL; node = node->lefttree)
		if (IsA(node, WindowAgg) && IsA(node->lefttree, Sort))
			node->lefttree = node->lefttree->lefttree;
	return plan;
}

/* The plan reads no table, so it needs neither a snapshot nor locks. */
static void
start_executor(Statement *statement)
{
	MemoryContext caller = MemoryContextSwitchTo(statement->context);
	EState *executor = CreateExecutorState();

	MemoryContextSwitchTo(executor->es_query_cxt);
	/* It must never spill: the file would belong to the transaction that created the store. */
	statement->input.reldata = tuplestore_begin_heap(false, false, MAX_KILOBYTES);
	executor->es_queryEnv = statement->environment;
	executor->es_plannedstmt = statement->plan;
	ExecInitRangeTable(executor, statement->plan->rtable);
	statement->executor = executor;
	statement->root = ExecInitNode(statement->plan->planTree, executor, 0);
	statement->initial_bytes = executor->es_query_cxt->mem_allocated;
	MemoryContextSwitchTo(caller);
}

Statement *
statement_create(TupleDesc input, List *targets, List *windows)
{
	Statement *statement = palloc0(sizeof(Statement));

	statement->context = CurrentMemoryContext;
	statement->slot = MakeSingleTupleTableSlot(input, &TTSOpsVirtual);
	statement->input.md = (EphemeralNamedRelationMetadataData){
		.name = INPUT_NAME, .tupdesc = input, .enrtype = ENR_NAMED_TUPLESTORE, .enrtuples = 100};
	statement->environment = create_queryEnv();
	register_ENR(statement->environment, &statement->input);
	statement->plan =
		plan_without_window_sorts(select_from_input(statement->environment, targets, windows));
	start_executor(statement);
	return statement;
}

void
statement_add_values(Statement *statement, Datum *values, bool *nulls)
{
	tuplestore_putvalues(statement->input.reldata, statement->input.md.tupdesc, values, nulls);
}

void
statement_add_row(Statement *statement, const Batch *batch, int row)
{
	batch_store_row(batch, row, statement->slot);
	tuplestore_puttupleslot(statement->input.reldata, statement->slot);
}

/* Version 18 keeps one over a rescan, and would charge its file to a transaction that has ended. */
static void
end_window_buffers(PlanState *root)
{
	for (PlanState *node = root; node != NULL; node = outerPlanState(node))
		if (IsA(node, WindowAggState) && ((WindowAggState *) node)->buffer != NULL)
		{
			tuplestore_end(((WindowAggState *) node)->buffer);
			((WindowAggState *) node)->buffer = NULL;
		}
}

void
statement_run(Statement *statement, Batch *results)
{
	MemoryContext memory = statement->executor->es_query_cxt;
	MemoryContext caller = MemoryContextSwitchTo(memory);

	for (;;)
	{
		TupleTableSlot *slot = ExecProcNode(statement->root);

		if (TupIsNull(slot))
			break;
		batch_own_values(results, batch_append_slot(results, slot));
	}

	/* Rescanning now, not before the next run, closes temporary files in their own transaction. */
	ExecReScan(statement->root);
	end_window_buffers(statement->root);
	tuplestore_clear(statement->input.reldata);
	MemoryContextSwitchTo(caller);
	if (memory->mem_allocated > statement->initial_bytes + MAX_EXECUTOR_GROWTH)
	{
		ExecEndNode(statement->root);
		FreeExecutorState(statement->executor);
		start_executor(statement);
	}
}
