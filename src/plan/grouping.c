/* Plans GROUP BY, aggregates and HAVING. */
#include "postgres.h"

#include "catalog/pg_type.h"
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

/* Native aggregates ignore NULL, so FILTER becomes CASE. NULL for a plain count(*). */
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

/* The column of "inputs" that holds the expression, which is added if need be. */
static Expr *
input_column(Node *expression, List **inputs)
{
	*inputs = list_append_unique(*inputs, expression);
	return (Expr *) makeVar(1, (AttrNumber) (position_of(*inputs, expression) + 1),
							exprType(expression), exprTypmod(expression), exprCollation(expression),
							0);
}

/* No checkpoint could hold an anonymous row, so its fields are kept and it is formed later. */
static Expr *
storable_argument(Node *argument, List **inputs)
{
	if (exprType(argument) != RECORDOID && exprType(argument) != RECORDARRAYOID)
		return input_column(argument, inputs);

	/* Only a field of a whole-row reference gets this far unrefused. */
	if (!IsA(argument, RowExpr))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "a continuous query cannot aggregate a field that is a row of no declared type"),
			 errhint("Cast the field to a composite type.")));

	RowExpr *row = (RowExpr *) copyObject(argument);
	ListCell *cell;

	foreach(cell, row->args)
		lfirst(cell) = storable_argument(lfirst(cell), inputs);
	return (Expr *) row;
}

/* The aggregate over columns of "inputs", in the form that aggregate_call() asks for. */
static Aggref *
over_column(Aggref *aggref, List **inputs)
{
	Aggref *bound = copyObject(aggref);
	ListCell *cell;

	if (aggregate_is_native(aggref))
	{
		Node *argument = (Node *) filtered_argument(aggref);

		bound->aggfilter = NULL;
		if (argument != NULL)
			bound->args =
				list_make1(makeTargetEntry(input_column(argument, inputs), 1, NULL, false));
		return bound;
	}
	foreach(cell, bound->args)
	{
		TargetEntry *argument = lfirst(cell);

		argument->expr = storable_argument((Node *) argument->expr, inputs);
	}
	foreach(cell, bound->aggdirectargs)
	{
		Node *folded = eval_const_expressions(NULL, lfirst(cell));

		lfirst(cell) =
			IsA(folded, Const) ? (Expr *) folded : storable_argument(lfirst(cell), inputs);
	}
	if (bound->aggfilter == NULL && contain_var_clause((Node *) bound->aggdirectargs))
		bound->aggfilter = (Expr *) makeBoolConst(true, false);
	if (bound->aggfilter != NULL)
		bound->aggfilter = input_column((Node *) bound->aggfilter, inputs);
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
