/* Plans one join of two stages. */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "engine/expression.h"
#include "plan/planner.h"

/* An operand in the type, and with the collation, that its equality works in. */
static Node *
as_key(const OpExpr *test, Node *operand, bool widens)
{
	if (widens)
		return coerce_to_common_type(NULL, operand, INT8OID, "JOIN");
	if (exprCollation(operand) == test->inputcollid || !OidIsValid(exprCollation(operand)))
		return operand;
	return (Node *) makeRelabelType((Expr *) operand, exprType(operand), exprTypmod(operand),
									test->inputcollid, COERCE_IMPLICIT_CAST);
}

static bool
belongs_to(List *columns, Node *operand)
{
	return can_bind(columns, operand) && !can_bind(NIL, operand);
}

/* Is the conjunct an equality between the two lists of columns that can be a hash key? */
bool
split_equality(Node *conjunct, List *left, List *right, Node **left_key, Node **right_key)
{
	OpExpr *test = (OpExpr *) conjunct;

	if (!IsA(test, OpExpr) || list_length(test->args) != 2)
		return false;

	bool commuted =
		!belongs_to(left, linitial(test->args)) || !belongs_to(right, lsecond(test->args));
	Node *a = list_nth(test->args, commuted);
	Node *b = list_nth(test->args, !commuted);
	Oid a_type = getBaseType(exprType(a));
	Oid b_type = getBaseType(exprType(b));
	TypeCacheEntry *type = lookup_type_cache(a_type, TYPECACHE_EQ_OPR | TYPECACHE_BTREE_OPFAMILY);
	bool widens = a_type != b_type && is_plain_integer(a_type) && is_plain_integer(b_type);

	if (!belongs_to(left, a) || !belongs_to(right, b) || a_type == RECORDOID ||
		(widens ? get_op_opfamily_strategy(test->opno, type->btree_opf) != BTEqualStrategyNumber
				: a_type != b_type || test->opno != type->eq_opr))
		return false;
	*left_key = as_key(test, a, widens);
	*right_key = as_key(test, b, widens);
	return true;
}

/* Has the stage at most one row for each value of the expressions? */
bool
is_unique_on(Stage stage, List *keys)
{
	ListCell *cell;

	foreach(cell, stage.step->key)
		if (!list_member(keys, list_nth(stage.columns, lfirst_int(cell))))
			return false;
	return stage.step->has_key;
}

static Step *
keyed_input(const Planner *planner, Stage stage, List *keys)
{
	return add_projection(planner, stage, list_concat_copy(keys, stage.columns)).step;
}

/*
 * Inner, left or full. Beside the conjuncts, right.outer must be the same as right.params, where
 * NULL is the same as NULL. Where both sides have a column, the left one keeps the name.
 */
Stage
add_join(const Planner *planner, JoinType type, Stage left, Dependent right, List *conjuncts)
{
	List *left_keys = list_copy(right.outer);
	List *right_keys = list_copy(right.params);
	List *columns = list_concat_copy(left.columns, right.rows.columns);
	bool revises = left.step->revises || right.rows.step->revises;
	List *residual = NIL;
	List *after = NIL;
	bool only_grows = type == JOIN_INNER && left.step->removal == REMOVAL_NONE &&
					  right.rows.step->removal == REMOVAL_NONE;
	ListCell *cell;

	foreach(cell, conjuncts)
	{
		Node *left_key;
		Node *right_key;

		if (split_equality(lfirst(cell), left.columns, right.rows.columns, &left_key, &right_key))
		{
			left_keys = lappend(left_keys, left_key);
			right_keys = lappend(right_keys, right_key);
		}
		else
			residual = lappend(residual, lfirst(cell));
	}

	/*
	 * Midway through an instant, a new row meets old ones. What could fail waits until those pairs
	 * have cancelled, unless that would let the whole product of two windows through.
	 */
	bool can_wait =
		type == JOIN_INNER && !only_grows &&
		(left_keys != NIL || revises || is_unique_on(left, NIL) || is_unique_on(right.rows, NIL));

	foreach(cell, residual)
		if (can_wait && contain_leaked_vars(lfirst(cell)))
		{
			after = lappend(after, lfirst(cell));
			residual = foreach_delete_current(residual, cell);
		}

	Step *step = step_create(STEP_JOIN, keyed_input(planner, left, left_keys));
	Step *second = keyed_input(planner, right.rows, right_keys);

	second->consumers++;
	step->more_inputs = list_make1(second);
	step->desc = ExecTypeFromExprList(columns);
	step->join = (JoinSpec){type, list_length(left_keys), list_length(right.outer), -1};
	if (residual != NIL)
		step->expressions =
			list_make1(bind_to(planner, columns, (Node *) make_ands_explicit(residual)));
	step->revises = revises;
	step->removal = only_grows ? REMOVAL_NONE : REMOVAL_ANY;
	step->has_key = type != JOIN_FULL && left.step->has_key && is_unique_on(right.rows, right_keys);
	step->key = step->has_key ? left.step->key : NIL;
	return add_filters(planner, add_net((Stage){step, columns}), after);
}
