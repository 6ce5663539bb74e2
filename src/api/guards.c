/*
 * Watches objects being created and dropped. It refuses what a stream cannot do by whatever
 * route the command takes, such as through a partitioned parent.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/objectaccess.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "catalog/change.h"
#include "catalog/internal.h"
#include "catalog/partitions.h"
#include "catalog/progress.h"
#include "catalog/record.h"
#include "catalog/stream_options.h"
#include "catalog/triggers.h"
#include "log/access_method.h"
#include "log/log.h"

static object_access_hook_type next_hook;
static bool rewrite_allowed;

/* VACUUM FULL moves a stream to a new empty file, which changes nothing. */
void
guards_allow_rewrite(bool allow)
{
	rewrite_allowed = allow;
}

static void *
new_catalog_row(Oid catalog_id, Oid oid)
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	HeapTuple tuple = record_find(catalog, oid, SnapshotSelf);

	table_close(catalog, AccessShareLock);
	if (tuple == NULL)
		elog(ERROR, "could not find object %u in catalog %u", oid, catalog_id);
	return GETSTRUCT(tuple);
}

static List *
readers_of(Oid relation)
{
	return is_installed() ? definitions_reading(relation) : NIL;
}

/* Before the build, as a concurrent one would leave the index behind when it failed. */
static void
check_new_index(const FormData_pg_index *index)
{
	if (stream_relkind(index->indrelid))
		refuse_on_stream(index->indrelid, "an index",
						 "Send the rows to a table with into_table, and index that.");
}

/* A crash would empty it behind a query whose own state outlives the crash. */
static void
check_unlogged_table(Oid table)
{
	ListCell *cell;
	ListCell *input;

	foreach(cell, definition_list())
		foreach(input, ((QueryDefinition *) lfirst(cell))->inputs)
			if (!((QueryDefinition *) lfirst(cell))->unlogged &&
				table_contains(lfirst_oid(input), table))
				ereport(ERROR,
						(errcode(ERRCODE_OBJECT_IN_USE),
						 errmsg("table \"%s\" must stay logged while a continuous query reads it",
								get_rel_name(table)),
						 errhint("Drop the query first.")));
}

/* The new relation is not in the catalog caches yet, but it is open. */
static void
check_new_relation(Oid relid)
{
	Relation relation = RelationIdGetRelation(relid);

	if (relation == NULL)
		return;

	Oid original = relation->rd_rel->relrewrite;
	bool is_ours = is_stream_method(relation->rd_rel->relam);
	bool is_temporary = relation->rd_rel->relpersistence == RELPERSISTENCE_TEMP;
	bool becomes_unlogged = relation->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED;
	bool is_index = relation->rd_rel->relkind == RELKIND_INDEX;

	RelationClose(relation);
	if (is_index)
		check_new_index(new_catalog_row(IndexRelationId, relid));
	if (OidIsValid(original) && becomes_unlogged && !stream_relkind(original) && is_installed())
		check_unlogged_table(original);
	if (OidIsValid(original) && stream_relkind(original) && !rewrite_allowed)
		refuse_on_stream(
			original, "a command that rewrites the table",
			"Create a new one in its place. ADD COLUMN needs no rewrite if its default is constant.");
	if (is_ours && OidIsValid(original) && !stream_relkind(original))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("\"%s\" cannot be turned into a stream", get_rel_name(original)),
						errhint("Create a stream, and fill it with INSERT ... SELECT.")));
	if (is_ours && is_temporary)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a stream cannot be temporary"),
				 errhint("An UNLOGGED stream is as cheap.")));
}

static void
check_new_trigger(const FormData_pg_trigger *trigger)
{
	if (!is_stream(trigger->tgrelid) || !TRIGGER_FOR_ROW(trigger->tgtype) ||
		!TRIGGER_FOR_AFTER(trigger->tgtype))
		return;
	refuse_on_stream(trigger->tgrelid,
					 OidIsValid(trigger->tgconstrrelid) ? "a foreign key" : "an AFTER ROW trigger",
					 "Use a BEFORE trigger, or put it on a query's into_table.");
}

static void
check_dropped_column(Oid relid, int attnum)
{
	Relation stream = table_open(relid, NoLock);

	if (stream_options_of(stream).time_column == attnum)
		refuse_on_stream(relid, "dropping the time column", "Create a new stream.");
	if (stream_options_of(stream).storage_key == attnum)
		refuse_on_stream(relid, "dropping the storage key", "RESET (storage_key) first.");
	table_close(stream, NoLock);
}

/* A query's state is that of the view's old definition. replace.c sees to queries. */
static void
check_new_rule(const FormData_pg_rewrite *rule)
{
	List *readers = rule->ev_type - '0' == CMD_SELECT && !is_query(rule->ev_class)
						? readers_of(rule->ev_class)
						: NIL;

	if (readers != NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("cannot replace view %s while continuous query %s reads it",
							   qualified_name(rule->ev_class),
							   qualified_name(((QueryDefinition *) linitial(readers))->query)),
						errhint("Drop the query first.")));
}

static void
check_new_column(Oid relid)
{
	ListCell *cell;

	foreach(cell, readers_of(relid))
		if (list_member_oid(((QueryDefinition *) lfirst(cell))->frozen, relid))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("cannot add a column to %s while continuous query %s reads its whole rows",
						qualified_name(relid),
						qualified_name(((QueryDefinition *) lfirst(cell))->query)),
				 errhint("Drop the query first, or have it name the columns.")));
}

