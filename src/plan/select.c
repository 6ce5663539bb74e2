/*
 * Plans a SELECT from the top down. Each level asks the one below for just the columns that it
 * needs, so a window holds nothing else.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"

#include "compat.h"
#include "plan/planner.h"

#define NO_OPERATOR STEP_SOURCE

static Step *plan_select(const Planner *planner, Query *stored, List *wanted, StepKind operator);

List *
all_targets(const Query *query)
{
	List *numbers = NIL;
	ListCell *cell;

	foreach(cell, query->targetList)
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			numbers = lappend_int(numbers, lfirst_node(TargetEntry, cell)->resno);
	return numbers;
}

List *
target_expressions(const Query *query, List *numbers)
{
	List *expressions = NIL;
	ListCell *cell;

	foreach(cell, numbers)
		expressions = lappend(
			expressions, get_tle_by_resno(query->targetList, (AttrNumber) lfirst_int(cell))->expr);
	return expressions;
}

/* Gives the numbered targets as "names", and then the domain if the subquery refers to it. */
Stage
plan_subquery(const Planner *planner, Query *query, List *targets, List *names)
{
	Planner inner = *planner;

	if (!contains_params((Node *) query))
		inner.domain = (Stage){0};
	return (Stage){plan_select(&inner, query, targets, NO_OPERATOR),
				   list_concat_copy(names, inner.domain.columns)};
}

static Stage
plan_windowed(const Planner *planner, Query *wrapper, FuncExpr *marker, List *wanted)
{
	List *outputs = target_expressions(wrapper, wanted);
	Stage stage = plan_window_input(planner, wrapper, list_make2(outputs, marker));
	ListCell *cell;

	refuse_instant(planner, (Node *) marker);
	stage.step = as_stream_if_growing(planner, stage.step);
	if (!stage.step->is_stream)
		refuse(planner, marker->location, "a window over a relation",
			   "Turn it into a stream with IStream, DStream or RStream.");
	if (is_marker((Node *) marker, "passes"))
		return add_passing(planner, stage, marker);
	foreach(cell, wanted)
	{
		planner->survey->window_markers =
			lappend_int(planner->survey->window_markers, marker->location);
		planner->survey->window_columns =
			lappend_int(planner->survey->window_columns, lfirst_int(cell));
	}
	return add_window(planner, stage, marker, outputs);
}

static StepKind
operator_named(const Planner *planner, const FuncExpr *marker, const RangeTblEntry *operand)
{
	static const char *const names[] = {"istream", "dstream", "rstream"};
	const Const *name = linitial(marker->args);

	for (int i = 0; i < lengthof(names) && IsA(name, Const) && !name->constisnull; i++)
		if (operand->rtekind == RTE_SUBQUERY &&
			strcmp(TextDatumGetCString(name->constvalue), names[i]) == 0)
			return STEP_ISTREAM + i;
	refuse(planner, marker->location, "a call of stream.emit()",
		   "Write IStream, DStream or RStream.");
}

/* Rows are compared whole, so the operand gives all of its columns. */
static Stage
plan_emitted(const Planner *planner, Query *wrapper, FuncExpr *marker)
{
	int number = linitial_node(RangeTblRef, wrapper->jointree->fromlist)->rtindex;
	RangeTblEntry *operand = rt_fetch(number, wrapper->rtable);
	StepKind operator= operator_named(planner, marker, operand);
	Planner inner = *planner;

	inner.under_rstream = operator== STEP_RSTREAM;

	Stage stage = {
		plan_select(&inner, operand->subquery, all_targets(operand->subquery), operator)};

	expandRTE(operand, number, 0, -1, false, NULL, &stage.columns);
	return stage;
}

/* Beside the outputs, the targets that decide which rows there are. */
static List *
live_targets(const Planner *planner, Query *query, List *outputs)
{
	List *live = list_copy(outputs);
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *target = lfirst(cell);

		if (target->ressortgroupref == 0 && !expression_returns_set((Node *) target->expr))
			continue;
		if (!is_marker((Node *) target->expr, "instant"))
			refuse_instant(planner, (Node *) target->expr);
		live = list_append_unique(live, target->expr);
	}
	return live;
}

static Stage
add_select_distinct(const Planner *planner, Stage stage, Query *query)
{
	List *keys = list_copy(planner->domain.columns);
	ListCell *cell;

	foreach(cell, get_sortgrouplist_exprs(query->distinctClause, query->targetList))
		if (!is_marker(lfirst(cell), "instant"))
			keys = lappend(keys, lfirst(cell));
	return add_distinct(planner, stage, keys);
}

static Stage
plan_clauses(const Planner *planner, Query *query, List *outputs)
{
	List *live = live_targets(planner, query, outputs);
	Stage stage;

	if (query->setOperations != NULL)
		stage = plan_set_operations(planner, query);
	else
		stage = plan_from(planner, query, list_make2(live, query->havingQual));
	if (query->hasAggs || query->groupClause || query->groupingSets || query->havingQual)
		stage = add_grouping(planner, stage, query, live);
	stage = add_sublinks(planner, stage, query, (Node *) live, NIL);
	stage = add_window_functions(planner, stage, query, live, planner->domain.columns);
	stage = add_target_functions(planner, stage, live);
	if (query->distinctClause != NIL && !query->hasDistinctOn)
		stage = add_select_distinct(planner, stage, query);
	stage = add_distinct_on(planner, stage, query, outputs, planner->domain.columns);
	return add_limit(planner, stage, query, outputs, planner->domain.columns);
}

