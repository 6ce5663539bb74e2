#include "postgres.h"

#include "utils/snapmgr.h"

#include "catalog/fault.h"
#include "catalog/internal.h"
#include "catalog/progress.h"
#include "catalog/stream_options.h"
#include "engine/timeline.h"
#include "log/history.h"
#include "worker/checkpoint.h"
#include "worker/transaction.h"
#include "worker/trim.h"

/* Queries get their turn after this much. */
#define TRIM_BUDGET ((int64) 32 * 1024 * 1024)

#define MAX_ENTRIES_PER_LOOK 100000

typedef struct Trimmer
{
	Trim result;
	MemoryContext caller;
	List *definitions;
} Trimmer;

static void
note_due(Trim *trim, int64 ticket)
{
	trim->next_due = Min(trim->next_due, ticket);
}

static void
remove_relation(Log *log, Oid relation, Trim *trim)
{
	static const LogKind kinds[] = {LOG_PART,		LOG_COMMIT, LOG_TRUNCATION,
									LOG_OUTPUT,		LOG_CLOCK,	LOG_SNAPSHOT,
									LOG_CHECKPOINT, LOG_START,	LOG_BASE};

	for (int i = 0; i < lengthof(kinds); i++)
		trim->budget -= log_delete(log, relation, kinds[i], 0, PG_INT64_MAX, trim->budget);
}

static void
ask_for_checkpoint(Trimmer *trimmer, Oid query)
{
	MemoryContext previous = MemoryContextSwitchTo(trimmer->caller);

	trimmer->result.in_the_way = lappend_oid(trimmer->result.in_the_way, query);
	MemoryContextSwitchTo(previous);
}

/* Lowers a key of an input's entries to the last that all its readers' checkpoints have passed. */
static int64
unneeded_through(Log *log, Oid log_id, LogKind kind, int64 expired, Trimmer *trimmer)
{
	int64 through = expired;
	ListCell *cell;
	ListCell *input;

	foreach(cell, trimmer->definitions)
		foreach(input, ((QueryDefinition *) lfirst(cell))->log_ids)
		{
			QueryDefinition *definition = lfirst(cell);

			if (lfirst_oid(input) != log_id)
				continue;

			InputState start =
				checkpoint_read_start(definition, foreach_current_index(input), NULL);
			int64 passed = kind == LOG_OUTPUT ? start.seq : start.position;

			through = Min(through, passed);
			if (log_first_key(log, log_id, kind, passed + 1) <= expired)
				ask_for_checkpoint(trimmer, definition->query);
		}
	return through;
}

/* Queries that were being created are visible once this succeeds. */
static bool
claim(Oid log_id, Trimmer *trimmer)
{
	if (!history_claim(log_id))
		return false;
	trimmer->definitions = definition_list();
	return true;
}

static void
trim_commits(Log *log, Oid stream, int64 retention, Trimmer *trimmer)
{
	Trim *trim = &trimmer->result;
	int64 truncated = Min(history_start(log, stream).position, trim->frontier);
	int64 expired = Max(trim->frontier - retention, truncated);
	LogEntry base;

	log_last(log, stream, LOG_BASE, &base);

	int64 first = log_first_key(log, stream, LOG_COMMIT, base.key + 1);

	if (first <= expired && claim(stream, trimmer))
		history_trim(log, stream, unneeded_through(log, stream, LOG_COMMIT, expired, trimmer),
					 &trim->budget);
	/* After trimming anything, or failing to, it looks again soon. */
	if (first != TIME_NEVER)
		note_due(trim, first <= expired ? first : first + retention);
}

/* The last seq that is past its retention and has been delivered. */
static int64
expired_output(Log *log, const QueryDefinition *definition, Trim *trim)
{
	Progress progress = progress_get(definition);
	int64 retention = definition_has_messages(definition) ? definition->retention : 0;
	int64 delivered = progress.last_seq;
	int64 expired = 0;

	if (OidIsValid(definition->into_table))
		delivered = Min(delivered, progress.table_seq);
	if (definition_notifies(definition))
		delivered = Min(delivered, progress.channel_seq);

	LogScan scan = log_scan(log, definition->query, LOG_OUTPUT, 0, PG_INT64_MAX);
	const LogEntry *entry;

	for (int count = 0; count < MAX_ENTRIES_PER_LOOK && (entry = log_next(&scan)) != NULL; count++)
	{
		note_due(trim, entry->written_at + retention);
		if (entry->key > delivered || entry->written_at + retention > trim->frontier)
			break;
		expired = entry->key;
	}
	log_scan_end(&scan);
	return expired;
}

static void
trim_entries(Log *log, Oid query, LogKind kind, int64 expired, Trimmer *trimmer)
{
	Trim *trim = &trimmer->result;

	if (log_first_key(log, query, kind, 0) > expired)
		return;
	note_due(trim, 0);
	if (claim(query, trimmer))
		trim->budget -=
			log_delete(log, query, kind, 0, unneeded_through(log, query, kind, expired, trimmer),
					   trim->budget);
}

static QueryDefinition *
owner_of(Oid log_id, List *definitions)
{
	ListCell *cell;

	foreach(cell, definitions)
	{
		QueryDefinition *definition = lfirst(cell);

		if (definition->query == log_id || (list_member_oid(definition->log_ids, log_id) &&
											!list_member_oid(definition->inputs, log_id)))
			return definition;
	}
	return NULL;
}

static void
trim_relation(Log *log, Oid log_id, Trimmer *trimmer)
{
	Trim *trim = &trimmer->result;
	QueryDefinition *definition = is_stream(log_id) ? NULL : owner_of(log_id, trimmer->definitions);

	if (is_stream(log_id))
		trim_commits(log, log_id, stream_retention(log_id), trimmer);
	else if (definition == NULL)
		remove_relation(log, log_id, trim);
	else if (definition->query == log_id)
	{
		trim_entries(log, log_id, LOG_OUTPUT, expired_output(log, definition, trim), trimmer);
		trim_entries(log, log_id, LOG_CLOCK, trim->frontier, trimmer);
	}
	else
	{
		/* A table's changes and snapshot serve one query. */
		trim_commits(log, log_id, 0, trimmer);
		if (checkpoint_exists(definition))
			trim->budget -= log_delete(log, log_id, LOG_SNAPSHOT, 0, PG_INT64_MAX, trim->budget);
	}
}

static void
trim_body(void *arg)
{
	Trimmer *trimmer = arg;

	set_for_transaction("synchronous_commit", "off");
	trimmer->definitions = definition_list();
	progress_drop_orphans();
	for (int unlogged = 0; unlogged <= 1; unlogged++)
	{
		Log log = log_open(unlogged, RowExclusiveLock, GetActiveSnapshot());
		ListCell *cell;

		foreach(cell, log_relations(&log))
			trim_relation(&log, lfirst_oid(cell), trimmer);
		log_close(&log);
	}
	fault_point(FAULT_TRIM_FINISHED);
}

/* It writes nothing, and takes no transaction ID, unless there is something to delete. */
Trim
trim_log(int64 frontier)
{
	Trimmer trimmer = {{frontier, TRIM_BUDGET, TIME_NEVER}, CurrentMemoryContext};

	run_transaction(trim_body, &trimmer);
	return trimmer.result;
}
