/* Plans EXISTS, IN, ANY, ALL and scalar subqueries. Each becomes a column, by left joins. */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_func.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "plan/planner.h"

typedef struct Collector
{
	List *columns;
	List *found;
} Collector;

static Node *
null_test(Node *operand, NullTestType type)
{
	NullTest *test = makeNode(NullTest);

	test->arg = (Expr *) operand;
	test->nulltesttype = type;
	test->location = -1;
	return (Node *) test;
}

static Node *
is_unknown(Node *operand)
{
	return null_test(operand, IS_NULL);
}

static Node *
both(Node *a, Node *b)
{
	return (Node *) make_andclause(list_make2(a, b));
}

static Node *
either(Node *a, Node *b)
{
	return (Node *) make_orclause(list_make2(a, b));
}

/* Left-joins rows that are unique in what they are joined on. Returns "did one match?". */
static Node *
join_flag(const Planner *planner, Stage *stage, Dependent rows, List *conjuncts)
{
	Node *truth = makeBoolConst(true, false);
	Node *flag = placeholder_like(planner, truth);
	List *kept = lappend(list_copy(stage->columns), flag);

	rows.rows = add_column(planner, rows.rows, flag, truth);
	*stage = add_projection(planner, add_join(planner, JOIN_LEFT, *stage, rows, conjuncts), kept);
	return null_test(flag, IS_NOT_NULL);
}

static bool
collect_references(Node *node, Collector *collector)
{
	if (node == NULL)
		return false;
	if (!list_member(collector->columns, node))
		return expression_tree_walker(node, collect_references, collector);
	collector->found = list_append_unique(collector->found, node);
	return false;
}

/* With a test that is no equality, it is tried for each distinct value of the stage's side. */
static Node *
add_general_exists(const Planner *planner, Stage *stage, Dependent subquery, Node *test)
{
	Collector used = {stage->columns};

	collect_references((Node *) list_make2(test, subquery.outer), &used);

	Stage pairs = add_join(planner, JOIN_INNER, add_distinct(planner, *stage, used.found), subquery,
						   split_conjuncts(test));

	return join_flag(planner, stage,
					 (Dependent){add_distinct(planner, pairs, used.found), used.found, used.found},
					 NIL);
}

/* Returns "has the subquery a row that passes the test?", which may be NULL for any row. */
static Node *
add_exists(const Planner *planner, Stage *stage, Dependent subquery, Node *test)
{
	List *outer_keys = NIL;
	List *keys = NIL;
	List *local = NIL;
	ListCell *cell;

	foreach(cell, split_conjuncts(test))
	{
		Node *outer_key;
		Node *key;

		if (can_bind(subquery.rows.columns, lfirst(cell)))
			local = lappend(local, lfirst(cell));
		else if (split_equality(lfirst(cell), stage->columns, subquery.rows.columns, &outer_key,
								&key))
		{
			outer_keys = lappend(outer_keys, outer_key);
			keys = lappend(keys, key);
			/* With no NULL among them, keys that are the same are equal. */
			local = lappend(local, null_test(key, IS_NOT_NULL));
		}
		else
			return add_general_exists(planner, stage, subquery, test);
	}
	subquery.outer = list_concat(outer_keys, subquery.outer);
	subquery.params = list_concat(keys, subquery.params);
	subquery.rows =
		add_distinct(planner, add_filters(planner, subquery.rows, local), subquery.params);
	return join_flag(planner, stage, subquery, NIL);
}

/* Returns "has the subquery a row for which the test is NULL?". */
static Node *
add_unknown(const Planner *planner, Stage *stage, Dependent subquery, Node *test)
{
	Node *outer_key;
	Node *key;

	if (!split_equality(test, stage->columns, subquery.rows.columns, &outer_key, &key))
		return add_exists(planner, stage, subquery, is_unknown(test));

	Node *has_rows = add_exists(planner, stage, subquery, NULL);

	return either(both(is_unknown(outer_key), has_rows),
				  add_exists(planner, stage, subquery, is_unknown(key)));
}

static Node *
name_outputs(Node *node, List *names)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_SUBLINK)
		return list_nth(names, ((Param *) node)->paramid - 1);
	/* Those of a subquery within the test are its own. */
	return node != NULL && IsA(node, SubLink) ? node
											  : expression_tree_mutator(node, name_outputs, names);
}

static Node *
add_any(const Planner *planner, Stage *stage, Dependent subquery, Node *test, bool null_is_false)
{
	/* The rows may be read again, so no filter may be pushed into them. */
	subquery.rows.step->consumers++;

	Node *found = add_exists(planner, stage, subquery, test);

	if (null_is_false)
		return found;
	return either(found,
				  both(add_unknown(planner, stage, subquery, test), makeBoolConst(false, true)));
}

static Aggref *
make_aggregate(Oid function, Oid type)
{
	Aggref *aggregate = makeNode(Aggref);

	aggregate->aggfnoid = function;
	aggregate->aggtype = type;
	aggregate->aggkind = AGGKIND_NORMAL;
	aggregate->location = -1;
	return aggregate;
}

static Stage
rows_in_excess(const Planner *planner, Dependent subquery)
{
	Aggref *count = make_aggregate(F_COUNT_, INT8OID);
	Const *one = makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(1), false, true);
	Stage counts = add_aggregates(planner, subquery.rows, subquery.params, list_make1(count));

	counts = add_filter(planner, counts,
						(Node *) makeFuncExpr(F_INT8GT, BOOLOID, list_make2(count, one), InvalidOid,
											  InvalidOid, COERCE_EXPLICIT_CALL));
	return add_projection(planner, counts, subquery.params);
}

