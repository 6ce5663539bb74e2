#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/definition.h"
#include "catalog/internal.h"
#include "compat.h"
#include "log/access_method.h"
#include "log/event_time.h"
#include "log/history.h"
#include "log/sequencer.h"
#include "log/writer.h"

#define RECENT_COMMITS 1000

void
check_time_range(Relation stream, Oid time_type, int64 time)
{
	if (time > MAX_TIME || time < -MAX_TIME)
		ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
						errmsg("time %s is out of range for stream \"%s\"",
							   time_to_text(time_type, time), RelationGetRelationName(stream))));
}

/*
 * A dump's rows were accepted once, under other options and clocks. Its script turns this setting
 * off, and starts the queries last. The owner could lift the limits anyway.
 */
static bool
is_being_restored(Relation stream)
{
	return !check_function_bodies && pg_class_ownercheck(RelationGetRelid(stream), GetUserId()) &&
		   definitions_reading(RelationGetRelid(stream)) == NIL;
}

static int64
check_skew(Relation stream, const StreamOptions *options, int64 time)
{
	if (options->time_type == INT8OID)
		return MAX_TIME;

	int64 limit = sequencer_now() + options->max_skew;

	if (options->time_type == TIMESTAMPOID)
		limit = stream_local_time(options, limit);
	if (time > limit && is_being_restored(stream))
		return MAX_TIME;
	if (time > limit)
		ereport(ERROR,
				(errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				 errmsg("time %s is too far in the future for stream \"%s\"",
						time_to_text(options->time_type, time), RelationGetRelationName(stream)),
				 errdetail("The latest time accepted now is %s.",
						   time_to_text(options->time_type, limit)),
				 errhint("Check the sender's clock and time zone, or raise the stream's max_skew."),
				 errtablecol(stream, options->time_column)));
	return limit;
}

/* The committed clock, or a time that it has passed and that is enough. A recent commit has one. */
static int64
committed_clock(Relation stream, int64 enough)
{
	Oid relid = RelationGetRelid(stream);
	Log log = log_open(is_unlogged(relid), AccessShareLock, SnapshotSelf);
	LogScan scan = log_scan(&log, relid, LOG_COMMIT, 0, PG_INT64_MAX);
	const LogEntry *commit;
	int64 passed = TIME_BEGINNING;

	for (int i = 0; i < RECENT_COMMITS && passed < enough && (commit = log_previous(&scan)) != NULL;
		 i++)
	{
		passed = commit->clock;
		if (commit->flags & LOG_TRUNCATES)
			break;
	}
	log_scan_end(&scan);
	log_close(&log);
	return passed >= enough ? passed : history_summarize(relid).clock;
}

/* A stream with no clock yet takes anything. The transaction's earlier rows move one on. */
static int64
check_jump(Relation stream, const StreamOptions *options, int64 time, int64 own_clock)
{
	int64 jump = stream_ticks(options, options->max_jump);

	if (time <= own_clock + jump)
		return own_clock + jump;

	int64 clock = committed_clock(stream, time - jump);

	if (clock == TIME_BEGINNING || (time > clock + jump && is_being_restored(stream)))
		return MAX_TIME;
	if (time > clock + jump)
		ereport(ERROR,
				(errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				 errmsg("time %s is too far ahead of the clock of stream \"%s\"",
						time_to_text(options->time_type, time), RelationGetRelationName(stream)),
				 errdetail("The latest time accepted now is %s.",
						   time_to_text(options->time_type, Max(clock, own_clock) + jump)),
				 errhint("If the time is right, call stream.advance() first, or raise the stream's "
						 "max_jump."),
				 errtablecol(stream, options->time_column)));
	return clock + jump;
}

int64
check_event_time(Relation stream, const StreamOptions *options, Datum value, bool isnull,
				 int64 own_clock, bool truncated)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(stream), options->time_column - 1);
	int64 time = DatumGetInt64(value);

	if (isnull)
		ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
						errmsg("null value in time column \"%s\" of stream \"%s\"",
							   NameStr(column->attname), RelationGetRelationName(stream)),
						errtablecol(stream, options->time_column)));
	check_time_range(stream, options->time_type, time);

	int64 limit = check_skew(stream, options, time);
	int64 jump_limit =
		options->max_jump == 0 || truncated ? limit : check_jump(stream, options, time, own_clock);

	return Min(limit, jump_limit);
}

/* A query has one clock, and keeps no rows by which to take back one stream's part in its state. */
void
refuse_partial_truncation(List *truncated)
{
	ListCell *cell;

	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, definition_list())
	{
		QueryDefinition *definition = lfirst(cell);
		List *others = list_difference_oid(definition->streams, truncated);

		if (others != NIL && list_length(others) < list_length(definition->streams))
			refuse_on_stream(
				linitial_oid(list_difference_oid(definition->streams, others)), "TRUNCATE",
				psprintf("Query %s reads it with stream %s. Truncate both in one transaction.",
						 qualified_name(definition->query), qualified_name(linitial_oid(others))));
	}
	PopActiveSnapshot();
}

void
event_time_reconfigure(Relation stream, const StreamOptions *before)
{
	Oid relid = RelationGetRelid(stream);
	StreamOptions after = stream_options_of(stream);

	if (before->time_type == TIMESTAMPOID && strcmp(after.time_zone, before->time_zone) != 0 &&
		(before->max_delay != 0 || history_uses_max_delay(relid)))
		refuse_on_stream(relid, "changing time_zone with max_delay",
						 "Reset max_delay, and wait for the stream's retention to pass.");
	if (after.time_column != InvalidAttrNumber &&
		(after.lateness < before->lateness || after.max_delay != before->max_delay ||
		 (after.max_delay != 0 && before->time_column == InvalidAttrNumber)))
		writer_retime(stream, history_summarize(relid).latest);
	else if (after.lateness > before->lateness && writer_has_written(relid))
		writer_retime(stream, TIME_BEGINNING);
}
