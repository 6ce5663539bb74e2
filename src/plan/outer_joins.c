/* Plans an outer join, whose condition may have subqueries. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"

#include "plan/planner.h"

/* Adds the operand's subqueries to the stage, if it needs no other columns. */
static bool
add_to_side(const Planner *planner, Query *query, Stage *side, Node *operand, List *on)
{
	if (!can_bind(side->columns, (Node *) vars_of_level(query, operand)) ||
		(contains_params(operand) && !has_domain(planner, *side)))
		return false;
	*side = add_sublinks(planner, *side, query, operand, on);
	return true;
}

/* Subqueries that depend on one side become its columns, and so can be keys. */
static void
add_to_sides(const Planner *planner, Query *query, Stage *left, Stage *right, List *on)
{
	ListCell *conjunct;
	ListCell *operand;

	foreach(conjunct, on)
		foreach(operand, is_opclause(lfirst(conjunct)) ? lfirst_node(OpExpr, conjunct)->args
													   : list_make1(lfirst(conjunct)))
			if (checkExprHasSubLink(lfirst(operand)) &&
				!add_to_side(planner, query, left, lfirst(operand), on))
				add_to_side(planner, query, right, lfirst(operand), on);
}

/* The matches of each distinct value of the left side, by an inner join that can be filtered. */
static Dependent
find_matches(const Planner *planner, Query *query, Stage left, Dependent right, List *on,
			 List *late)
{
	List *used = columns_used(left, list_make4(on, vars_of_level(query, (Node *) late), right.outer,
											   planner->domain.columns));

	used = list_concat_unique(used, images_of(used));

	Stage pairs = add_join(planner, JOIN_INNER, add_distinct(planner, left, used), right, on);

	pairs = add_filters(planner, add_sublinks(planner, pairs, query, (Node *) late, late), late);
	return (Dependent){add_projection(planner, pairs, list_union(used, right.rows.columns)), used,
					   used};
}

/* As add_join(), for a left or full one. */
Stage
add_outer_join(const Planner *planner, Query *query, JoinType type, Stage left, Dependent right,
			   List *on)
{
	if (!checkExprHasSubLink((Node *) on))
		return add_join(planner, type, left, right, on);

	/* The join pads the subqueries' columns too, so equal subqueries above must not find them. */
	List *columns = list_concat_copy(left.columns, right.rows.columns);

	add_to_sides(planner, query, &left, &right.rows, on);

	List *early = take_bindable(list_concat_copy(left.columns, right.rows.columns), &on);

	if (on != NIL && type == JOIN_FULL)
		refuse(planner, exprLocation(linitial(on)),
			   "a full join's condition with a subquery that depends on both sides",
			   "Write it as a LEFT JOIN, with UNION ALL for the other side's unmatched rows.");
	if (on != NIL)
	{
		right = find_matches(planner, query, left, right, early, on);
		early = NIL;
	}
	return add_projection(planner, add_join(planner, type, left, right, early), columns);
}
