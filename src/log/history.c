#include "postgres.h"

#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/snapmgr.h"

#include "catalog/fault.h"
#include "catalog/internal.h"
#include "engine/timeline.h"
#include "log/history.h"

HistoryStart
history_start(Log *log, Oid stream)
{
	LogEntry base;
	LogEntry truncation;

	log_last(log, stream, LOG_TRUNCATION, &truncation);
	if (log_last(log, stream, LOG_BASE, &base) && base.key >= truncation.key)
		return (HistoryStart){base.key, base.row_count > 0, base.clock};
	return (HistoryStart){Max(truncation.key - 1, 0), false, TIME_BEGINNING};
}

/* As committed now, whatever the transaction's snapshot. */
History
history_summarize(Oid stream)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Log log = log_open(is_unlogged(stream), AccessShareLock, snapshot);
	History history = {.start = history_start(&log, stream)};
	LogScan scan = log_scan(&log, stream, LOG_COMMIT, history.start.position + 1, PG_INT64_MAX);
	const LogEntry *entry;

	history.clock = history.start.clock;
	while ((entry = log_next(&scan)) != NULL)
	{
		history.clock = Max(history.clock, entry->clock);
		history.rows += entry->row_count;
		history.bytes += entry->byte_count + LOG_ENTRY_BYTES;
	}
	log_scan_end(&scan);
	log_close(&log);
	UnregisterSnapshot(snapshot);
	return history;
}

/* This lock is not on the stream itself, so that users' locks do not stop trimming. */
static bool
lock_history(Oid stream, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, AccessMethodRelationId, stream, 0);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

/* Keeps the history whole until the transaction ends, for a query that is not yet visible. */
void
history_hold(Oid stream)
{
	lock_history(stream, ShareLock, true);
}

/* Must succeed before the trimmer looks at who needs the history. */
bool
history_claim(Oid stream)
{
	return lock_history(stream, ExclusiveLock, false);
}

/* Deletes the commits up to a ticket, or as many as the budget of bytes allows. */
void
history_trim(Log *log, Oid stream, int64 through, int64 *budget)
{
	LogEntry base;

	if (!log_last(log, stream, LOG_BASE, &base))
		base = (LogEntry){stream, LOG_BASE, .clock = TIME_BEGINNING};

	int64 previous_key = base.key;
	LogScan scan = log_scan(log, stream, LOG_COMMIT, base.key + 1, through);
	const LogEntry *entry;

	while (*budget > 0 && (entry = log_next(&scan)) != NULL)
	{
		bool truncates = entry->flags & LOG_TRUNCATES;

		base.key = base.written_at = entry->key;
		base.clock = truncates ? entry->clock : Max(base.clock, entry->clock);
		base.row_count = entry->row_count + (truncates ? 0 : base.row_count);
		*budget -= entry->byte_count + LOG_ENTRY_BYTES;
		if (entry->spill != 0)
			log_delete(log, stream, LOG_PART, entry->spill, entry->spill, PG_INT64_MAX);
		log_delete_current(&scan);
	}
	log_scan_end(&scan);
	if (base.key == previous_key)
		return;
	log_delete(log, stream, LOG_TRUNCATION, 0, base.key, PG_INT64_MAX);
	log_delete(log, stream, LOG_BASE, previous_key, previous_key, PG_INT64_MAX);
	fault_point(FAULT_TRIM_DELETED);
	log_append(log, &base, NULL);
}