/* Unlike a partition, a child has no part in its parent's capture. */
static void
check_new_child(Oid parent)
{
	List *readers = get_rel_relkind(parent) == RELKIND_RELATION ? readers_of(parent) : NIL;

	if (readers != NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("cannot inherit from %s while continuous query %s reads it",
							   qualified_name(parent),
							   qualified_name(((QueryDefinition *) linitial(readers))->query)),
						errhint("Use a partitioned table, or drop the query first.")));
}

/* A query would miss the changes made meanwhile. */
static void
check_altered_trigger(const FormData_pg_trigger *trigger)
{
	if (trigger->tgisinternal && trigger->tgenabled != TRIGGER_FIRES_ALWAYS &&
		trigger_is_for(NameStr(trigger->tgname), CAPTURE_TRIGGER))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("cannot switch the triggers by which a continuous query follows %s",
						qualified_name(trigger->tgrelid)),
				 errhint("Use TRIGGER USER in place of TRIGGER ALL, or drop the query first.")));
}

static Oid
first_running(List *definitions)
{
	ListCell *cell;

	foreach(cell, definitions)
		if (query_is_running(lfirst(cell)))
			return ((QueryDefinition *) lfirst(cell))->query;
	return InvalidOid;
}

/* The queries that name an object, themselves or in a view, but for those yet to be restored. */
static List *
queries_using(Oid catalog, Oid object)
{
	List *queries = NIL;
	ListCell *cell;

	foreach(cell, dependents_of(catalog, object, RewriteRelationId))
	{
		Oid user =
			((Form_pg_rewrite) new_catalog_row(RewriteRelationId, lfirst_oid(cell)))->ev_class;
		QueryDefinition *started = is_query(user) ? definition_find(user) : NULL;

		queries = list_concat(queries, started != NULL ? list_make1(started) : readers_of(user));
	}
	return queries;
}

/* Also by way of operators, aggregates and the bodies of SQL functions. */
static List *
queries_calling(Oid function)
{
	List *functions = list_make1_oid(function);
	List *queries = NIL;
	ListCell *cell;

	for (int i = 0; i < list_length(functions); i++)
	{
		Oid called = list_nth_oid(functions, i);

		queries = list_concat(queries, queries_using(ProcedureRelationId, called));
		foreach(cell, dependents_of(ProcedureRelationId, called, OperatorRelationId))
			queries = list_concat(queries, queries_using(OperatorRelationId, lfirst_oid(cell)));
		functions = list_concat_unique_oid(
			functions, dependents_of(ProcedureRelationId, called, ProcedureRelationId));
	}
	return queries;
}

/* A row must leave a window with the values that it entered with. */
static void
check_replaced_function(Oid function)
{
	Oid query = first_running(queries_calling(function));

	if (OidIsValid(query))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("cannot replace function %s while continuous query %s runs",
						get_func_name(function), qualified_name(query)),
				 errhint("Drop the query first. If the function will give the same results for "
						 "the rows in its windows, pausing it is enough.")));
}

/* A row that passed a cast must pass it again as it leaves, and in a replay. */
void
guards_check_tightened_domain(Oid domain)
{
	List *types = list_make1_oid(domain);

	for (int i = 0; i < list_length(types); i++)
	{
		List *queries = queries_using(TypeRelationId, list_nth_oid(types, i));

		if (queries != NIL)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg(
					 "cannot add a constraint to domain %s while continuous query %s casts to it",
					 format_type_be(domain),
					 qualified_name(((QueryDefinition *) linitial(queries))->query)),
				 errhint("Drop the query first.")));
		types = list_concat_unique_oid(
			types, dependents_of(TypeRelationId, list_nth_oid(types, i), TypeRelationId));
	}
}

/* The worker clears the log of whatever is gone. */
static void
note_dropped_relation(Oid relid)
{
	if (is_query(relid))
		definition_delete(relid);
	catalog_change_note(relid);
}

static void
watch_object(ObjectAccessType access, Oid catalog, Oid oid, int column, void *arg)
{
	if (next_hook != NULL)
		next_hook(access, catalog, oid, column, arg);
	if (access == OAT_POST_CREATE && catalog == RelationRelationId && column == 0)
		check_new_relation(oid);
	else if (access == OAT_POST_CREATE && catalog == RelationRelationId)
		check_new_column(oid);
	else if (access == OAT_POST_ALTER && catalog == TriggerRelationId)
		check_altered_trigger(new_catalog_row(catalog, oid));
	else if (access == OAT_POST_ALTER && catalog == InheritsRelationId)
		check_new_child(((ObjectAccessPostAlter *) arg)->auxiliary_id);
	else if (access == OAT_POST_CREATE && catalog == ProcedureRelationId)
		check_replaced_function(oid);
	else if (access == OAT_POST_CREATE && catalog == RewriteRelationId)
		check_new_rule(new_catalog_row(catalog, oid));
	else if (access == OAT_POST_CREATE && catalog == TriggerRelationId)
		check_new_trigger(new_catalog_row(catalog, oid));
	else if (access == OAT_DROP && catalog == RelationRelationId && column > 0 && is_stream(oid))
		check_dropped_column(oid, column);
	else if (access == OAT_DROP && catalog == RelationRelationId && stream_relkind(oid))
		note_dropped_relation(oid);
	else if (access == OAT_DROP && catalog == ExtensionRelationId &&
			 oid == get_extension_oid(EXTENSION_NAME, true))
		catalog_change_note(InvalidOid);
}

void
guards_install(void)
{
	next_hook = object_access_hook;
	object_access_hook = watch_object;
}
