/* Refuses, by name and position, what a continuous query cannot maintain. */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "plan/planner.h"
#include "plan/stability.h"

#define READ_THE_VIEW "Create the query without it, and apply it when you read the result."
#define REPEATABLE_HINT                                                                            \
	"Functions must be IMMUTABLE, or built-ins that depend only on settings. Use Instant() for "   \
	"the time, or compute the value in a column default of the stream."

void
refuse(const Planner *planner, int location, const char *what, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("%s is not supported in a continuous query", what), errhint("%s", hint),
					parser_errposition(planner->pstate, location)));
}

/* Range table entries carry no location, so this looks for the name of a relation in one. */
int
entry_location(const Planner *planner, const RangeTblEntry *entry)
{
	ListCell *cell;

	if (entry->rtekind == RTE_SUBQUERY && entry->subquery->rtable != NIL)
		return entry_location(planner, linitial(entry->subquery->rtable));
	if (entry->rtekind == RTE_SUBQUERY)
		return exprLocation((Node *) entry->subquery->targetList);
	if (entry->rtekind == RTE_FUNCTION)
		return exprLocation(linitial_node(RangeTblFunction, entry->functions)->funcexpr);
	if (entry->rtekind == RTE_VALUES)
		return exprLocation((Node *) entry->values_lists);
	if (entry->rtekind == RTE_TABLEFUNC)
		return entry->tablefunc->location;
	foreach(cell, planner->relations)
	{
		RangeVar *name = lfirst(cell);

		if (RangeVarGetRelid(name, NoLock, true) == entry->relid &&
			equal(name->alias, entry->alias))
			return name->location;
	}
	return -1;
}

static int
clause_location(const Query *query, List *clause)
{
	return exprLocation(get_sortgroupclause_expr(linitial(clause), query->targetList));
}

static const char *
set_operation_name(const Node *operation)
{
	SetOperation kind = ((const SetOperationStmt *) operation)->op;

	if (kind == SETOP_UNION)
		return "UNION";
	return kind == SETOP_EXCEPT ? "EXCEPT" : "INTERSECT";
}

static void
refuse_unsupported_clauses(const Planner *planner, Query *query)
{
	if (query->cteList != NIL)
		refuse(planner, linitial_node(CommonTableExpr, query->cteList)->location, "WITH",
			   "Write it as a subquery in FROM.");
	if (query->setOperations != NULL)
		refuse(planner, entry_location(planner, llast(query->rtable)),
			   set_operation_name(query->setOperations),
			   "Create a query for each side, and combine their results when you read them.");
	if (query->distinctClause != NIL && !query->hasDistinctOn)
		refuse(planner, clause_location(query, query->distinctClause), "DISTINCT", "Use GROUP BY.");
	if (query->groupingSets != NIL)
		refuse(planner,
			   query->groupClause != NIL ? clause_location(query, query->groupClause)
										 : exprLocation((Node *) query->targetList),
			   "GROUPING SETS, ROLLUP, CUBE or ()", "Create a query for each grouping.");
	if (query->rowMarks != NIL)
		refuse(planner, entry_location(planner, linitial(query->rtable)), "FOR UPDATE or FOR SHARE",
			   "Remove the locking clause.");
}

static bool
note_unrepeatable(Oid function, void *found)
{
	*(Oid *) found = function;
	return !function_is_repeatable(function);
}

static void
check_aggregate(const Planner *planner, const Aggref *aggref)
{
	const char *name = get_func_name(aggref->aggfnoid);

	if (!aggregate_is_supported(aggref->aggfnoid))
		refuse(planner, aggref->location, psprintf("aggregate %s()", name),
			   "The aggregates so far are count, sum, avg, min, max, bool_and and bool_or.");
	if (aggref->aggdistinct != NIL)
		refuse(planner, aggref->location, psprintf("DISTINCT in %s()", name),
			   "Group by the value in a subquery, and aggregate over that.");
	if (aggref->aggorder != NIL)
		refuse(planner, aggref->location, psprintf("ORDER BY in %s()", name),
			   "Remove it: this aggregate does not depend on the order.");
}

static bool
check_node(Node *node, Planner *planner)
{
	Oid function;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		refuse_unsupported_clauses(planner, (Query *) node);
		return query_tree_walker((Query *) node, check_node, planner, 0);
	}

	int location = exprLocation(node);

	if (IsA(node, SubLink))
		refuse(planner, location, "a subquery outside FROM", READ_THE_VIEW);
	if (IsA(node, GroupingFunc))
		refuse(planner, location, "GROUPING", "Create a query for each grouping.");
	if ((IsA(node, FuncExpr) && ((FuncExpr *) node)->funcretset) ||
		(IsA(node, OpExpr) && ((OpExpr *) node)->opretset))
		refuse(planner, location, "a set-returning function", READ_THE_VIEW);
	if (IsA(node, SQLValueFunction))
		refuse(planner, location, "a value that depends on the time or the session",
			   REPEATABLE_HINT);
	if (IsA(node, Var) && ((Var *) node)->varattno < 0)
		refuse(planner, location, "a system column", "The rows of a stream have none.");
	if (IsA(node, Aggref))
		check_aggregate(planner, (Aggref *) node);
	if (!is_marker(node, "in_window") && !is_marker(node, "emit") && !is_marker(node, "instant") &&
		check_functions_in_node(node, note_unrepeatable, &function))
		refuse(planner, location, psprintf("function %s()", get_func_name(function)),
			   REPEATABLE_HINT);
	return expression_tree_walker(node, check_node, planner);
}

/* Looks at the whole query, also at the columns that nothing uses. */
void
refuse_unsupported(const Planner *planner, Query *query)
{
	check_node((Node *) query, (Planner *) planner);
	refuse_ordered_result(planner, query);
}

/* The type of an anonymous row is known to one process only, so no checkpoint could hold it. */
void
refuse_stored_records(const Planner *planner, const Query *query)
{
	for (const Step *step = planner->plan->root; step != NULL; step = step->input)
	{
		bool stores = step->kind == STEP_AGGREGATE || step->kind == STEP_TOP ||
					  step->kind == STEP_WINDOW_FUNCTIONS || step->kind >= STEP_ISTREAM ||
					  (step->kind == STEP_WINDOW && step->removal != REMOVAL_NONE);

		for (int i = 0; stores && i < step->desc->natts; i++)
			if (TupleDescAttr(step->desc, i)->atttypid == RECORDOID ||
				TupleDescAttr(step->desc, i)->atttypid == RECORDARRAYOID)
				refuse(planner, exprLocation((Node *) query->targetList),
					   "keeping a row of no declared type",
					   "Select its fields, or cast it to a composite type.");
	}
}
