#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "engine/expression.h"
#include "plan/column_test.h"

static Node *
without_relabel(Node *node)
{
	while (node != NULL && IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return node;
}

bool
is_column(Node *node, int varno, AttrNumber attnum)
{
	Var *var = (Var *) without_relabel(node);

	return var != NULL && IsA(var, Var) && var->varno == varno && var->varattno == attnum &&
		   var->varlevelsup == 0;
}

bool
read_column_test(Node *condition, int varno, AttrNumber attnum, ColumnTest *test)
{
	const OpExpr *call = (OpExpr *) condition;
	const ScalarArrayOpExpr *any = (ScalarArrayOpExpr *) condition;

	if (IsA(condition, ScalarArrayOpExpr) && any->useOr &&
		is_column(linitial(any->args), varno, attnum))
	{
		*test = (ColumnTest){(Var *) without_relabel(linitial(any->args)), any->opno,
							 any->inputcollid, lsecond(any->args), true};
		return true;
	}
	for (int side = 0; side < 2 && IsA(condition, OpExpr) && list_length(call->args) == 2; side++)
		if (is_column(list_nth(call->args, side), varno, attnum))
		{
			*test = (ColumnTest){(Var *) without_relabel(list_nth(call->args, side)),
								 side == 0 ? call->opno : get_commutator(call->opno),
								 call->inputcollid, list_nth(call->args, 1 - side)};
			return OidIsValid(test->comparison);
		}
	return false;
}

static int
strategy_of(const ColumnTest *test)
{
	return get_op_opfamily_strategy(
		test->comparison,
		lookup_type_cache(test->column->vartype, TYPECACHE_BTREE_OPFAMILY)->btree_opf);
}

bool
test_is_hashable(const ColumnTest *test)
{
	Oid type = exprType(test->value);

	if (is_plain_integer(getBaseType(test->column->vartype)) &&
		is_plain_integer(test->is_array ? get_base_element_type(type) : type))
		return strategy_of(test) == BTEqualStrategyNumber;
	return test->comparison == lookup_type_cache(test->column->vartype, TYPECACHE_EQ_OPR)->eq_opr &&
		   test->collation == test->column->varcollid;
}

int
test_range_strategy(const ColumnTest *test)
{
	Oid type = getBaseType(exprType(test->value));

	return !test->is_array && is_integer_type(type) ? strategy_of(test) : InvalidStrategy;
}
