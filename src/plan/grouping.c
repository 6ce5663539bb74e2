/* Plans GROUP BY, aggregates and HAVING. */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "plan/planner.h"

static bool
collect_aggregates(Node *node, List **aggregates)
{
	if (node == NULL)
		return false;
	if (!IsA(node, Aggref))
		return expression_tree_walker(node, collect_aggregates, aggregates);
	*aggregates = list_append_unique(*aggregates, node);
	return false;
}

/* These aggregates ignore NULL, so FILTER becomes CASE. NULL for a plain count(*). */
static Expr *
filtered_argument(const Aggref *aggref)
{
	Expr *argument = aggref->args != NIL ? linitial_node(TargetEntry, aggref->args)->expr : NULL;

	if (aggref->aggfilter == NULL)
		return argument;
	if (argument == NULL)
		argument = (Expr *) makeBoolConst(true, false);

	CaseWhen *when = makeNode(CaseWhen);
	CaseExpr *choice = makeNode(CaseExpr);

	when->expr = aggref->aggfilter;
	when->result = argument;
	choice->casetype = exprType((Node *) argument);
	choice->casecollid = exprCollation((Node *) argument);
	choice->args = list_make1(when);
	choice->defresult = (Expr *) makeNullConst(choice->casetype, -1, choice->casecollid);
	return (Expr *) choice;
}

/* The aggregate over a column of "inputs", which gains that column if need be. */
static Aggref *
over_column(Aggref *aggref, List **inputs)
{
	Aggref *bound = copyObject(aggref);
	Node *argument = (Node *) filtered_argument(aggref);

	if (argument == NULL)
		return bound;
	*inputs = list_append_unique(*inputs, argument);

	Var *column = makeVar(1, (AttrNumber) (position_of(*inputs, argument) + 1), exprType(argument),
						  exprTypmod(argument), exprCollation(argument), 0);

	bound->aggfilter = NULL;
	bound->args = list_make1(makeTargetEntry((Expr *) column, 1, NULL, false));
	return bound;
}

/* Computes only the aggregates that "outputs" and HAVING use. */
Stage
add_grouping(const Planner *planner, Stage stage, Query *query, List *outputs)
{
	List *keys =
		list_concat_unique(NIL, get_sortgrouplist_exprs(query->groupClause, query->targetList));
	List *inputs = list_copy(keys);
	List *aggregates = NIL;
	List *calls = NIL;
	ListCell *cell;

	collect_aggregates((Node *) list_make2(outputs, query->havingQual), &aggregates);
	foreach(cell, aggregates)
		calls = lappend(calls, over_column(lfirst(cell), &inputs));

	Step *step = step_create(STEP_AGGREGATE, add_projection(planner, stage, inputs).step);
	List *columns = list_concat_copy(keys, aggregates);

	step->desc = ExecTypeFromExprList(columns);
	step->expressions = calls;
	step->removal = REMOVAL_ANY;
	step->has_key = true;
	step->key = list_truncate(all_columns(step->desc), list_length(keys));
	return add_filter(planner, (Stage){step, columns}, query->havingQual);
}
