/* Plans EXISTS, IN, ANY, ALL and scalar subqueries. Each becomes a column, by left joins. */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "plan/planner.h"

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

/* With a test that is no equality, it is tried for each distinct value of the stage's side. */
static Node *
add_general_exists(const Planner *planner, Stage *stage, Dependent subquery, Node *test)
{
	List *used = columns_used(*stage, list_make2(test, subquery.outer));

	used = list_concat_unique(used, images_of(used));

	Stage pairs = add_join(planner, JOIN_INNER, add_distinct(planner, *stage, used), subquery,
						   split_conjuncts(test));

	return join_flag(planner, stage, (Dependent){add_distinct(planner, pairs, used), used, used},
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
	{
		Assert(names != NIL);
		return list_nth(names, ((Param *) node)->paramid - 1);
	}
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

/*
 * Those filters that equate the subquery with a value of the stage, with its column in its place.
 * As keys, they keep a change in the subquery from touching every row.
 */
static List *
equalities_with(Stage stage, Dependent subquery, SubLink *sublink, Node *column, List *filters)
{
	List *equalities = NIL;
	ListCell *cell;

	foreach(cell, filters)
	{
		Node *keys[2];

		if (!is_opclause(lfirst(cell)) || !list_member(((OpExpr *) lfirst(cell))->args, sublink))
			continue;

		OpExpr *test = copyObject((OpExpr *) lfirst(cell));

		lfirst(list_nth_cell(test->args, position_of(test->args, (Node *) sublink))) = column;
		if (split_equality((Node *) test, stage.columns, subquery.rows.columns, keys, keys + 1))
			equalities = lappend(equalities, test);
	}
	return equalities;
}

static void
add_scalar(const Planner *planner, Stage *stage, Dependent subquery, Node *guard, List *equalities)
{
	if (!is_unique_on(subquery.rows, subquery.params))
	{
		Dependent excess = {rows_in_excess(planner, subquery), subquery.outer, subquery.params};
		Node *too_many = make_and_qual(join_flag(planner, stage, excess, NIL), guard);

		*stage = add_filter(planner, *stage, internal_call("single_row", BOOLOID, too_many));
	}
	/* A join that only grows would make a stream of the query. */
	if (subquery.rows.step->removal == REMOVAL_NONE)
		equalities = NIL;
	*stage =
		add_join(planner, equalities != NIL ? JOIN_INNER : JOIN_LEFT, *stage, subquery, equalities);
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
add_sublink(const Planner *planner, Stage stage, Query *level, SubLink *sublink, Node *guard,
			bool null_is_false, List *filters)
{
	SubLink *written = sublink;

	sublink = uncorrelate_exists(stage, level, sublink, guard != NULL);
	null_is_false |= sublink != written;

	Query *query = (Query *) sublink->subselect;
	List *targets = targets_used(sublink);
	List *before = stage.columns;
	List *names = NIL;
	ListCell *cell;
	Node *value;

	refuse_instant(planner, sublink->testexpr);
	foreach(cell, target_expressions(query, targets))
		names = lappend(names, placeholder_like(planner, lfirst(cell)));

	Dependent subquery =
		plan_dependent(planner, add_filter(planner, stage, guard), level, query, targets, names);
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
			value = linitial(names);
			add_scalar(planner, &stage, subquery, guard,
					   equalities_with(stage, subquery, written, value, filters));
			break;
		case ROWCOMPARE_SUBLINK:
			add_scalar(planner, &stage, subquery, guard, NIL);
			value = test;
			break;
		default:
			value = add_array(planner, &stage, subquery, sublink, names);
	}
	return (Stage){add_projection(planner, stage, lappend(list_copy(before), value)).step,
				   lappend(list_copy(before), written)};
}

/* Subqueries, each with the condition under which CASE or OR reaches it, or NULL. */
typedef struct SublinkSearch
{
	const Planner *planner;
	List *columns;
	Node *guard;
	List *sublinks;
	List *guards;
} SublinkSearch;

static bool collect_sublinks(Node *node, SublinkSearch *search);

static Node *
truth_test(Node *condition, BoolTestType type)
{
	BooleanTest *test = makeNode(BooleanTest);

	test->arg = (Expr *) condition;
	test->booltesttype = type;
	test->location = -1;
	return (Node *) test;
}

/* "result" is reached if the condition is true, and what follows if it is not. */
static void
collect_in_branch(SublinkSearch *search, Node *condition, Node *result)
{
	Node *guard = search->guard;

	collect_sublinks(condition, search);
	if (uses_instant(condition))
		condition = NULL;
	search->guard = condition ? make_and_qual(guard, truth_test(condition, IS_TRUE)) : guard;
	collect_sublinks(result, search);
	search->guard = condition ? make_and_qual(guard, truth_test(condition, IS_NOT_TRUE)) : guard;
}

/* Those within another's test or guard come first. */
static bool
collect_sublinks(Node *node, SublinkSearch *search)
{
	Node *guard = search->guard;
	ListCell *cell;

	if (node == NULL || list_member(search->columns, node) || list_member(search->sublinks, node))
		return false;
	if (IsA(node, CaseExpr) && ((CaseExpr *) node)->arg == NULL)
	{
		foreach(cell, ((CaseExpr *) node)->args)
			collect_in_branch(search, (Node *) lfirst_node(CaseWhen, cell)->expr,
							  (Node *) lfirst_node(CaseWhen, cell)->result);
		collect_sublinks((Node *) ((CaseExpr *) node)->defresult, search);
	}
	else if (is_orclause(node))
		foreach(cell, ((BoolExpr *) node)->args)
			collect_in_branch(search, lfirst(cell), NULL);
	else
		expression_tree_walker(node, collect_sublinks, search);
	search->guard = guard;
	if (!IsA(node, SubLink))
		return false;
	/* Its column is right for some rows only, so an equal subquery elsewhere must not use it. */
	if (guard != NULL)
		((SubLink *) node)->subLinkId = ++search->planner->survey->placeholders;
	search->sublinks = lappend(search->sublinks, node);
	search->guards = lappend(search->guards, guard);
	return false;
}

/*
 * Adds a column for each subquery in the expressions. For "conjuncts", NULL is as good as false.
 * If they are the expressions, rows that fail them may be dropped.
 */
Stage
add_sublinks(const Planner *planner, Stage stage, Query *level, Node *expressions, List *conjuncts)
{
	SublinkSearch search = {planner, stage.columns};
	ListCell *sublink;
	ListCell *guard;

	collect_sublinks(expressions, &search);
	forboth(sublink, search.sublinks, guard, search.guards)
	{
		/* A guard that needs a window function cannot be had yet. */
		Node *usable = can_bind(stage.columns, lfirst(guard)) ? lfirst(guard) : NULL;

		stage = add_sublink(planner, stage, level, lfirst(sublink), usable,
							list_member(conjuncts, lfirst(sublink)),
							expressions == (Node *) conjuncts ? conjuncts : NIL);
	}
	return stage;
}