static void
add_scalar(const Planner *planner, Stage *stage, Dependent subquery)
{
	if (!is_unique_on(subquery.rows, subquery.params))
	{
		Oid check = LookupFuncName(list_make2(makeString(SCHEMA_NAME), makeString("single_row")), 1,
								   (Oid[]){BOOLOID}, false);
		Node *too_many = join_flag(
			planner, stage,
			(Dependent){rows_in_excess(planner, subquery), subquery.outer, subquery.params}, NIL);

		*stage = add_filter(planner, *stage,
							(Node *) makeFuncExpr(check, BOOLOID, list_make1(too_many), InvalidOid,
												  InvalidOid, COERCE_EXPLICIT_CALL));
	}
	*stage = add_join(planner, JOIN_LEFT, *stage, subquery, NIL);
}

/* ARRAY(subquery) is array_agg in the subquery's order, but empty in place of NULL. */
static Node *
add_array(const Planner *planner, Stage *stage, Dependent subquery, SubLink *sublink, List *names)
{
	Query *query = (Query *) sublink->subselect;
	Oid element = exprType(linitial(names));
	Oid type = exprType((Node *) sublink);
	Aggref *array = make_aggregate(
		type_is_array(element) ? F_ARRAY_AGG_ANYARRAY : F_ARRAY_AGG_ANYNONARRAY, type);
	CoalesceExpr *value = makeNode(CoalesceExpr);
	ListCell *cell;

	array->aggcollid = array->inputcollid = exprCollation((Node *) sublink);
	array->aggargtypes = list_make1_oid(element);
	array->aggorder = query->sortClause;
	foreach(cell, query->targetList)
	{
		TargetEntry *argument = flatCopyTargetEntry(lfirst(cell));

		argument->expr = list_nth(names, foreach_current_index(cell));
		array->args = lappend(array->args, argument);
	}
	subquery.rows = add_aggregates(planner, subquery.rows, subquery.params, list_make1(array));
	*stage = add_join(planner, JOIN_LEFT, *stage, subquery, NIL);
	value->coalescetype = type;
	value->coalescecollid = array->aggcollid;
	value->args =
		list_make2(array, makeConst(type, -1, array->aggcollid, -1,
									PointerGetDatum(construct_empty_array(get_element_type(type))),
									false, false));
	return (Node *) value;
}

/* An array needs the targets that are only sorted by, too. */
static List *
targets_used(const SubLink *sublink)
{
	Query *query = (Query *) sublink->subselect;
	List *targets = sublink->subLinkType == EXISTS_SUBLINK ? NIL : all_targets(query);

	while (sublink->subLinkType == ARRAY_SUBLINK &&
		   list_length(targets) < list_length(query->targetList))
		targets = lappend_int(targets, list_length(targets) + 1);
	return targets;
}

static Stage
add_sublink(const Planner *planner, Stage stage, Query *level, SubLink *sublink, bool null_is_false)
{
	Query *query = (Query *) sublink->subselect;
	List *targets = targets_used(sublink);
	List *before = stage.columns;
	List *names = NIL;
	ListCell *cell;
	Node *value;

	refuse_instant(planner, sublink->testexpr);
	foreach(cell, target_expressions(query, targets))
		names = lappend(names, placeholder_like(planner, lfirst(cell)));

	Dependent subquery = plan_dependent(planner, stage, level, query, targets, names);
	Node *test = name_outputs(sublink->testexpr, names);

	switch (sublink->subLinkType)
	{
		case EXISTS_SUBLINK:
			value = add_exists(planner, &stage, subquery, NULL);
			break;
		case ANY_SUBLINK:
			value = add_any(planner, &stage, subquery, test, null_is_false);
			break;
		case ALL_SUBLINK:
			value = (Node *) make_notclause(
				(Expr *) add_any(planner, &stage, subquery, negate_clause(test), false));
			break;
		case EXPR_SUBLINK:
		case ROWCOMPARE_SUBLINK:
			add_scalar(planner, &stage, subquery);
			value = test != NULL ? test : linitial(names);
			break;
		default:
			value = add_array(planner, &stage, subquery, sublink, names);
	}
	return (Stage){add_projection(planner, stage, lappend(list_copy(before), value)).step,
				   lappend(list_copy(before), sublink)};
}

/* Those within another's test come first. */
static bool
collect_sublinks(Node *node, Collector *collector)
{
	if (node == NULL || list_member(collector->columns, node))
		return false;
	expression_tree_walker(node, collect_sublinks, collector);
	if (IsA(node, SubLink))
		collector->found = list_append_unique(collector->found, node);
	return false;
}

/* Adds a column for each subquery in the expressions. For "conjuncts", NULL is as good as false. */
Stage
add_sublinks(const Planner *planner, Stage stage, Query *level, Node *expressions, List *conjuncts)
{
	Collector collector = {stage.columns};
	ListCell *cell;

	collect_sublinks(expressions, &collector);
	foreach(cell, collector.found)
		stage =
			add_sublink(planner, stage, level, lfirst(cell), list_member(conjuncts, lfirst(cell)));
	return stage;
}
