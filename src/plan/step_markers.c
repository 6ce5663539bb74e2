/*
 * The marker functions with which a plan in JSON says what steps can do and SQL cannot:
 *
 *   passes(seed, percent, c IS TRUE)  as all of WHERE: filters a stream, which stays one
 *   same(a, b)                        a join key in which NULL matches NULL
 *   group_key(x), partition_key(x)    keys of a type with no equality, compared by their bytes
 *   named_row(names, ROW(...))        an anonymous row whose fields have names
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "plan/planner.h"

static Node *
unwrap_named_row(FuncExpr *call)
{
	Const *array = linitial(call->args);
	RowExpr *row = lsecond(call->args);
	Datum *names;
	int count;

	if (!IsA(array, Const) || array->constisnull || !IsA(row, RowExpr) ||
		row->row_typeid != RECORDOID)
		return (Node *) call;
	deconstruct_array(DatumGetArrayTypeP(array->constvalue), TEXTOID, -1, false, TYPALIGN_INT,
					  &names, NULL, &count);
	if (count != list_length(row->args))
		return (Node *) call;
	row->colnames = NIL;
	for (int i = 0; i < count; i++)
		row->colnames = lappend(row->colnames, makeString(TextDatumGetCString(names[i])));
	return (Node *) row;
}

/* A column that stands outside every aggregate is a key to add_grouping(). */
static Node *
unwrap_group_key(Aggref *aggref)
{
	if (aggref->agglevelsup != 0 || aggref->aggfilter != NULL ||
		!is_marker_function(aggref->aggfnoid, "group_key"))
		return (Node *) aggref;
	return (Node *) linitial_node(TargetEntry, aggref->args)->expr;
}

static Node *
unwrap(Node *node, void *context)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, unwrap, context, 0);
	node = expression_tree_mutator(node, unwrap, context);
	if (IsA(node, Aggref))
		return unwrap_group_key((Aggref *) node);
	return is_marker(node, "named_row") ? unwrap_named_row((FuncExpr *) node) : node;
}

/* A copy with the expressions that group_key() and named_row() stand for. */
Query *
unwrap_step_markers(Query *query)
{
	return (Query *) unwrap((Node *) query, NULL);
}

List *
unwrap_partition_keys(List *keys)
{
	List *plain = NIL;
	ListCell *cell;

	foreach(cell, keys)
		plain = lappend(plain, is_marker(lfirst(cell), "partition_key")
								   ? linitial(lfirst_node(FuncExpr, cell)->args)
								   : lfirst(cell));
	return plain;
}

/* Its operands if the conjunct is a call of same() on values that can be keys; else NIL. */
List *
same_operands(Node *conjunct)
{
	if (!is_marker(conjunct, "same"))
		return NIL;

	List *operands = ((FuncExpr *) conjunct)->args;
	Node *a = linitial(operands);
	Node *b = lsecond(operands);
	Oid type = getBaseType(exprType(a));

	if (type == RECORDOID || type == RECORDARRAYOID || type != getBaseType(exprType(b)))
		return NIL;
	return exprCollation(a) == exprCollation(b) ? operands : NIL;
}

/* For a part of an expression that is about to be evaluated. */
void
refuse_step_marker(const Planner *planner, const Node *node)
{
	static const char *const hints[][2] = {
		{"passes", "A step over a stream cannot aggregate, or call window or set functions."},
		{"same", "It joins two inputs on values of one type and collation."},
		{"partition_key", "It can enclose an item of partition_by."},
		{"named_row", "It takes a constant array, and a ROW() with as many fields."}};

	for (int i = 0; i < lengthof(hints); i++)
		if (is_marker(node, hints[i][0]))
			refuse(planner, exprLocation(node), psprintf("stream.%s() in this place", hints[i][0]),
				   hints[i][1]);
}
