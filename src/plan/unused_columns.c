/*
 * Each SELECT asks those below for just the columns that it needs. This drops the ones that turn
 * out not to be needed all the way: those of a condition that went below a window, and those of a
 * UNION ALL or a MATERIALIZED query that nothing reads.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "engine/infallible.h"
#include "plan/planner.h"

/* The columns of a step, by their positions before any were dropped. */
typedef struct Columns
{
	int count;
	Bitmapset *needed;
	List *kept; /* in order; those needed at least */
} Columns;

static bool
passes_columns_on(const Step *step)
{
	return step->kind == STEP_FILTER || step->kind == STEP_SAMPLE || step->kind == STEP_WINDOW ||
		   step->kind == STEP_NET || step->kind == STEP_KEEP;
}

static Bitmapset *
add_positions(Bitmapset *set, List *positions)
{
	ListCell *cell;

	foreach(cell, positions)
		set = bms_add_member(set, lfirst_int(cell));
	return set;
}

static Bitmapset *
add_columns_of(Bitmapset *set, Node *expression, const Step *input)
{
	ListCell *cell;

	foreach(cell, pull_var_clause(expression, 0))
		if (lfirst_node(Var, cell)->varattno <= input->desc->natts)
			set = bms_add_member(set, lfirst_node(Var, cell)->varattno - 1);
	return set;
}

/* What could raise an error is still worked out. */
static bool
keeps_expression(const Step *project, const Columns *columns, int position)
{
	return bms_is_member(position, columns->needed) ||
		   !cannot_fail(list_nth(project->expressions, position));
}

static Bitmapset *
needed_of_input(const Step *step, const Columns *columns, const Step *input)
{
	Bitmapset *needed = NULL;

	if (step->kind == STEP_UNION || passes_columns_on(step))
		return add_columns_of(add_positions(bms_copy(columns->needed), step->window.partition),
							  (Node *) step->expressions, input);
	if (step->kind != STEP_PROJECT)
		return add_positions(NULL, all_columns(input->desc));
	for (int i = 0; i < columns->count; i++)
		if (keeps_expression(step, columns, i))
			needed = add_columns_of(needed, list_nth(step->expressions, i), input);
	return needed;
}

static int
new_position(List *kept, int position)
{
	ListCell *cell;

	foreach(cell, kept)
		if (lfirst_int(cell) == position)
			return foreach_current_index(cell);
	return -1;
}

static List *
new_positions(List *kept, List *positions)
{
	List *moved = NIL;
	ListCell *cell;

	foreach(cell, positions)
		moved = lappend_int(moved, new_position(kept, lfirst_int(cell)));
	return moved;
}

/* The only Var that is not kept is the instant, which follows the columns. */
static Node *
renumber(Node *node, List *kept)
{
	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, renumber, kept);

	Var *var = copyObject((Var *) node);
	int position = new_position(kept, var->varattno - 1);

	var->varattno = var->varattnosyn =
		(AttrNumber) ((position >= 0 ? position : list_length(kept)) + 1);
	return (Node *) var;
}

static void
narrow(Step *step, List *kept)
{
	TupleDesc desc = CreateTemplateTupleDesc(list_length(kept));
	ListCell *cell;

	foreach(cell, kept)
		TupleDescCopyEntry(desc, (AttrNumber) (foreach_current_index(cell) + 1), step->desc,
						   (AttrNumber) (lfirst_int(cell) + 1));
	step->desc = desc;
	step->key = new_positions(kept, step->key);
	step->has_key &= !list_member_int(step->key, -1);
	step->key = step->has_key ? step->key : NIL;
}

static List *
members_of(const Bitmapset *set)
{
	List *members = NIL;

	for (int member = -1; (member = bms_next_member(set, member)) >= 0;)
		members = lappend_int(members, member);
	return members;
}

/* The input, or a projection of it, with just the columns "wanted". */
static Step *
select_columns(Step *input, const Columns *columns, List *wanted)
{
	if (equal(columns->kept, wanted))
		return input;

	Step *project = step_create(STEP_PROJECT, input);
	List *positions = new_positions(columns->kept, wanted);
	ListCell *cell;

	input->consumers--;
	project->consumers++;
	foreach(cell, positions)
	{
		Form_pg_attribute column = TupleDescAttr(input->desc, lfirst_int(cell));

		project->expressions = lappend(
			project->expressions, makeVar(1, (AttrNumber) (lfirst_int(cell) + 1), column->atttypid,
										  column->atttypmod, column->attcollation, 0));
	}
	narrow(project, positions);
	return project;
}

static List *
narrow_project(Step *step, const Columns *columns, const Columns *input)
{
	List *expressions = NIL;
	List *kept = NIL;

	for (int i = 0; i < columns->count; i++)
		if (keeps_expression(step, columns, i))
		{
			expressions = lappend(expressions, list_nth(step->expressions, i));
			kept = lappend_int(kept, i);
		}
	step->expressions = (List *) renumber((Node *) expressions, input->kept);
	return kept;
}

static List *
narrow_union(Step *step, const Columns *all)
{
	List *kept = members_of(all[step->number].needed);
	ListCell *cell;

	step->input = select_columns(step->input, &all[step->input->number], kept);
	foreach(cell, step->more_inputs)
		lfirst(cell) = select_columns(lfirst(cell), &all[((Step *) lfirst(cell))->number], kept);
	return kept;
}

static List *
narrow_passing(Step *step, const Columns *columns, const Columns *input)
{
	List *kept = input->kept;

	if (step->kind == STEP_KEEP || (step->kind == STEP_WINDOW && window_holds_rows(step)))
	{
		kept = members_of(needed_of_input(step, columns, step->input));
		step->input = select_columns(step->input, input, kept);
	}
	step->expressions = (List *) renumber((Node *) step->expressions, kept);
	step->window.partition = new_positions(kept, step->window.partition);
	return kept;
}

/* Returns the columns that it keeps. Its inputs have lost theirs already. */
static List *
narrow_step(Step *step, const Columns *all)
{
	const Columns *columns = &all[step->number];

	if (step->kind == STEP_PROJECT)
		return narrow_project(step, columns, &all[step->input->number]);
	if (step->kind == STEP_UNION)
		return narrow_union(step, all);
	if (passes_columns_on(step))
		return narrow_passing(step, columns, &all[step->input->number]);
	return all_columns(step->desc);
}

void
drop_unused_columns(QueryPlan *plan)
{
	Columns *all = palloc0(sizeof(Columns) * list_length(plan->steps));
	ListCell *cell;

	all[plan->root->number].needed = add_positions(NULL, all_columns(plan->root->desc));
	for (int i = list_length(plan->steps) - 1; i >= 0; i--)
	{
		const Step *step = list_nth(plan->steps, i);

		all[i].count = step->desc->natts;
		foreach(cell, step_inputs(step))
		{
			Columns *input = &all[((Step *) lfirst(cell))->number];

			input->needed = bms_join(input->needed, needed_of_input(step, &all[i], lfirst(cell)));
		}
	}
	foreach(cell, plan->steps)
	{
		Step *step = lfirst(cell);
		Columns *columns = &all[step->number];

		columns->kept = narrow_step(step, all);
		if (list_length(columns->kept) < columns->count)
			narrow(step, columns->kept);
	}
}
