/*
 * Correlated subqueries. The outer references become Params, and their distinct values a
 * relation, the domain. The subquery joins it in and partitions all its work by it, and the outer
 * query joins the result on those values.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "plan/planner.h"

typedef struct Parameterizer
{
	const Planner *planner;
	Query *level; /* the outer query */
	Index depth;
	Dependent *dependent;
	List *inside; /* entries of that query whose columns stay as they are */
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
			images = lappend(images, internal_call("image_of", ANYOID, lfirst(cell)));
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

static Node *
params_for_columns(Node *node, Parameterizer *parameterizer)
{
	return node != NULL && IsA(node, Var)
			   ? param_for(parameterizer, node)
			   : expression_tree_mutator(node, params_for_columns, parameterizer);
}

/* References to levels further out are Params already, and are passed on through this one. */
static Node *
parameterize(Node *node, Parameterizer *parameterizer)
{
	if (node == NULL)
		return NULL;
	if (is_correlation_param(node))
		return param_for(parameterizer, node);
	if (IsA(node, Var) && ((Var *) node)->varlevelsup == parameterizer->depth &&
		!list_member_int(parameterizer->inside, ((Var *) node)->varno))
	{
		Var *var = copyObject((Var *) node);

		var->varlevelsup = 0;
		node = in_own_columns(parameterizer->level, (Node *) var);
		return var->varattno == InvalidAttrNumber ? params_for_columns(node, parameterizer)
												  : param_for(parameterizer, node);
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

/*
 * Replaces a FROM item, whose entries are "inside", by one with Params for its references to other
 * items. Returns the copy of the query that goes with it.
 */
Query *
parameterize_item(const Planner *planner, Query *level, Node **item, List *inside,
				  Dependent *dependent)
{
	Parameterizer parameterizer = {planner, level, 0, dependent, inside};
	Query *query = memcpy(palloc(sizeof(Query)), level, sizeof(Query));
	ListCell *cell;

	query->rtable = list_copy(level->rtable);
	foreach(cell, inside)
	{
		ListCell *entry = list_nth_cell(query->rtable, lfirst_int(cell) - 1);

		lfirst(entry) = linitial(
			range_table_mutator(list_make1(lfirst(entry)), parameterize, &parameterizer, 0));
	}
	*item = parameterize(*item, &parameterizer);
	return query;
}

/* A planner whose domain is the values that the Dependent's references have in "outer". */
Planner
with_references(const Planner *planner, Stage outer, Dependent *dependent)
{
	Planner inner = *planner;
	ListCell *cell;

	foreach(cell, images_of(dependent->outer))
		param_for(&(Parameterizer){.planner = planner, .dependent = dependent}, lfirst(cell));
	inner.domain = (Stage){0};
	if (dependent->params != NIL)
		inner.domain =
			(Stage){add_distinct(planner, outer, dependent->outer).step, dependent->params};
	return inner;
}

/* Plans some targets of a subquery that may refer to "outer", a stage of the query "level". */
Dependent
plan_dependent(const Planner *planner, Stage outer, Query *level, Query *subquery, List *targets,
			   List *names)
{
	Dependent dependent = {0};

	subquery =
		(Query *) parameterize((Node *) subquery, &(Parameterizer){planner, level, 0, &dependent});

	Planner inner = with_references(planner, outer, &dependent);

	dependent.rows = plan_subquery(&inner, subquery, targets, names);
	dependent.rows.step = as_relation(dependent.rows.step);
	return dependent;
}

static bool
is_correlated(Node *part)
{
	return contains_params(part) || contain_vars_of_level(part, 1);
}

/*
 * If the subquery's conjunct equates a value of its own with one of the outer query's, makes the
 * first its next target, and returns the equality as the test of an IN. Else returns NULL. Under
 * a guard, the outer value must not be computed for every row.
 */
static Node *
lift_equality(Stage outer, Query *level, Query *subquery, Node *conjunct, bool is_guarded)
{
	if (!is_opclause(conjunct) || get_rightop(conjunct) == NULL || checkExprHasSubLink(conjunct))
		return NULL;

	OpExpr *test = copyObject((OpExpr *) conjunct);
	ListCell *own = list_nth_cell(test->args, is_correlated(linitial(test->args)));
	ListCell *other = list_nth_cell(test->args, own == list_head(test->args));
	Expr *target = lfirst(own);
	Param *output = makeNode(Param);
	Node *keys[2];

	if (is_correlated((Node *) target) || contain_vars_of_level(lfirst(other), 0) ||
		(is_guarded && !IsA(lfirst(other), Var)))
		return NULL;
	output->paramkind = PARAM_SUBLINK;
	output->paramid = list_length(subquery->targetList) + 1;
	output->paramtype = exprType((Node *) target);
	output->paramtypmod = exprTypmod((Node *) target);
	output->paramcollid = exprCollation((Node *) target);
	lfirst(own) = output;
	IncrementVarSublevelsUp(lfirst(other), -1, 1);
	lfirst(other) = in_own_columns(level, lfirst(other));
	if (!split_equality((Node *) test, outer.columns, list_make1(output), &keys[0], &keys[1]))
		return NULL;
	subquery->targetList = lappend(
		subquery->targetList, makeTargetEntry(target, (AttrNumber) output->paramid, NULL, false));
	return (Node *) test;
}

/*
 * An EXISTS that only equalities correlate needs no domain: it is an IN for which NULL counts as
 * false. Returns that, or else the SubLink as it is.
 */
SubLink *
uncorrelate_exists(Stage outer, Query *level, SubLink *sublink, bool is_guarded)
{
	Query *query = (Query *) sublink->subselect;
	List *tests = NIL;
	List *rest = NIL;
	ListCell *cell;

	if (sublink->subLinkType != EXISTS_SUBLINK || query->setOperations || query->hasAggs ||
		query->groupClause || query->groupingSets || query->havingQual || query->hasWindowFuncs ||
		query->hasTargetSRFs || query->distinctClause || query->sortClause || query->limitCount ||
		query->limitOffset)
		return sublink;

	SubLink *in = copyObject(sublink);

	query = (Query *) in->subselect;
	query->targetList = NIL;
	foreach(cell, split_conjuncts(query->jointree->quals))
	{
		Node *test = lift_equality(outer, level, query, lfirst(cell), is_guarded);

		if (test != NULL)
			tests = lappend(tests, test);
		else
			rest = lappend(rest, lfirst(cell));
	}
	query->jointree->quals = rest != NIL ? (Node *) make_ands_explicit(rest) : NULL;
	in->subLinkType = ANY_SUBLINK;
	in->testexpr = (Node *) make_ands_explicit(tests);
	return tests != NIL && !is_correlated((Node *) query) ? in : sublink;
}
