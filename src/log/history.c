#include "postgres.h"

#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/snapmgr.h"

#include "catalog/fault.h"
#include "catalog/internal.h"
#include "engine/timeline.h"
#include "log/history.h"
#include "log/sequencer.h"

HistoryStart
history_start(Log *log, Oid stream)
{
	LogEntry base;
	LogEntry truncation;

	log_last(log, stream, LOG_TRUNCATION, &truncation);
	if (log_last(log, stream, LOG_BASE, &base) && base.key >= truncation.key)
		return (HistoryStart){base.key, base.row_count > 0, base.clock, base.row_count};
	return (HistoryStart){Max(truncation.key - 1, 0), false, TIME_BEGINNING};
}

static LogEntry
read_base(Log *log, Oid stream)
{
	LogEntry base;

	if (log_last(log, stream, LOG_BASE, &base))
		return base;
	base = (LogEntry){stream, LOG_BASE};
	stream_clock_store(&STREAM_CLOCK_BEGINNING, &base);
	return base;
}

/* No commit in the log has a lesser key. */
int64
history_first_key(Log *log, Oid stream)
{
	LogEntry base = read_base(log, stream);

	return base.spill != 0 ? base.spill : base.key + 1;
}

static int64
latest_time_after(int64 latest, const LogEntry *commit)
{
	return Max(commit->flags & LOG_TRUNCATES ? TIME_BEGINNING : latest, commit_latest_time(commit));
}

static void
take_commit(StreamClock *clock, TimeScale *scale, const LogEntry *commit)
{
	stream_clock_pass(clock, scale, commit->key - 1);
	stream_clock_follow(clock, scale, commit->key);
	stream_clock_commit(clock, scale, commit);
}

/* After the commits up to a ticket, which is not before the last that has been trimmed. */
StreamClock
history_clock(Log *log, Oid stream, TimeScale *scale, int64 position)
{
	LogEntry base = read_base(log, stream);
	StreamClock clock = stream_clock_load(&base);
	LogScan scan = log_scan(log, stream, LOG_COMMIT, base.key + 1, position);
	const LogEntry *commit;

	while ((commit = log_next(&scan)) != NULL)
		take_commit(&clock, scale, commit);
	log_scan_end(&scan);
	return clock;
}

/* As committed now, whatever the transaction's snapshot. */
History
history_summarize(Oid stream)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Log log = log_open(is_unlogged(stream), AccessShareLock, snapshot);
	TimeScale *scale = time_scale_create(list_make1_oid(stream));
	History history = {.start = history_start(&log, stream)};
	LogEntry base = read_base(&log, stream);
	StreamClock clock = stream_clock_load(&base);
	LogScan scan = log_scan(&log, stream, LOG_COMMIT, history.start.position + 1, PG_INT64_MAX);
	const LogEntry *commit;

	history.latest = commit_latest_time(&base);
	while ((commit = log_next(&scan)) != NULL)
	{
		take_commit(&clock, scale, commit);
		history.latest = latest_time_after(history.latest, commit);
		history.rows += commit->row_count;
		history.bytes += commit->byte_count + LOG_ENTRY_BYTES;
	}
	log_scan_end(&scan);
	log_close(&log);
	UnregisterSnapshot(snapshot);
	stream_clock_follow(&clock, scale, sequencer_now());
	history.clock = clock.now.time;
	return history;
}

/* Does anything that a query might yet read depend on the server's clock? */
bool
history_uses_max_delay(Oid stream)
{
	Log log = log_open(is_unlogged(stream), AccessShareLock, SnapshotSelf);
	LogEntry base = read_base(&log, stream);
	LogScan scan = log_scan(&log, stream, LOG_COMMIT, base.key + 1, PG_INT64_MAX);
	const LogEntry *entry = &base;

	while (entry != NULL && entry->max_delay == 0)
		entry = log_next(&scan);
	log_scan_end(&scan);
	log_close(&log);
	return entry != NULL;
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

static void
delete_commit(LogScan *scan, const LogEntry *commit)
{
	if (commit->spill != 0)
		log_delete(scan->log, commit->relation, LOG_PART, commit->spill, commit->spill,
				   PG_INT64_MAX);
	log_delete_current(scan);
}

/* Of the commits kept for their early rows, deletes those that have none left. */
static void
trim_kept(Log *log, LogEntry *base, int64 last_truncation)
{
	LogScan scan = log_scan(log, base->relation, LOG_COMMIT, base->spill, base->key);
	const LogEntry *commit;

	base->spill = 0;
	while ((commit = log_next(&scan)) != NULL)
		if (commit->key < last_truncation || commit_latest_time(commit) <= base->clock)
			delete_commit(&scan, commit);
		else if (base->spill == 0)
			base->spill = commit->key;
	log_scan_end(&scan);
}

/* Deletes the commits up to a ticket, or as many as the budget of bytes allows. */
void
history_trim(Log *log, Oid stream, int64 through, int64 *budget)
{
	LogEntry base = read_base(log, stream);
	StreamClock clock = stream_clock_load(&base);
	TimeScale *scale = time_scale_create(list_make1_oid(stream));
	int64 latest = commit_latest_time(&base);
	int64 previous_key = base.key;
	int64 last_truncation = 0;
	LogScan scan = log_scan(log, stream, LOG_COMMIT, base.key + 1, through);
	const LogEntry *entry;

	while (*budget > 0 && (entry = log_next(&scan)) != NULL)
	{
		bool truncates = entry->flags & LOG_TRUNCATES;

		take_commit(&clock, scale, entry);
		latest = latest_time_after(latest, entry);
		last_truncation = truncates ? entry->key : last_truncation;
		base.key = base.written_at = entry->key;
		base.row_count = entry->row_count + (truncates ? 0 : base.row_count);
		*budget -= entry->byte_count + LOG_ENTRY_BYTES;
		if (base.spill == 0 && commit_latest_time(entry) > clock.now.time)
			base.spill = entry->key;
		if (base.spill == 0)
			delete_commit(&scan, entry);
	}
	log_scan_end(&scan);
	if (base.key == previous_key)
		return;
	stream_clock_store(&clock, &base);
	base.lead = Max(latest, base.clock) - base.clock;
	if (base.spill != 0)
		trim_kept(log, &base, last_truncation);
	log_delete(log, stream, LOG_TRUNCATION, 0, base.key, PG_INT64_MAX);
	log_delete(log, stream, LOG_BASE, previous_key, previous_key, PG_INT64_MAX);
	fault_point(FAULT_TRIM_DELETED);
	log_append(log, &base, NULL);
}
