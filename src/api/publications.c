/*
 * FOR ALL TABLES and FOR TABLES IN SCHEMA have no way to leave a table out. So a subscriber is not
 * told of these tables, and decoding is made to pass over the internal ones. A stream's own file
 * has no changes to decode.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "api/api.h"
#include "api/publications.h"
#include "catalog/internal.h"
#include "compat.h"
#include "log/access_method.h"

static set_rel_pathlist_hook_type next_hook;

SQL_FUNCTION(stream_is_publishable)
{
	PG_RETURN_BOOL(!is_stream(PG_GETARG_OID(0)) && !is_internal(PG_GETARG_OID(0)));
}

/* Decoding ignores a table that is marked as the transient copy made by a rewrite. */
static void
hide_table(Oid table)
{
	Relation classes = table_open(RelationRelationId, RowExclusiveLock);

	CommandCounterIncrement();

	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table));

	((Form_pg_class) GETSTRUCT(tuple))->relrewrite = table;
	CatalogTupleUpdate(classes, &tuple->t_self, tuple);
	table_close(classes, RowExclusiveLock);
	CommandCounterIncrement();
}

static void
check_objects(List *objects)
{
	ListCell *cell;

	foreach(cell, objects)
	{
		PublicationTable *table = lfirst_node(PublicationObjSpec, cell)->pubtable;
		Oid relid = table != NULL ? RangeVarGetRelid(table->relation, NoLock, true) : InvalidOid;

		if (is_stream(relid))
			refuse_on_stream(relid, "publication", "Publish a query's into_table.");
		if (is_installed() && is_internal(relid))
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("internal table %s cannot be published", qualified_name(relid)),
							errhint("Publish a query's into_table.")));
	}
}

void
publications_begin(Node *statement)
{
	if (IsA(statement, CreatePublicationStmt))
		check_objects(((CreatePublicationStmt *) statement)->pubobjects);
	else if (IsA(statement, AlterPublicationStmt))
		check_objects(((AlterPublicationStmt *) statement)->pubobjects);
}

/* The extension's tables are made by its script, and again by pg_upgrade. */
void
publications_finish(Node *statement)
{
	if (!IsA(statement, CreateStmt) || !(creating_extension || IsBinaryUpgrade))
		return;

	Oid table = created_relation(((CreateStmt *) statement)->relation);

	if (is_internal(table) && OidIsValid(get_extension_oid(EXTENSION_NAME, true)))
		hide_table(table);
}

/* Subscribers call the function in FROM, or from version 16 on as (function(...)).* */
static bool
lists_published_tables(const RangeTblEntry *entry)
{
	Node *source = NULL;

	if (entry->rtekind == RTE_FUNCTION)
		source = linitial_node(RangeTblFunction, entry->functions)->funcexpr;
	else if (entry->rtekind == RTE_SUBQUERY && entry->subquery->hasTargetSRFs)
		source = (Node *) linitial_node(TargetEntry, entry->subquery->targetList)->expr;
	if (source != NULL && IsA(source, FieldSelect))
		source = (Node *) ((FieldSelect *) source)->arg;
	return source != NULL && IsA(source, FuncExpr) &&
		   ((FuncExpr *) source)->funcid == F_PG_GET_PUBLICATION_TABLES;
}

static void
filter_by(PlannerInfo *root, RelOptInfo *rel, AttrNumber column)
{
	Oid type = OIDOID;
	Oid test = LookupFuncName(list_make2(makeString(SCHEMA_NAME), makeString("is_publishable")), 1,
							  &type, false);
	Var *table = makeVar((int) rel->relid, column, OIDOID, -1, InvalidOid, 0);
	Expr *condition = (Expr *) makeFuncExpr(test, BOOLOID, list_make1(table), InvalidOid,
											InvalidOid, COERCE_EXPLICIT_CALL);

	rel->baserestrictinfo =
		lappend(rel->baserestrictinfo, make_simple_restrictinfo(root, condition));
}

static void
filter_published_tables(PlannerInfo *root, RelOptInfo *rel, Index number, RangeTblEntry *entry)
{
	ListCell *cell;

	if (next_hook != NULL)
		next_hook(root, rel, number, entry);
	if (!lists_published_tables(entry) || !is_installed())
		return;
	foreach(cell, rel->reltarget->exprs)
	{
		Var *column = lfirst(cell);

		if (IsA(column, Var) && column->varattno > 0 && column->vartype == OIDOID &&
			strcmp(strVal(list_nth(entry->eref->colnames, column->varattno - 1)), "relid") == 0)
			filter_by(root, rel, column->varattno);
	}
}

void
publications_install(void)
{
	next_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = filter_published_tables;
}