/* A copy in which the targets and HAVING name the FROM items' own columns. */
static Query *
prepare_level(const Planner *planner, Query *stored, StepKind operator)
{
	Query *query = memcpy(palloc(sizeof(Query)), stored, sizeof(Query));

	query->targetList = (List *) output_in_own_columns(stored, (Node *) stored->targetList);
	query->havingQual = output_in_own_columns(stored, stored->havingQual);
	refuse_instant(planner, query->havingQual);
	if (operator== NO_OPERATOR)
		refuse_instant(planner, (Node *) query->targetList);
	return query;
}

static Stage
plan_level(const Planner *planner, Query *query, List *wanted)
{
	FuncExpr *window = query_marker(query, "in_window");
	FuncExpr *emit = query_marker(query, "emit");

	if (window == NULL)
		window = query_marker(query, "passes");

	if ((window != NULL || emit != NULL) && planner->domain.step != NULL)
		refuse(planner, (window ? window : emit)->location,
			   "a window or stream operator that refers to an outer query",
			   "Move the reference to the WHERE clause around it.");
	if (window != NULL)
		return plan_windowed(planner, query, (FuncExpr *) in_own_columns(query, (Node *) window),
							 wanted);
	if (emit != NULL)
		return plan_emitted(planner, query, emit);
	return plan_clauses(planner, query, target_expressions(query, wanted));
}

/* "wanted" numbers the targets to give. "operator" is the IStream or the like around the query. */
static Step *
plan_select(const Planner *planner, Query *stored, List *wanted, StepKind operator)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	Query *query = prepare_level(planner, stored, operator);
	List *outputs = list_concat(target_expressions(query, wanted), planner->domain.columns);
	Stage stage = plan_level(planner, query, wanted);

	if (operator== NO_OPERATOR)
		return add_projection(planner, stage, outputs).step;
	stage.step = as_relation(stage.step);
	/* RStream repeats rows at later instants, so their Instant() must be worked out after it. */
	if (operator== STEP_RSTREAM && uses_instant((Node *) outputs))
	{
		stage = add_projection(planner, stage, columns_used(stage, outputs));
		stage.step = add_stream_operator(planner, operator, stage.step);
		return add_projection(planner, stage, outputs).step;
	}
	return add_stream_operator(planner, operator, add_projection(planner, stage, outputs).step);
}

/* Does it hold every row of an input that only grows? */
static bool
keeps_input(const Step *step)
{
	ListCell *cell;

	if (step->kind == STEP_AGGREGATE && step->input->removal == REMOVAL_NONE &&
		step->window.rows == 0)
		foreach(cell, step->expressions)
			if (aggregate_keeps_input(lfirst(cell)))
				return true;
	if (step->kind == STEP_JOIN || step->kind == STEP_RSTREAM || step->kind == STEP_KEEP)
		foreach(cell, step_inputs(step))
			if (((Step *) lfirst(cell))->removal == REMOVAL_NONE &&
				(step->kind != STEP_JOIN || step->join.probing_side != foreach_current_index(cell)))
				return true;
	return false;
}

static void
list_steps(QueryPlan *plan, Step *step)
{
	ListCell *cell;

	check_stack_depth();
	if (step->number < list_length(plan->steps) && list_nth(plan->steps, step->number) == step)
		return;
	foreach(cell, step_inputs(step))
		list_steps(plan, lfirst(cell));
	step->number = list_length(plan->steps);
	plan->steps = lappend(plan->steps, step);
	plan->condition_counts =
		lappend_int(plan->condition_counts, list_length(step_conditions(step)));
	check_limit(LIMIT_STEPS, list_length(plan->steps));
	plan->keeps_input |= keeps_input(step);
}

static void
rework(QueryPlan *plan, void (*change)(QueryPlan *plan))
{
	change(plan);
	plan->steps = plan->condition_counts = NIL;
	list_steps(plan, plan->root);
}

/* Given a ParseState, it also strips the query of stream columns that it does not use. */
QueryPlan *
plan_query(Query *stored, ParseState *pstate, List *relations)
{
	QueryPlan *plan = palloc0(sizeof(QueryPlan));
	Planner planner = {plan, palloc0(sizeof(Survey)), pstate, relations};

	plan->time_type = TIMESTAMPTZOID;
	plan->time_unit = 1;
	if (pstate == NULL)
		number_window_markers(stored);

	Query *query = inline_references(&planner, unwrap_step_markers(stored));

	refuse_unsupported(&planner, query);
	guard_conversions(&planner, query);
	plan->root = as_stream_if_growing(
		&planner, plan_select(&planner, query, all_targets(query), NO_OPERATOR));
	if (plan->inputs == NIL)
		refuse(&planner, exprLocation((Node *) query->targetList), "a SELECT with no input",
			   "A continuous query reads a stream, a table or another continuous query.");
	drop_last_net(&plan->root);
	list_steps(plan, plan->root);
	refuse_stored_records(&planner, query);
	rework(plan, drop_unused_columns);
	rework(plan, merge_steps);
	if (pstate != NULL)
		blank_unused_window_columns(stored, planner.survey);
	return plan;
}
