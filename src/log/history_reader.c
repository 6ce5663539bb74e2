#include "postgres.h"

#include "utils/rel.h"

#include "catalog/internal.h"
#include "catalog/stream_options.h"
#include "log/admission.h"
#include "log/history_reader.h"

typedef struct Player
{
	Admission admission;
	StreamClock clock;
	Operator *source;
	Clock told; /* the graph's */
} Player;

static bool
in_arrival_time(const HistoryReader *reader)
{
	return reader->time_column == InvalidAttrNumber;
}

HistoryReader
history_reader_open(Relation stream, Snapshot snapshot, int64 now)
{
	Oid relid = RelationGetRelid(stream);
	HistoryReader reader = {log_open(is_unlogged(relid), AccessShareLock, snapshot), relid,
							stream_options_of(stream).time_column,
							time_scale_create(list_make1_oid(relid)), now};

	reader.start = history_start(&reader.log, relid);
	reader.trimmed_through = TIME_BEGINNING;
	if (reader.start.trimmed)
		reader.trimmed_through =
			in_arrival_time(&reader) ? reader.start.position : reader.start.clock;
	if (in_arrival_time(&reader))
	{
		LogEntry last;

		log_last(&reader.log, relid, LOG_COMMIT, &last);
		reader.end = Max(now, last.key);
		return reader;
	}

	StreamClock clock = history_clock(&reader.log, relid, reader.scale, PG_INT64_MAX);

	stream_clock_follow(&clock, reader.scale, now);
	reader.end = clock.now.time;
	return reader;
}

void
history_reader_close(HistoryReader *reader)
{
	log_close(&reader->log);
}

/* Rows that may still be ahead of the clock do not count. */
static void
count_rows(const HistoryReader *reader, const LogEntry *holder, int64 rows, int64 *wanted,
		   int64 *since)
{
	if (rows == 0 || commit_latest_time(holder) > reader->end)
		return;
	*wanted -= rows;
	*since = Min(*since, holder->earliest);
}

static void
count_commit(HistoryReader *reader, const LogEntry *commit, int64 *wanted, int64 *since)
{
	LogScan parts =
		log_scan_parts(&reader->log, reader->stream, LOG_PART, commit->spill, commit->part);
	const LogEntry *part = commit->spill != 0 ? log_previous(&parts) : NULL;
	int64 first_own = part != NULL ? part->part + part->row_count : commit->part;

	count_rows(reader, commit, commit->part + commit->row_count - first_own, wanted, since);
	for (; part != NULL && *wanted > 0; part = log_previous(&parts))
		count_rows(reader, part, part->row_count, wanted, since);
	log_scan_end(&parts);
}

int64
history_reader_time_of_last(HistoryReader *reader, int64 rows)
{
	LogScan commits = log_scan(&reader->log, reader->stream, LOG_COMMIT, reader->start.position + 1,
							   PG_INT64_MAX);
	const LogEntry *commit;
	int64 since = TIME_NEVER;

	while (rows > 0 && (commit = log_previous(&commits)) != NULL)
		if (in_arrival_time(reader))
		{
			rows -= commit->row_count;
			since = commit->key;
		}
		else
			count_commit(reader, commit, &rows, &since);
	log_scan_end(&commits);
	return rows > 0 ? TIME_BEGINNING : since;
}

static void
tell_clock(Player *player, Clock clock)
{
	player->told = clock;
	graph_advance(player->source->graph, clock);
}

static bool
send_rows(void *arg)
{
	Player *player = arg;
	const Batch *batch = player->admission.batch;
	const Sieve *sieve = &player->admission.sieve;
	const int64 *times = sieve->drops_late_rows ? batch->ranks : batch->instants;
	int row = batch->rows - 1;

	/* A further instant opens even if the window's condition passes none of its rows. */
	if (row >= 0 && player->told.closed && batch->instants[0] == player->told.time)
		tell_clock(player, (Clock){player->told.time, false});
	while (row >= 0 && times[row] < sieve->since)
		row--;
	if (row >= 0)
		operator_pass(player->source, batch);
	admission_discard_batch(&player->admission);
	return true;
}

static void
close_instant(Player *player, int64 time)
{
	send_rows(player);
	tell_clock(player, (Clock){time, true});
}

/* The commits up to it have no row that is admitted from that time on. */
static int64
first_position(HistoryReader *reader, int64 since)
{
	if (since == TIME_BEGINNING)
		return reader->start.position;
	if (in_arrival_time(reader))
		return Max(reader->start.position, since - 1);
	return history_seek(&reader->log, reader->stream, reader->scale, reader->start.position,
						PG_INT64_MAX, since);
}

/* The history starts after the last truncation, so none needs playing. */
void
history_reader_play(HistoryReader *reader, Operator *source, Sieve sieve)
{
	Player player = {.admission = {&player.clock, reader->scale, reader->time_column, NULL, sieve,
								   batch_create(source->desc), send_rows, &player},
					 .source = source};
	Admission *admission = &player.admission;
	int64 position = first_position(reader, sieve.since);
	LogScan commits =
		log_scan(&reader->log, reader->stream, LOG_COMMIT, position + 1, PG_INT64_MAX);
	const LogEntry *commit;

	admission_init(admission, &graph_own_meter(source->graph)->arena);
	admission_start(admission, &reader->log, reader->stream, position);
	while ((commit = log_next(&commits)) != NULL)
	{
		admission_pass(admission, commit->key - 1);
		if (player.clock.now.closed && !in_arrival_time(reader))
			close_instant(&player, player.clock.now.time);
		admission_follow(admission, commit->key);
		admission_commit(admission, &commits, commit);
	}
	log_scan_end(&commits);
	admission_follow(admission, reader->now);
	close_instant(&player, reader->end);
}
