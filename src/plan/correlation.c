/*
 * Correlated subqueries. The outer references become Params, and their distinct values a
 * relation, the domain. The subquery joins it in and partitions all its work by it, and the outer
 * query joins the result on those values.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "plan/planner.h"

typedef struct Parameterizer
{
	const Planner *planner;
	Query *level; /* the outer query */
	Index depth;
	Dependent *dependent;
} Parameterizer;

static bool
is_correlation_param(const Node *node)
{
	return IsA(node, Param) && ((const Param *) node)->paramkind == PARAM_EXEC;
}

static bool
find_param(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_param, context, 0);
	return is_correlation_param(node) || expression_tree_walker(node, find_param, context);
}

bool
contains_params(Node *node)
{
	return find_param(node, NULL);
}

bool
has_domain(const Planner *planner, Stage stage)
{
	return planner->domain.step != NULL &&
		   can_bind(stage.columns, (Node *) planner->domain.columns);
}

/* In a correlated subquery, the stage's rows for each value of the outer references. */
Stage
with_domain(const Planner *planner, Stage stage)
{
	if (planner->domain.step == NULL || has_domain(planner, stage))
		return stage;
	return add_join(planner, JOIN_INNER, stage, (Dependent){planner->domain}, NIL);
}

/*
 * What else to key these values by, so that 1.0 and 1.00 stay apart: they are equal, but a
 * subquery can tell them from each other.
 */
List *
images_of(List *values)
{
	List *images = NIL;
	ListCell *cell;

	foreach(cell, values)
		if (!equality_is_image(exprType(lfirst(cell)), exprCollation(lfirst(cell))))
			images = lappend(images, internal_call("image", ANYOID, BYTEAOID, lfirst(cell)));
	return images;
}

static Node *
param_for(Parameterizer *parameterizer, Node *outer)
{
	Dependent *dependent = parameterizer->dependent;
	ListCell *known;
	ListCell *param;

	forboth(known, dependent->outer, param, dependent->params)
		if (equal(lfirst(known), outer))
			return copyObject((Node *) lfirst(param));
	dependent->outer = lappend(dependent->outer, outer);
	dependent->params = lappend(dependent->params, placeholder_like(parameterizer->planner, outer));
	return copyObject((Node *) llast(dependent->params));
}

/* References to levels further out are Params already, and are passed on through this one. */
static Node *
parameterize(Node *node, Parameterizer *parameterizer)
{
	if (node == NULL)
		return NULL;
	if (is_correlation_param(node))
		return param_for(parameterizer, node);
	if (IsA(node, Var) && ((Var *) node)->varlevelsup == parameterizer->depth)
	{
		Var *var = copyObject((Var *) node);

		var->varlevelsup = 0;
		return param_for(parameterizer,
						 flatten_join_alias_vars(parameterizer->level, (Node *) var));
	}
	if (IsA(node, Aggref) && ((Aggref *) node)->agglevelsup == parameterizer->depth)
		refuse(parameterizer->planner, exprLocation(node),
			   "an outer query's aggregate in a subquery",
			   "Compute the aggregate in a subquery in FROM.");
	if (!IsA(node, Query))
		return expression_tree_mutator(node, parameterize, parameterizer);
	parameterizer->depth++;
	node = (Node *) query_tree_mutator((Query *) node, parameterize, parameterizer, 0);
	parameterizer->depth--;
	return node;
}

/* Plans some targets of a subquery that may refer to "outer", a stage of the query "level". */
Dependent
plan_dependent(const Planner *planner, Stage outer, Query *level, Query *subquery, List *targets,
			   List *names)
{
	Dependent dependent = {0};
	Planner inner = *planner;
	Parameterizer parameterizer = {planner, level, 0, &dependent};
	ListCell *cell;

	subquery = (Query *) parameterize((Node *) subquery, &parameterizer);
	foreach(cell, images_of(dependent.outer))
		param_for(&parameterizer, lfirst(cell));
	inner.domain = (Stage){0};
	if (dependent.params != NIL)
		inner.domain =
			(Stage){add_distinct(planner, outer, dependent.outer).step, dependent.params};
	dependent.rows = plan_subquery(&inner, subquery, targets, names);
	dependent.rows.step = as_relation(dependent.rows.step);
	return dependent;
}
