/* Adds filters, projections and stream operators to a plan. */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "plan/planner.h"

typedef struct Binding
{
	const Planner *planner;
	List *columns;
} Binding;

/* It starts as a step that changes nothing. */
Step *
step_create(StepKind kind, Step *input)
{
	Step *step = palloc0(sizeof(Step));

	*step = (Step){.kind = kind,
				   .input = input,
				   .desc = input->desc,
				   .is_stream = input->is_stream,
				   .removal = input->removal,
				   .has_key = input->has_key,
				   .key = input->key};
	return step;
}

/* From 0, or -1. */
int
position_of(List *expressions, const Node *expression)
{
	ListCell *cell;

	foreach(cell, expressions)
		if (equal(lfirst(cell), expression))
			return foreach_current_index(cell);
	return -1;
}

/* Replaces each part of an expression that the stage has a column for. */
static Node *
bind_columns(Node *node, Binding *binding)
{
	if (node == NULL)
		return NULL;

	int position = IsA(node, Const) ? -1 : position_of(binding->columns, node);

	if (is_marker(node, "instant"))
	{
		if (exprType(node) != binding->planner->plan->options.time_type)
			refuse(binding->planner, exprLocation(node), "Instant() of another time type",
				   "Write Instant() with no arguments.");
		position = list_length(binding->columns);
	}
	if (position >= 0)
		return (Node *) makeVar(1, (AttrNumber) (position + 1), exprType(node), exprTypmod(node),
								exprCollation(node), 0);
	if (IsA(node, Var) || IsA(node, Aggref))
		refuse(binding->planner, exprLocation(node), "this reference",
			   "Select the column in the subquery or GROUP BY that it comes from.");
	return expression_tree_mutator(node, bind_columns, binding);
}

Node *
bind_to_stage(const Planner *planner, Stage stage, Node *expression)
{
	return bind_columns(expression, &(Binding){planner, stage.columns});
}

Stage
add_filter(const Planner *planner, Stage stage, Node *condition)
{
	if (condition == NULL)
		return stage;
	stage.step = step_create(STEP_FILTER, stage.step);
	stage.step->expressions =
		list_make1(bind_columns(condition, &(Binding){planner, stage.columns}));
	return stage;
}

Stage
add_projection(const Planner *planner, Stage stage, List *expressions)
{
	if (equal(expressions, stage.columns))
		return stage;

	Step *step = step_create(STEP_PROJECT, stage.step);
	ListCell *cell;

	step->desc = ExecTypeFromExprList(expressions);
	foreach(cell, expressions)
		step->expressions = lappend(step->expressions,
									bind_columns(lfirst(cell), &(Binding){planner, stage.columns}));
	step->key = NIL;
	foreach(cell, stage.step->key)
	{
		int position = position_of(expressions, list_nth(stage.columns, lfirst_int(cell)));

		step->has_key &= position >= 0;
		step->key = lappend_int(step->key, position);
	}
	if (!step->has_key)
		step->key = NIL;
	return (Stage){step, expressions};
}

/* RStream over [Now] gives each row once, as it arrives, unless something sums rows up. */
static bool
drop_now_window(Step *relation)
{
	Step *window = relation;

	while (window->kind == STEP_FILTER || window->kind == STEP_PROJECT)
		window = window->input;
	if (window->kind != STEP_WINDOW || !window->window.timed ||
		!span_is_zero(window->window.lifetime.range))
		return false;
	window->window = (Window){0};
	for (Step *step = relation; step != window->input; step = step->input)
		step->removal = REMOVAL_NONE;
	return true;
}

Step *
add_stream_operator(const Planner *planner, StepKind kind, Step *input)
{
	if (kind == STEP_RSTREAM && drop_now_window(input))
		kind = STEP_ISTREAM;

	Step *step = step_create(kind, input);

	planner->plan->keeps_input |= kind == STEP_RSTREAM && input->removal == REMOVAL_NONE;
	step->is_stream = true;
	step->removal = REMOVAL_NONE;
	step->has_key = false;
	step->key = NIL;
	return step;
}
