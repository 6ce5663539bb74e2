#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "plan/ceilings.h"

/* The aggregate whose result a value is, if any. */
typedef struct Origin
{
	const Step *step;
	bool is_total;
} Origin;

static Origin origin_of_value(const Step *step, Node *value);

static bool
is_total(const Aggref *aggref)
{
	const char *name = get_func_name(aggref->aggfnoid);

	return strcmp(name, "count") == 0 || strcmp(name, "sum") == 0 ||
		   strcmp(name, "approx_count_distinct") == 0;
}

/* Of a column of its output, from 0. */
static Origin
origin_of_column(const Step *step, int column)
{
	int nkeys = step->desc->natts - list_length(step->expressions);

	if (step->input == NULL || step->kind == STEP_UNION || column >= step->desc->natts)
		return (Origin){0};
	if (step->kind == STEP_PROJECT)
		return origin_of_value(step->input, list_nth(step->expressions, column));
	if (step->kind == STEP_AGGREGATE && column >= nkeys)
		return (Origin){step, is_total(list_nth(step->expressions, column - nkeys))};

	const Step *input = step->input;

	for (int i = 0; step->kind == STEP_JOIN && column >= list_nth_int(step->join.widths, i); i++)
	{
		column -= list_nth_int(step->join.widths, i);
		input = list_nth(step->more_inputs, i);
	}
	return origin_of_column(input, column);
}

/* Of an expression over its output. It sees through casts and COALESCE. */
static Origin
origin_of_value(const Step *step, Node *value)
{
	if (IsA(value, Var))
		return origin_of_column(step, ((Var *) value)->varattno - 1);
	if (IsA(value, CoalesceExpr))
		return origin_of_value(step, linitial(((CoalesceExpr *) value)->args));
	if (IsA(value, FuncExpr) && (((FuncExpr *) value)->funcformat == COERCE_IMPLICIT_CAST ||
								 ((FuncExpr *) value)->funcformat == COERCE_EXPLICIT_CAST))
		return origin_of_value(step, linitial(((FuncExpr *) value)->args));
	return (Origin){0};
}

static bool
uses_aggregate(Node *node, Step *step)
{
	if (node != NULL && IsA(node, Var))
		return origin_of_value(step, node).step != NULL;
	return expression_tree_walker(node, uses_aggregate, step);
}

/* A bound that is an aggregate too shrinks along with the total. */
static List *
add_if_capped(List *totals, Origin total, bool bound_is_aggregate)
{
	return total.is_total && !bound_is_aggregate ? lappend(totals, (Step *) total.step) : totals;
}

static List *
capped_by_comparison(const Step *step, Oid comparison, List *operands)
{
	const char *name = get_opname(comparison);
	const char *const capping[2][3] = {{"<", "<=", "="}, {">", ">=", "="}};
	List *totals = NIL;

	for (int side = 0; side < 2 && list_length(operands) == 2; side++)
		for (int i = 0; i < lengthof(capping[side]); i++)
			if (strcmp(name, capping[side][i]) == 0)
				totals = add_if_capped(totals, origin_of_value(step, list_nth(operands, side)),
									   uses_aggregate(list_nth(operands, !side), (Step *) step));
	return totals;
}

static List *
capped_by_conditions(const Step *step, List *conditions)
{
	List *totals = NIL;
	ListCell *cell;

	foreach(cell, conditions)
	{
		Node *node = lfirst(cell);
		List *found = NIL;

		if (is_notclause(node))
			node = negate_clause((Node *) get_notclausearg(node));
		if (is_andclause(node) || is_orclause(node))
			found = capped_by_conditions(step, ((BoolExpr *) node)->args);
		else if (IsA(node, OpExpr))
			found = capped_by_comparison(step, ((OpExpr *) node)->opno, ((OpExpr *) node)->args);
		else if (IsA(node, ScalarArrayOpExpr))
			found = capped_by_comparison(step, ((ScalarArrayOpExpr *) node)->opno,
										 ((ScalarArrayOpExpr *) node)->args);
		totals = list_concat(totals, found);
	}
	return totals;
}

List *
totals_capped_by(const Step *step)
{
	if (step->kind != STEP_FILTER && step->kind != STEP_JOIN)
		return NIL;

	List *totals = capped_by_conditions(step, step->expressions);
	ListCell *cell;

	foreach(cell, step->join.keys)
	{
		const JoinKey *key = lfirst(cell);
		Origin sides[2];

		for (int i = 0; i < 2; i++)
			sides[i] =
				origin_of_column(list_nth(step_inputs(step), key->inputs[i]), key->columns[i]);
		for (int i = 0; i < 2; i++)
			totals = add_if_capped(totals, sides[i], sides[!i].step != NULL);
	}
	return totals;
}
