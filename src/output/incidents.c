#include "postgres.h"

#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "output/incidents.h"
#include "output/message.h"

/* A larger row is listed without its values. */
#define MAX_ROW_BYTES 65536

typedef struct Note
{
	int64 instant;
	HeapTuple row; /* or NULL */
	char *error;   /* or NULL */
	int sqlstate;
	int64 time; /* a late row's own */
} Note;

/* A flood costs a copy of each row: only the last few are turned into JSON. */
typedef struct Pending
{
	int64 count;
	Note notes[MAX_LISTED_INCIDENTS]; /* a ring */
} Pending;

static const LogKind kinds[] = {LOG_LATE_ROW, LOG_ERROR};

static LogEntry
last_entry(Oid query, LogKind kind)
{
	Log log = log_open(false, AccessShareLock, SnapshotSelf);
	LogEntry last;

	log_last(&log, query, kind, &last);
	log_close(&log);
	return last;
}

int64
incidents_count(Oid query, LogKind kind)
{
	return last_entry(query, kind).key;
}

IncidentWriter
incidents_open(Oid query)
{
	int64 late = last_entry(query, LOG_LATE_ROW).written_at;
	int64 failed = last_entry(query, LOG_ERROR).written_at;

	return (IncidentWriter){query, Max(late, failed)};
}

static HeapTuple
copy_row(const Batch *batch, int row, TupleDesc named)
{
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	for (int i = 0; i < named->natts; i++)
	{
		values[i] = batch->columns[i].values[row];
		nulls[i] = batch->columns[i].nulls[row];
	}
	if (heap_compute_data_size(named, values, nulls) > MAX_ROW_BYTES)
		return NULL;
	return heap_form_tuple(BlessTupleDesc(named), values, nulls);
}

void
incidents_add(IncidentWriter *writer, const Incident *incident, TupleDesc named)
{
	const ErrorData *error = incident->error;
	Pending **pending = &writer->pending[error != NULL];

	if (writer->muted)
		return;

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (*pending == NULL)
		*pending = palloc0(sizeof(Pending));

	Note *note = &(*pending)->notes[(*pending)->count++ % MAX_LISTED_INCIDENTS];

	if (note->row != NULL)
		pfree(note->row);
	if (note->error != NULL)
		pfree(note->error);
	*note = (Note){
		incident->batch->instants[incident->row], copy_row(incident->batch, incident->row, named),
		error ? pnstrdup(error->message,
						 pg_mbcliplen(error->message, (int) strlen(error->message), BLCKSZ))
			  : NULL,
		error ? error->sqlerrcode : 0, error ? 0 : incident->batch->ranks[incident->row]};
	MemoryContextSwitchTo(caller);
}

static text *
note_as_json(const Note *note)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"sqlstate\": \"%s\", \"error\": ", unpack_sql_state(note->sqlstate));
	escape_json(&json, note->error ? note->error : "");
	if (note->row != NULL)
		appendStringInfo(&json, ROW_LABEL "%s",
						 TextDatumGetCString(
							 DirectFunctionCall1(row_to_json, PointerGetDatum(note->row->t_data))));
	appendStringInfoChar(&json, '}');
	return cstring_to_text(json.data);
}

static void
write_pending(const IncidentWriter *writer, const Pending *pending, LogKind kind)
{
	int64 before = incidents_count(writer->query, kind);
	Log log = log_open(false, RowExclusiveLock, SnapshotSelf);

	log_delete(&log, writer->query, kind, 0, before + pending->count - MAX_LISTED_INCIDENTS,
			   PG_INT64_MAX);
	for (int64 i = Max(pending->count - MAX_LISTED_INCIDENTS, 0); i < pending->count; i++)
	{
		const Note *note = &pending->notes[i % MAX_LISTED_INCIDENTS];
		text *json = note_as_json(note);

		log_append(&log,
				   &(LogEntry){writer->query, (char) kind, .key = before + i + 1,
							   .written_at = writer->written_through, .byte_count = VARSIZE(json),
							   .clock = note->instant, .lead = note->time},
				   json);
	}
	log_close(&log);
}

/* They are all that the commits up to this ticket give. It may call the owner's casts to json. */
void
incidents_write(IncidentWriter *writer, int64 ticket)
{
	for (int i = 0; i < lengthof(kinds); i++)
	{
		if (writer->pending[i] == NULL)
			continue;
		writer->written_through = Max(writer->written_through, ticket);
		write_pending(writer, writer->pending[i], kinds[i]);
		writer->pending[i] = NULL;
	}
}
