/* Recognises the function calls that cql/translate.c leaves in a query. */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "plan/planner.h"

bool
is_marker(const Node *node, const char *name)
{
	if (node == NULL || !IsA(node, FuncExpr))
		return false;

	Oid function = ((const FuncExpr *) node)->funcid;

	return get_func_namespace(function) == get_namespace_oid(SCHEMA_NAME, false) &&
		   strcmp(get_func_name(function), name) == 0;
}

/* The marker that is all of this query's WHERE clause, if the query is a wrapper for it. */
FuncExpr *
query_marker(const Query *query, const char *name)
{
	FuncExpr *marker = (FuncExpr *) query->jointree->quals;

	if (!is_marker((Node *) marker, name) || query->hasAggs || query->groupClause != NIL ||
		query->havingQual != NULL || marker->funcvariadic)
		return NULL;
	return marker;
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
