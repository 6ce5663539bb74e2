/*
 * Finds conditions such as "place <= 3" on a subquery's row_number(), rank() or dense_rank(). The
 * bound is noted in the subquery's RETURNING list, for which a SELECT has no other use.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "plan/ordering.h"

/* A column of the subquery, compared with a constant on its right. */
typedef struct Comparison
{
	AttrNumber column;
	int strategy;
	int64 value;
} Comparison;

bool
is_ranking(const Node *node)
{
	Oid function = IsA(node, WindowFunc) ? ((const WindowFunc *) node)->winfnoid : InvalidOid;

	return function == F_ROW_NUMBER || function == F_RANK_ || function == F_DENSE_RANK_;
}

Numbering
numbering_of(const WindowFunc *ranking)
{
	if (ranking->winfnoid == F_ROW_NUMBER)
		return NUMBER_BY_ROW;
	return ranking->winfnoid == F_RANK_ ? NUMBER_BY_RANK : NUMBER_BY_DENSE_RANK;
}

RankBound
rank_bound_of(const Query *query)
{
	if (query->returningList == NIL)
		return (RankBound){0};

	OpExpr *test = linitial(query->returningList);

	return (RankBound){linitial(test->args),
					   DatumGetInt64(lsecond_node(Const, test->args)->constvalue), (Node *) test};
}

static int64
integer_value(const Const *constant)
{
	if (constant->consttype == INT2OID)
		return DatumGetInt16(constant->constvalue);
	return constant->consttype == INT4OID ? DatumGetInt32(constant->constvalue)
										  : DatumGetInt64(constant->constvalue);
}

static bool
match_comparison(Node *conjunct, int rtindex, Comparison *comparison)
{
	if (!is_opclause(conjunct))
		return false;

	int strategy = get_op_opfamily_strategy(((OpExpr *) conjunct)->opno, INTEGER_BTREE_FAM_OID);

	if (strategy == InvalidStrategy)
		return false;

	bool commuted = !IsA(get_leftop(conjunct), Var);
	Var *column = (Var *) (commuted ? get_rightop(conjunct) : get_leftop(conjunct));
	Node *other = commuted ? get_leftop(conjunct) : get_rightop(conjunct);

	if (!IsA(column, Var) || column->varno != rtindex || column->varlevelsup != 0 ||
		checkExprHasSubLink(other))
		return false;

	Const *constant = (Const *) eval_const_expressions(NULL, other);

	if (!IsA(constant, Const) || constant->constisnull)
		return false;
	*comparison =
		(Comparison){column->varattno, commuted ? BTCommuteStrategyNumber(strategy) : strategy,
					 integer_value(constant)};
	return true;
}

/* The copy shares all else, and so the levels below. */
static Query *
copy_with_bound(const Query *subquery, WindowFunc *ranking, int64 last)
{
	Query *copy = memcpy(palloc(sizeof(Query)), subquery, sizeof(Query));
	Oid at_most =
		get_opfamily_member(INTEGER_BTREE_FAM_OID, INT8OID, INT8OID, BTLessEqualStrategyNumber);
	Const *bound = makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(last), false,
							 FLOAT8PASSBYVAL);

	copy->returningList = list_make1(make_opclause(at_most, BOOLOID, false, (Expr *) ranking,
												   (Expr *) bound, InvalidOid, InvalidOid));
	return copy;
}

/*
 * "conjuncts" are conditions that could filter the rows of "subquery", which is entry "rtindex" of
 * their query. Returns the subquery, or a copy with the first bound among them. If that conjunct
 * then has nothing left to do, *conjuncts becomes a new list without it.
 */
Query *
push_rank_bound(Query *subquery, int rtindex, List **conjuncts)
{
	ListCell *cell;

	/* These clauses come after the window functions, and must see all rows. */
	if (!subquery->hasWindowFuncs || subquery->hasDistinctOn || subquery->limitCount != NULL ||
		subquery->limitOffset != NULL || rank_bound_of(subquery).call != NULL)
		return subquery;
	foreach(cell, *conjuncts)
	{
		Comparison test;

		if (!match_comparison(lfirst(cell), rtindex, &test) ||
			test.strategy > BTEqualStrategyNumber)
			continue;

		Expr *ranking = get_tle_by_resno(subquery->targetList, test.column)->expr;
		int64 last = test.value <= 0 ? 0 : test.value - (test.strategy == BTLessStrategyNumber);

		if (!is_ranking((Node *) ranking))
			continue;
		if (test.strategy != BTEqualStrategyNumber || last <= 1)
			*conjuncts = list_delete_nth_cell(list_copy(*conjuncts), foreach_current_index(cell));
		return copy_with_bound(subquery, (WindowFunc *) ranking, last);
	}
	return subquery;
}
