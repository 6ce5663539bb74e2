/* A view's text is not the user's, so errors inside it are laid at the place that names it. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "plan/planner.h"

typedef struct Placing
{
	const Planner *planner;
	int location;
} Placing;

/* For the nodes that can be refused, or at which exprLocation() ends. Markers go by theirs. */
static int *
location_field(Node *node)
{
	switch (nodeTag(node))
	{
		case T_Var:
			return &((Var *) node)->location;
		case T_Const:
			return &((Const *) node)->location;
		case T_FuncExpr:
			return is_marker(node, "in_window") ? NULL : &((FuncExpr *) node)->location;
		case T_Aggref:
			return &((Aggref *) node)->location;
		case T_WindowFunc:
			return &((WindowFunc *) node)->location;
		case T_SubLink:
			return &((SubLink *) node)->location;
		case T_RowExpr:
			return &((RowExpr *) node)->location;
		case T_SQLValueFunction:
			return &((SQLValueFunction *) node)->location;
		case T_TableFunc:
			return &((TableFunc *) node)->location;
		case T_CommonTableExpr:
			return &((CommonTableExpr *) node)->location;
		default:
			return NULL;
	}
}

static void
note_relation(const Placing *placing, Oid relation)
{
	Survey *survey = placing->planner->survey;

	survey->hidden_relations = lappend_oid(survey->hidden_relations, relation);
	survey->hidden_locations = lappend_int(survey->hidden_locations, placing->location);
}

static bool
place(Node *node, Placing *placing)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, place, placing, QTW_EXAMINE_RTES_BEFORE);
	if (IsA(node, RangeTblEntry))
	{
		if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
			note_relation(placing, ((RangeTblEntry *) node)->relid);
		return false;
	}

	int *location = location_field(node);

	if (location != NULL)
		*location = placing->location;
	return expression_tree_walker(node, place, placing);
}

void
place_view_at(const Planner *planner, Query *view, int location)
{
	if (location >= 0)
		place((Node *) view, &(Placing){planner, location});
}
