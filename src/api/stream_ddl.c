#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "api/api.h"
#include "api/stream_ddl.h"
#include "catalog/change.h"
#include "catalog/definition.h"
#include "catalog/internal.h"
#include "catalog/stream_options.h"
#include "compat.h"
#include "engine/timeline.h"
#include "log/access_method.h"
#include "log/event_time.h"
#include "log/history.h"
#include "log/prepared.h"
#include "log/writer.h"

static bool
names_stream_method(const char *access_method)
{
	return strcmp(access_method ? access_method : default_table_access_method,
				  ACCESS_METHOD_NAME) == 0;
}

Oid
created_relation(RangeVar *name)
{
	return get_relname_relid(name->relname, RangeVarGetCreationNamespace(name));
}

/* Since version 17 a partitioned table can name the method of its partitions. */
static const char *
method_to_create(const CreateStmt *create)
{
	if (create->accessMethod != NULL || create->partbound == NULL)
		return create->accessMethod;

	Oid parent = RangeVarGetRelid(linitial(create->inhRelations), NoLock, true);

	return get_am_name(relation_method(parent));
}

static void
begin_create(StreamDdl *ddl, CreateStmt *original)
{
	if (!names_stream_method(method_to_create(original)) || original->partspec != NULL)
		return;

	CreateStmt *create = copyObject(original);
	AlterTableCmd *command = makeNode(AlterTableCmd);

	command->subtype = AT_SetRelOptions;
	command->def = (Node *) create->options;
	create->options = NIL;
	ddl->statement = (Node *) create;
	if (!OidIsValid(created_relation(create->relation)))
		ddl->created = copyObject(create->relation);
	ddl->commands = list_make1(command);
}

static void
check_create_as(const CreateTableAsStmt *create)
{
	if (!names_stream_method(create->into->accessMethod))
		return;
	/* A dump creates it with no data: see restore.c. */
	if (create->objtype == OBJECT_MATVIEW && !create->into->skipData)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("continuous query \"%s\" cannot be made by CREATE MATERIALIZED VIEW",
							   create->into->rel->relname),
						errhint("Call stream.create_query().")));
	if (create->into->options != NIL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("CREATE TABLE AS cannot take stream options"),
						errhint("Create the stream, and fill it with INSERT ... SELECT.")));
}

static void
check_type_change(Oid relid, const char *column)
{
	Relation stream = table_open(relid, NoLock);
	AttrNumber time_column = stream_options_of(stream).time_column;

	if (time_column != InvalidAttrNumber && time_column == get_attnum(relid, column))
		refuse_on_stream(relid, "changing the type of the time column", "Create a new stream.");
	table_close(stream, NoLock);
}

static void
begin_alter(StreamDdl *ddl, AlterTableStmt *original)
{
	if (!is_stream(RangeVarGetRelid(original->relation, NoLock, true)))
		return;

	AlterTableStmt *alter = copyObject(original);
	ListCell *cell;

	ddl->relation = AlterTableLookupRelation(alter, AccessExclusiveLock);
	if (!is_stream(ddl->relation))
		return;
	foreach(cell, alter->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_AlterColumnType)
			check_type_change(ddl->relation, command->name);
		if (command->subtype == AT_SetRelOptions || command->subtype == AT_ResetRelOptions)
		{
			ddl->commands = lappend(ddl->commands, command);
			alter->cmds = foreach_delete_current(alter->cmds, cell);
		}
	}
	ddl->statement = alter->cmds != NIL ? (Node *) alter : NULL;
}

static void
check_rule(const RuleStmt *rule)
{
	Oid relid = RangeVarGetRelid(rule->relation, NoLock, true);

	if (rule->event == CMD_SELECT && stream_relkind(relid))
		refuse_on_stream(relid, "an ON SELECT rule", "Create a view.");
}

static void
check_domain(const AlterDomainStmt *alter)
{
	bool adds_constraint = alter->subtype == 'C' || alter->subtype == 'O';

	if (adds_constraint)
		guards_check_tightened_domain(
			typenameTypeId(NULL, makeTypeNameFromNameList(alter->typeName)));
}

static void
check_schema_rename(const RenameStmt *rename)
{
	if (strcmp(rename->subname, SCHEMA_NAME) == 0 &&
		OidIsValid(get_extension_oid(EXTENSION_NAME, true)))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("the schema of extension " EXTENSION_NAME " cannot be renamed")));
}

StreamDdl
stream_ddl_begin(Node *statement)
{
	StreamDdl ddl = {.statement = statement};

	if (IsA(statement, CreateStmt))
		begin_create(&ddl, (CreateStmt *) statement);
	else if (IsA(statement, CreateTableAsStmt))
		check_create_as((CreateTableAsStmt *) statement);
	else if (IsA(statement, AlterTableStmt))
		begin_alter(&ddl, (AlterTableStmt *) statement);
	else if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_COLUMN)
		ddl.rename = (RenameStmt *) statement;
	else if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_SCHEMA)
		check_schema_rename((RenameStmt *) statement);
	else if (IsA(statement, AlterDomainStmt))
		check_domain((AlterDomainStmt *) statement);
	else if (IsA(statement, RuleStmt))
		check_rule((RuleStmt *) statement);
	return ddl;
}

static bool
is_in_use(Oid stream)
{
	if (prepared_await_sequencing(stream))
		return true;

	History history = history_summarize(stream);

	return definitions_reading(stream) != NIL || history.rows > 0 ||
		   history.clock != TIME_BEGINNING || writer_has_written(stream);
}

/* The log and the queries' windows are in terms of the time column and its unit. */
static void
change_options(Oid relid, List *commands)
{
	Relation stream = table_open(relid, AccessExclusiveLock);
	StreamOptions before = stream_options_of(stream);
	ListCell *cell;

	foreach(cell, commands)
	{
		AlterTableCmd *command = lfirst(cell);

		stream_options_change(stream, (List *) command->def,
							  command->subtype == AT_ResetRelOptions);
	}

	StreamOptions after = stream_options_of(stream);

	if ((after.time_column != before.time_column || after.time_unit != before.time_unit) &&
		!IsBinaryUpgrade && is_in_use(relid))
		refuse_on_stream(relid, "changing time_column or time_unit",
						 "Drop its queries and TRUNCATE it first.");
	if (!IsBinaryUpgrade)
		event_time_reconfigure(stream, &before);
	table_close(stream, NoLock);
	catalog_change_note(InvalidOid);
}

static void
follow_column_rename(const RenameStmt *rename)
{
	Oid relid = RangeVarGetRelid(rename->relation, NoLock, true);
	ListCell *cell;

	if (!OidIsValid(relid))
		return;
	CommandCounterIncrement();
	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
		if (is_stream(lfirst_oid(cell)))
			stream_options_rename_column(lfirst_oid(cell), rename->subname, rename->newname);
}

void
stream_ddl_finish(const StreamDdl *ddl)
{
	Oid relid = ddl->created != NULL ? created_relation(ddl->created) : ddl->relation;

	if (ddl->rename != NULL)
		follow_column_rename(ddl->rename);
	if (ddl->commands != NIL && is_stream(relid))
		change_options(relid, ddl->commands);
}
