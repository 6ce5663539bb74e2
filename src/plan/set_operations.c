/* Plans UNION, INTERSECT, EXCEPT and VALUES. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "plan/planner.h"

/* The steps' columns go by position, and the result's are known as "names". */
Stage
add_union(const Planner *planner, List *steps, List *names)
{
	bool only_grows = true;
	bool revises = false;
	List *inputs = NIL;
	ListCell *cell;

	foreach(cell, steps)
	{
		only_grows &= ((Step *) lfirst(cell))->removal == REMOVAL_NONE;
		revises |= ((Step *) lfirst(cell))->revises;
	}
	foreach(cell, steps)
	{
		Step *input = lfirst(cell);

		/* Something must know which rows to take back when their stream is truncated. */
		if (!only_grows && input->removal == REMOVAL_NONE)
			input = step_create(STEP_KEEP, input);
		input->consumers++;
		inputs = lappend(inputs, input);
	}

	Step *step = palloc(sizeof(Step));

	*step = (Step){.kind = STEP_UNION,
				   .input = linitial(inputs),
				   .more_inputs = list_copy_tail(inputs, 1),
				   .desc = ExecTypeFromExprList(names),
				   .revises = revises,
				   .removal = only_grows ? REMOVAL_NONE : REMOVAL_ANY};
	return (Stage){step, names};
}

Stage
plan_values(const Planner *planner, Query *query, int number)
{
	RangeTblEntry *entry = rt_fetch(number, query->rtable);
	Stage base = contains_params((Node *) entry->values_lists) ? planner->domain : unit_stage();
	List *rows = NIL;
	List *vars;
	ListCell *cell;

	expandRTE(entry, number, 0, -1, false, NULL, &vars);
	foreach(cell, entry->values_lists)
	{
		Stage row = add_sublinks(planner, base, query, lfirst(cell), NIL);

		rows = lappend(
			rows, add_projection(planner, row, list_concat_copy(lfirst(cell), base.columns)).step);
	}
	return add_union(planner, rows, list_concat(vars, base.columns));
}

static Stage plan_operation(const Planner *planner, Query *query, SetOperationStmt *operation);

static Stage
plan_leaf(const Planner *planner, Query *query, int number)
{
	RangeTblEntry *entry = rt_fetch(number, query->rtable);
	List *vars;

	expandRTE(entry, number, 0, -1, false, NULL, &vars);

	Stage stage = plan_subquery(planner, entry->subquery, all_targets(entry->subquery), vars);

	stage.step = as_relation(stage.step);
	return with_domain(planner, stage);
}

/* The operand's columns in the operation's types, then any domain, then "extra" if given. */
static Step *
plan_operand(const Planner *planner, Query *query, Node *operand, List *types, Node *extra)
{
	Stage stage = IsA(operand, RangeTblRef)
					  ? plan_leaf(planner, query, ((RangeTblRef *) operand)->rtindex)
					  : plan_operation(planner, query, (SetOperationStmt *) operand);
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, types)
		columns = lappend(columns, coerce_to_common_type(
									   NULL, list_nth(stage.columns, foreach_current_index(cell)),
									   lfirst_oid(cell), "UNION"));
	columns = list_concat(columns, planner->domain.columns);
	return add_projection(planner, stage, extra ? lappend(columns, extra) : columns).step;
}

static List *
result_names(const Planner *planner, const SetOperationStmt *operation)
{
	List *names = NIL;

	for (int i = 0; i < list_length(operation->colTypes); i++)
		names = lappend(
			names, placeholder_like(
					   planner, (Node *) makeNullConst(list_nth_oid(operation->colTypes, i),
													   list_nth_int(operation->colTypmods, i),
													   list_nth_oid(operation->colCollations, i))));
	return list_concat(names, planner->domain.columns);
}

/* A chain of UNION ALL is one step, so that a row does not pass through each of its links. */
static List *
union_operands(List *operands, Node *operand, const SetOperationStmt *operation)
{
	SetOperationStmt *link = (SetOperationStmt *) operand;

	check_stack_depth();
	if (link != operation && (!IsA(operand, SetOperationStmt) || link->op != SETOP_UNION ||
							  !link->all || !equal(link->colTypes, operation->colTypes)))
		return lappend(operands, operand);
	return union_operands(union_operands(operands, link->larg, operation), link->rarg, operation);
}

static Stage
plan_operation(const Planner *planner, Query *query, SetOperationStmt *operation)
{
	List *names = result_names(planner, operation);
	bool is_union = operation->op == SETOP_UNION;
	List *columns =
		is_union ? names
				 : lappend(list_copy(names), placeholder_like(planner, makeBoolConst(true, false)));
	List *operands = is_union ? union_operands(NIL, (Node *) operation, operation)
							  : list_make2(operation->larg, operation->rarg);
	ListCell *cell;

	check_stack_depth();
	foreach(cell, operands)
		lfirst(cell) =
			plan_operand(planner, query, lfirst(cell), operation->colTypes,
						 is_union ? NULL : makeBoolConst(foreach_current_index(cell) > 0, false));

	Stage stage = add_union(planner, operands, columns);

	if (!operation->all)
		stage = add_distinct(planner, stage, columns);
	if (is_union)
		return stage;

	Step *step = step_create(
		operation->op == SETOP_INTERSECT ? STEP_INTERSECT_ALL : STEP_EXCEPT_ALL, stage.step);

	step->desc = ExecTypeFromExprList(names);
	step->removal = REMOVAL_ANY;
	step->revises = true;
	step->has_key = !operation->all;
	step->key = step->has_key ? all_columns(step->desc) : NIL;
	return add_net((Stage){step, names});
}

/* The query's targets stand for the result's columns. */
Stage
plan_set_operations(const Planner *planner, Query *query)
{
	Stage stage = plan_operation(planner, query, (SetOperationStmt *) query->setOperations);

	return (Stage){stage.step, list_concat(target_expressions(query, all_targets(query)),
										   planner->domain.columns)};
}
