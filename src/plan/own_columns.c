/* Rewrites expressions in terms of the FROM items' own columns: no join aliases, few whole rows. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "plan/planner.h"

typedef struct Expansion
{
	Query *query;
	bool of_declared_types; /* too */
} Expansion;

/* A boolean in place of a whole row stands for "true", until an outer join turns it to NULL. */
static bool
is_presence(const Var *var)
{
	return var->vartype == BOOLOID;
}

/* The value of a Var with no attribute number, from its entry's columns. */
Node *
whole_row(const Query *query, const Var *var)
{
	if (is_presence(var))
		return makeBoolConst(true, false);

	RowExpr *row = makeNode(RowExpr);

	expandRTE(rt_fetch(var->varno, query->rtable), var->varno, 0, var->location,
			  var->vartype != RECORDOID, &row->colnames, &row->args);
	row->row_typeid = var->vartype;
	row->row_format = COERCE_IMPLICIT_CAST;
	row->location = var->location;
	return (Node *) row;
}

static bool
has_outer_join(const Query *query)
{
	ListCell *cell;

	foreach(cell, query->rtable)
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_JOIN &&
			lfirst_node(RangeTblEntry, cell)->jointype != JOIN_INNER)
			return true;
	return false;
}

static Node *
row_if_present(const Query *query, const Var *var)
{
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *present = makeNode(CaseWhen);

	present->expr = (Expr *) makeVar(var->varno, InvalidAttrNumber, BOOLOID, -1, InvalidOid, 0);
	present->result = (Expr *) whole_row(query, var);
	present->location = choice->location = var->location;
	choice->casetype = var->vartype;
	choice->args = list_make1(present);
	choice->defresult = (Expr *) makeNullConst(var->vartype, -1, InvalidOid);
	return (Node *) choice;
}

static Node *
expand_whole_rows(Node *node, Expansion *expansion)
{
	Var *var = (Var *) node;

	if (node == NULL || !IsA(node, Var) || var->varattno != InvalidAttrNumber || is_presence(var))
		return expression_tree_mutator(node, expand_whole_rows, expansion);
	if (has_outer_join(expansion->query))
		return var->vartype == RECORDOID ? row_if_present(expansion->query, var) : node;
	return var->vartype == RECORDOID || expansion->of_declared_types
			   ? whole_row(expansion->query, var)
			   : node;
}

/* A row of no declared type cannot be stored, so it is made only where it is used. */
Node *
in_own_columns(Query *query, Node *node)
{
	return expand_whole_rows(flatten_join_alias_vars(query, node), &(Expansion){query, false});
}

/* The same for what may stand above a GROUP BY, where all whole rows are best made late. */
Node *
output_in_own_columns(Query *query, Node *node)
{
	return expand_whole_rows(flatten_join_alias_vars(query, node), &(Expansion){query, true});
}

/* The distinct columns of the query's FROM items that an expression uses, also in subqueries. */
List *
vars_of_level(Query *query, Node *node)
{
	List *vars = copyObject(pull_vars_of_level((Node *) list_make1(node), 0));
	ListCell *cell;

	foreach(cell, vars)
		lfirst_node(Var, cell)->varlevelsup = 0;
	return list_concat_unique(NIL, pull_var_clause(in_own_columns(query, (Node *) vars), 0));
}
