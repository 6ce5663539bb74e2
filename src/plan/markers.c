/* Recognises the function calls that cql/translate.c leaves in a query. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_func.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "plan/planner.h"

bool
is_marker_function(Oid function, const char *name)
{
	return function >= FirstNormalObjectId &&
		   get_func_namespace(function) == get_namespace_oid(SCHEMA_NAME, false) &&
		   strcmp(get_func_name(function), name) == 0;
}

bool
is_marker(const Node *node, const char *name)
{
	return node != NULL && IsA(node, FuncExpr) &&
		   is_marker_function(((const FuncExpr *) node)->funcid, name);
}

/* The marker that is all of this query's WHERE clause, if the query is a wrapper for it. */
FuncExpr *
query_marker(const Query *query, const char *name)
{
	FuncExpr *marker = (FuncExpr *) query->jointree->quals;

	if (!is_marker((Node *) marker, name) || query->hasAggs || query->groupClause != NIL ||
		query->havingQual != NULL || marker->funcvariadic ||
		list_length(query->jointree->fromlist) != 1 ||
		!IsA(linitial(query->jointree->fromlist), RangeTblRef) || query->distinctClause != NIL ||
		query->sortClause != NIL || query->limitCount != NULL || query->limitOffset != NULL ||
		query->hasTargetSRFs || query->hasWindowFuncs)
		return NULL;
	return marker;
}

/* Removes the first call of stream.each() from the conjuncts, and returns it; or NULL. */
FuncExpr *
take_each_marker(List **conjuncts)
{
	ListCell *cell;

	foreach(cell, *conjuncts)
	{
		Node *conjunct = lfirst(cell);

		if (!is_marker(conjunct, "each"))
			continue;
		*conjuncts = foreach_delete_current(*conjuncts, cell);
		return (FuncExpr *) conjunct;
	}
	return NULL;
}

/* A call of one of the extension's functions that take one argument. */
Node *
internal_call(char *name, Oid declared_type, Node *argument)
{
	Oid function = LookupFuncName(list_make2(makeString(SCHEMA_NAME), makeString(name)), 1,
								  &declared_type, false);

	return (Node *) makeFuncExpr(function, get_func_rettype(function), list_make1(argument),
								 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

static bool
find_instant(Node *node, void *context)
{
	return node != NULL &&
		   (is_marker(node, "instant") || expression_tree_walker(node, find_instant, context));
}

bool
uses_instant(Node *node)
{
	return find_instant(node, NULL);
}

typedef struct WrapperWalk
{
	void (*visit)(Query *wrapper, FuncExpr *marker, void *arg);
	void *arg;
} WrapperWalk;

static bool
walk_wrappers(Node *node, WrapperWalk *walk)
{
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, walk_wrappers, walk);

	FuncExpr *marker = query_marker((Query *) node, "in_window");

	if (marker != NULL)
		walk->visit((Query *) node, marker, walk->arg);
	return query_tree_walker((Query *) node, walk_wrappers, walk, 0);
}

static void
number_marker(Query *wrapper, FuncExpr *marker, void *count)
{
	marker->location = (*(int *) count)++;
}

/* A stored query has no locations, yet the copies of one Sample must know each other. */
void
number_window_markers(Query *query)
{
	walk_wrappers((Node *) query, &(WrapperWalk){number_marker, &(int){0}});
}

/* The planner works equal subqueries out once, so their windows must keep the same columns. */
typedef struct EqualWrappers
{
	List *wrappers;
	List *locations;
} EqualWrappers;

static void
group_wrapper(Query *wrapper, FuncExpr *marker, void *arg)
{
	List **groups = arg;
	EqualWrappers *group = NULL;
	ListCell *cell;

	foreach(cell, *groups)
	{
		Query *other = linitial(((EqualWrappers *) lfirst(cell))->wrappers);

		if (equal(marker, other->jointree->quals) && equal(wrapper, other))
			group = lfirst(cell);
	}
	if (group == NULL)
	{
		group = palloc0(sizeof(EqualWrappers));
		*groups = lappend(*groups, group);
	}
	group->wrappers = lappend(group->wrappers, wrapper);
	group->locations = lappend_int(group->locations, marker->location);
}

static void
blank_unused(const EqualWrappers *group, const Survey *survey)
{
	Bitmapset *used = NULL;
	ListCell *cell;
	ListCell *column;

	forboth(cell, survey->window_markers, column, survey->window_columns)
		if (list_member_int(group->locations, lfirst_int(cell)))
			used = bms_add_member(used, lfirst_int(column));
	foreach(cell, group->wrappers)
		foreach(column, lfirst_node(Query, cell)->targetList)
		{
			TargetEntry *target = lfirst(column);
			Node *value = (Node *) target->expr;

			if (!bms_is_member(target->resno, used))
				target->expr = (Expr *) makeNullConst(exprType(value), exprTypmod(value),
													  exprCollation(value));
		}
}

/* So that the stored query does not depend on columns that it only has from our "SELECT *". */
void
blank_unused_window_columns(Query *query, const Survey *survey)
{
	List *groups = NIL;
	ListCell *cell;

	walk_wrappers((Node *) query, &(WrapperWalk){group_wrapper, &groups});
	foreach(cell, groups)
		blank_unused(lfirst(cell), survey);
}
