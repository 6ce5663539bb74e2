/*
 * Makes one step of adjacent projections, and one of adjacent filters, whose conditions can then be
 * put in the best order. No expression comes to be evaluated on a row that it could fail on and
 * would not have met, nor is spared one.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "engine/infallible.h"
#include "plan/planner.h"

static bool
is_sole(const Step *step, StepKind kind)
{
	return step->kind == kind && step->consumers == 1;
}

static bool
is_column_of(const Node *expression, const Step *input)
{
	return IsA(expression, Var) && ((const Var *) expression)->varattno <= input->desc->natts;
}

static bool
only_picks_columns(const Step *project)
{
	ListCell *cell;

	foreach(cell, project->expressions)
		if (!is_column_of(lfirst(cell), project->input))
			return false;
	return true;
}

static Node *
substitute(Node *node, List *columns)
{
	if (node != NULL && IsA(node, Var))
		return copyObject((Node *) list_nth(columns, ((Var *) node)->varattno - 1));
	return expression_tree_mutator(node, substitute, columns);
}

/* Would each value that the input computes still be computed just once? */
static bool
picks_each_once(const Step *project)
{
	const Step *input = project->input;
	int *picks = palloc0(sizeof(int) * input->desc->natts);
	ListCell *cell;

	foreach(cell, project->expressions)
		picks[lfirst_node(Var, cell)->varattno - 1]++;
	foreach(cell, input->expressions)
		if (!IsA(lfirst(cell), Var) && picks[foreach_current_index(cell)] != 1)
			return false;
	return true;
}

/* Its consumers then read what its input gives. */
static void
become_input(Step *step)
{
	step->input->consumers = step->consumers;
	*step = *step->input;
}

static void
merge_projections(Step *step)
{
	const Step *below = step->input;

	if (!is_sole(below, STEP_PROJECT) || !only_picks_columns(step) || !picks_each_once(step))
		return;
	step->expressions = (List *) substitute((Node *) step->expressions, below->expressions);
	step->input = below->input;
}

/* Such a projection becomes its input. That of a source stays, as the plan points to the source. */
static void
drop_idle_projection(Step *step)
{
	Step *below = step->input;
	ListCell *cell;

	if (below->kind == STEP_SOURCE || below->consumers != 1 || !only_picks_columns(step) ||
		step->desc->natts != below->desc->natts)
		return;
	foreach(cell, step->expressions)
		if (lfirst_node(Var, cell)->varattno != foreach_current_index(cell) + 1)
			return;
	become_input(step);
}

static bool
takes_more_conditions(const Step *step)
{
	return is_sole(step, STEP_FILTER) && cannot_fail((Node *) step->expressions);
}

/* The filter's conditions go to one below it. */
static void
merge_filters(Step *step)
{
	Step *below = step->input;
	Step *filter = below;
	List *conditions = step_conditions(step);

	/* An error is reported with its step's row, so what can fail stays above a projection. */
	if (is_sole(below, STEP_PROJECT) && only_picks_columns(below) &&
		cannot_fail((Node *) conditions))
	{
		filter = below->input;
		conditions = (List *) substitute((Node *) conditions, below->expressions);
	}
	if (!takes_more_conditions(filter))
		return;
	filter->expressions =
		list_make1(make_ands_explicit(list_concat(step_conditions(filter), conditions)));
	become_input(step);
}

/* Even a harmless condition's counters would tell of the rows that these hide. */
static bool
has_barrier(const QueryPlan *plan)
{
	bool found = plan->policies.by_oid != 0;
	ListCell *cell;

	foreach(cell, plan->frozen)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_VIEW)
		{
			Relation view = relation_open(lfirst_oid(cell), NoLock);

			found |= RelationIsSecurityView(view);
			relation_close(view, NoLock);
		}
	return found;
}

void
merge_steps(QueryPlan *plan)
{
	bool may_merge_filters = !has_barrier(plan);
	ListCell *cell;

	foreach(cell, plan->steps)
	{
		Step *step = lfirst(cell);

		if (step->kind == STEP_PROJECT)
		{
			merge_projections(step);
			drop_idle_projection(step);
		}
		else if (step->kind == STEP_FILTER && may_merge_filters)
			merge_filters(step);
	}
}
