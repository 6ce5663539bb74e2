#include "postgres.h"

#include "utils/snapmgr.h"

#include "catalog/internal.h"
#include "catalog/progress.h"
#include "catalog/stream_options.h"
#include "engine/timeline.h"
#include "log/history.h"
#include "worker/transaction.h"
#include "worker/trim.h"

/* Queries get their turn after this much. */
#define TRIM_BUDGET ((int64) 32 * 1024 * 1024)

typedef struct Trimmer
{
	Trim result;
	MemoryContext caller;
} Trimmer;

static void
note_due(Trim *trim, int64 ticket)
{
	trim->next_due = Min(trim->next_due, ticket);
}

static void
remove_relation(Log *log, Oid relation, Trim *trim)
{
	static const LogKind kinds[] = {LOG_PART,	LOG_COMMIT,		LOG_TRUNCATION,
									LOG_OUTPUT, LOG_CHECKPOINT, LOG_BASE};

	for (int i = 0; i < lengthof(kinds); i++)
		trim->budget -= log_delete(log, relation, kinds[i], 0, PG_INT64_MAX, trim->budget);
}

/* A query needs every commit after its checkpoint. */
static int64
unneeded_through(Log *log, Oid stream, int64 expired, Trimmer *trimmer)
{
	int64 through = expired;
	ListCell *cell;

	foreach(cell, definition_list())
	{
		QueryDefinition *definition = lfirst(cell);
		LogEntry checkpoint;

		if (definition->input != stream)
			continue;
		log_last(log, definition->query, LOG_CHECKPOINT, &checkpoint);
		through = Min(through, checkpoint.key);
		if (log_first_key(log, stream, LOG_COMMIT, checkpoint.key + 1) <= expired)
		{
			MemoryContext previous = MemoryContextSwitchTo(trimmer->caller);

			trimmer->result.in_the_way = lappend_oid(trimmer->result.in_the_way, definition->query);
			MemoryContextSwitchTo(previous);
		}
	}
	return through;
}

static void
trim_stream(Log *log, Oid stream, Trimmer *trimmer)
{
	Trim *trim = &trimmer->result;
	int64 retention = stream_retention(stream);
	int64 truncated = Min(history_start(log, stream).position, trim->frontier);
	int64 expired = Max(trim->frontier - retention, truncated);
	LogEntry base;

	log_last(log, stream, LOG_BASE, &base);

	int64 first = log_first_key(log, stream, LOG_COMMIT, base.key + 1);

	if (first <= expired && history_claim(stream))
		history_trim(log, stream, unneeded_through(log, stream, expired, trimmer), &trim->budget);
	/* After trimming anything, or failing to, it looks again soon. */
	if (first != TIME_NEVER)
		note_due(trim, first <= expired ? first : first + retention);
}

static void
trim_output(Log *log, const QueryDefinition *definition, Trim *trim)
{
	Progress progress = progress_get(definition);
	int64 retention = definition_has_messages(definition) ? definition->retention : 0;
	int64 delivered = progress.last_seq;

	if (OidIsValid(definition->into_table))
		delivered = Min(delivered, progress.table_seq);
	if (definition_notifies(definition))
		delivered = Min(delivered, progress.channel_seq);

	LogScan scan = log_scan(log, definition->query, LOG_OUTPUT, 0, PG_INT64_MAX);
	const LogEntry *entry;

	while (trim->budget > 0 && (entry = log_next(&scan)) != NULL)
	{
		if (entry->key > delivered || entry->written_at + retention > trim->frontier)
		{
			note_due(trim, entry->written_at + retention);
			break;
		}
		trim->budget -= entry->byte_count + LOG_ENTRY_BYTES;
		log_delete_current(&scan);
	}
	log_scan_end(&scan);
}

static void
trim_body(void *arg)
{
	Trimmer *trimmer = arg;

	set_for_transaction("synchronous_commit", "off");
	progress_drop_orphans();
	for (int unlogged = 0; unlogged <= 1; unlogged++)
	{
		Log log = log_open(unlogged, RowExclusiveLock, GetActiveSnapshot());
		ListCell *cell;

		foreach(cell, log_relations(&log))
		{
			Oid relation = lfirst_oid(cell);
			QueryDefinition *definition;

			if (is_stream(relation))
				trim_stream(&log, relation, trimmer);
			else if ((definition = definition_find(relation)) != NULL)
				trim_output(&log, definition, &trimmer->result);
			else
				remove_relation(&log, relation, &trimmer->result);
		}
		log_close(&log);
	}
}

/* It writes nothing, and takes no transaction ID, unless there is something to delete. */
Trim
trim_log(int64 frontier)
{
	Trimmer trimmer = {{frontier, TRIM_BUDGET, TIME_NEVER}, CurrentMemoryContext};

	run_transaction(trim_body, &trimmer);
	return trimmer.result;
}
