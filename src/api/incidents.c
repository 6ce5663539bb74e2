/* The functions behind the views stream.errors and stream.late_rows. */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"

#include "catalog/internal.h"
#include "catalog/stream_options.h"
#include "compat.h"
#include "output/incidents.h"
#include "output/message.h"

static bool
may_read_inputs(const QueryDefinition *definition)
{
	ListCell *cell;

	foreach(cell, definition->inputs)
		if (!may_read(lfirst_oid(cell)))
			return false;
	return true;
}

/* The rows and the messages have values from the inputs, which the result need not show. */
static Datum
list_incidents(FunctionCallInfo fcinfo, LogKind kind)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	QueryDefinition *definition =
		may_read(PG_GETARG_OID(0)) ? definition_find(PG_GETARG_OID(0)) : NULL;

	InitMaterializedSRF(fcinfo, 0);

	bool hidden = definition == NULL || !may_read_inputs(definition);

	/* That a row was late says nothing about the query, and something about the stream. */
	if (definition == NULL || (hidden && kind == LOG_LATE_ROW))
		return (Datum) 0;

	Log log = log_open(false, AccessShareLock, GetActiveSnapshot());
	LogScan scan = log_scan(&log, definition->query, kind, 0, PG_INT64_MAX);
	const LogEntry *entry;

	while ((entry = log_next(&scan)) != NULL)
	{
		bool timeless = entry->clock == TIME_BEGINNING;
		Datum values[] = {
			Int64GetDatum(entry->key),
			timeless ? 0 : CStringGetTextDatum(time_to_text(definition->time_type, entry->clock)),
			hidden ? 0 : message_as_jsonb(text_to_cstring(log_data(&scan))),
			kind == LOG_LATE_ROW
				? CStringGetTextDatum(time_to_text(definition->time_type, entry->lead))
				: 0};

		tuplestore_putvalues(result->setResult, result->setDesc, values,
							 (bool[]){false, timeless, hidden, false});
	}
	log_scan_end(&scan);
	log_close(&log);
	return (Datum) 0;
}

SQL_FUNCTION(stream_query_errors)
{
	return list_incidents(fcinfo, LOG_ERROR);
}

SQL_FUNCTION(stream_query_late_rows)
{
	return list_incidents(fcinfo, LOG_LATE_ROW);
}
