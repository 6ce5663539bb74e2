#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "cql/qualified_columns.h"

static bool
names_relation(const RangeTblEntry *entry, Oid relation)
{
	return entry->rtekind == RTE_RELATION && entry->relid == relation && entry->alias == NULL;
}

static bool
is_window_over(const RangeTblEntry *entry, Oid relation)
{
	const FuncExpr *marker =
		entry->rtekind == RTE_SUBQUERY ? (FuncExpr *) entry->subquery->jointree->quals : NULL;

	return marker != NULL && IsA(marker, FuncExpr) && entry->subquery->rtable != NIL &&
		   names_relation(linitial(entry->subquery->rtable), relation) &&
		   get_func_namespace(marker->funcid) == get_namespace_oid(SCHEMA_NAME, false);
}

static Node *
column_of(ParseState *pstate, ParseNamespaceItem *item, int levels_up, const ColumnRef *reference)
{
	if (IsA(llast(reference->fields), A_Star))
	{
		Var *row = makeWholeRowVar(item->p_rte, item->p_rtindex, levels_up, true);

		row->location = reference->location;
		return (Node *) row;
	}

	const char *name = strVal(llast(reference->fields));
	Node *column = scanNSItemForColumn(pstate, item, levels_up, name, reference->location);

	if (column == NULL)
		errorMissingColumn(pstate, item->p_names->aliasname, name, reference->location);
	return column;
}

/* NULL leaves the reference to PostgreSQL. */
Node *
resolve_qualified_column(ParseState *pstate, ColumnRef *reference)
{
	int count = list_length(reference->fields);

	if (count != 3 && count != 4)
		return NULL;

	RangeVar *name =
		makeRangeVarFromNameList(list_truncate(list_copy(reference->fields), count - 1));
	ParseCallbackState position;

	setup_parser_errposition_callback(&position, pstate, reference->location);

	Oid relation = RangeVarGetRelid(name, NoLock, true);
	int levels_up = 0;
	ListCell *cell;

	cancel_parser_errposition_callback(&position);
	for (ParseState *level = pstate; level != NULL; level = level->parentParseState, levels_up++)
		foreach(cell, level->p_namespace)
		{
			ParseNamespaceItem *item = lfirst(cell);

			if (!item->p_rel_visible ||
				(item->p_lateral_only && !(level->p_lateral_active && item->p_lateral_ok)))
				continue;
			if (names_relation(item->p_rte, relation))
				return NULL;
			if (is_window_over(item->p_rte, relation))
				return column_of(pstate, item, levels_up, reference);
		}
	return NULL;
}
