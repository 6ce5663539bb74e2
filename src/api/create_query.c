/* stream.create_query() */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/createas.h"
#include "commands/matview.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"
#include "utils/varlena.h"

#include "api/api.h"
#include "catalog/internal.h"
#include "catalog/query_settings.h"
#include "compat.h"
#include "cql/analyze.h"
#include "log/sequencer.h"
#include "log/writer.h"
#include "worker/checkpoint.h"

typedef enum Argument
{
	ARG_NAME,
	ARG_QUERY,
	ARG_INTO_TABLE,
	ARG_NOTIFY,
	ARG_NOTIFY_ROWS,
	ARG_REPLAY,
	ARG_ON_ERROR,
	ARG_RETENTION,
	ARG_REPLACE,
	ARG_FORCE
} Argument;

static void
check_arguments(FunctionCallInfo fcinfo)
{
	static const char *const required[] = {"name",		  "query",	NULL,		NULL,
										   "notify_rows", "replay", "on_error", "retention",
										   "replace",	  "force"};

	for (int i = 0; i < lengthof(required); i++)
		if (required[i] != NULL && PG_ARGISNULL(i))
			ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
							errmsg("%s must not be null", required[i])));

	const char *on_error = text_to_cstring(PG_GETARG_TEXT_PP(ARG_ON_ERROR));

	if (pg_strcasecmp(on_error, "skip") == 0)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("on_error => 'skip' is not supported yet"),
						errhint("Guard the expression with CASE or NULLIF.")));
	if (pg_strcasecmp(on_error, "pause") != 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("unknown on_error value \"%s\"", on_error), errhint("Use 'pause'.")));
}

static RangeVar *
relation_name(text *name)
{
	return makeRangeVarFromNameList(textToQualifiedNameList(name));
}

static void
check_name(RangeVar *name, bool replace)
{
	Oid schema = RangeVarGetCreationNamespace(name);

	if (isAnyTempNamespace(schema))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a continuous query cannot be temporary"),
						errhint("Create it in an ordinary schema.")));
	if (replace && is_query(get_relname_relid(name->relname, schema)))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("replacing a continuous query is not supported yet"),
						errhint("Call stream.drop_query() and create it again.")));
}

static void
set_channel(QueryDefinition *definition, const char *channel)
{
	if (channel[0] == '\0' || strlen(channel) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the channel's name must be 1 to %d bytes long", NAMEDATALEN - 1)));
	namestrcpy(&definition->channel, channel);
}

/* As a materialized view, it follows renames, blocks drops, takes grants and refuses writes. */
static Relation
create_result_relation(RangeVar *name, const Cql *cql)
{
	CreateTableAsStmt *statement = makeNode(CreateTableAsStmt);

	statement->query = (Node *) cql->query;
	statement->objtype = OBJECT_MATVIEW;
	statement->into = makeNode(IntoClause);
	statement->into->rel = name;
	statement->into->accessMethod = ACCESS_METHOD_NAME;
	statement->into->viewQuery = (Node *) cql->query;
	statement->into->skipData = true;

	ObjectAddress created = ExecCreateTableAs(cql->pstate, statement, NULL, NULL, NULL);
	Relation relation = table_open(created.objectId, AccessExclusiveLock);

	SetMatViewPopulatedState(relation, true);
	return relation;
}

/* Settles where the query starts, and returns the time from which its input is whole, or NULL. */
static char *
start_from_history(QueryDefinition *definition, const QueryPlan *plan, bool replay)
{
	sequencer_prepare();
	history_hold(plan->stream);

	int64 now = sequencer_floor();
	History history = history_summarize(plan->stream);
	bool by_arrival = plan->options.time_column == InvalidAttrNumber;
	int64 trimmed_through = by_arrival ? history.start.position : history.start.clock;

	definition->emits_after = replay ? history.start.position : Max(now, history.start.position);
	checkpoint_write_empty(definition->query, log_is_unlogged(plan->stream), history.start);
	if (!history.start.trimmed)
		return NULL;

	char *since = time_to_text(definition->time_type, trimmed_through);

	if (plan_reaches_beyond(plan, (by_arrival ? now : history.clock) - trimmed_through,
							history.rows))
		ereport(WARNING,
				(errmsg("the history of stream \"%s\" has been trimmed inside the query's window",
						get_rel_name(plan->stream)),
				 errdetail("The query sees only the rows after %s.", since),
				 errhint("A longer retention on the stream keeps more for new queries.")));
	return since;
}

SQL_FUNCTION(stream_create_query)
{
	PreventCommandIfReadOnly("stream.create_query()");
	check_arguments(fcinfo);

	RangeVar *name = relation_name(PG_GETARG_TEXT_PP(ARG_NAME));
	const char *source = text_to_cstring(PG_GETARG_TEXT_PP(ARG_QUERY));
	QueryDefinition definition = {
		.attempt = 1,
		.retention = checked_duration("retention", PG_GETARG_INTERVAL_P(ARG_RETENTION)),
		.notify_rows = PG_GETARG_BOOL(ARG_NOTIFY_ROWS),
		.settings = query_settings_capture()};

	check_name(name, PG_GETARG_BOOL(ARG_REPLACE));
	if (!PG_ARGISNULL(ARG_NOTIFY))
		set_channel(&definition, text_to_cstring(PG_GETARG_TEXT_PP(ARG_NOTIFY)));

	Cql *cql = cql_begin(source);
	QueryPlan *plan = plan_query(cql->query, cql->pstate, cql->relations);

	cql_end(cql);
	plan_check_privileges(plan->stream, plan->columns, GetUserId());
	if (plan->keeps_input)
		ereport(NOTICE, (errmsg("this query keeps its input rows for ever"),
						 errhint("Give the stream a window, or use RStream with [Now].")));

	Relation relation = create_result_relation(name, cql);

	definition.query = RelationGetRelid(relation);
	definition.input = plan->stream;
	definition.time_type = plan->options.time_type;
	definition.yields_stream = plan->root->is_stream;
	definition.has_key = plan->root->has_key;
	definition.key = plan->root->key;
	if (!PG_ARGISNULL(ARG_INTO_TABLE))
		prepare_into_table(relation, &definition, relation_name(PG_GETARG_TEXT_PP(ARG_INTO_TABLE)));

	char *complete_since = start_from_history(&definition, plan, PG_GETARG_BOOL(ARG_REPLAY));

	definition_insert(&definition, complete_since, source);
	table_close(relation, NoLock);
	writer_note_catalog_change(InvalidOid);
	PG_RETURN_OID(definition.query);
}
