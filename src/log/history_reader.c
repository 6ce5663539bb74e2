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
	int row = batch->rows - 1;

	/* A further instant opens even if the window's condition passes none of its rows. */
	if (row >= 0 && player->told.closed && batch->instants[0] == player->told.time)
		tell_clock(player, (Clock){player->told.time, false});
	while (row >= 0 && batch->ranks[row] < player->admission.since)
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

/* The history starts after the last truncation, so none needs playing. */
void
history_reader_play(HistoryReader *reader, Operator *source, int64 since)
{
	Player player = {.admission = {&player.clock, reader->scale, reader->time_column, NULL, since,
								   batch_create(source->desc), send_rows, &player},
					 .source = source};
	Admission *admission = &player.admission;
	int64 first = Max(reader->start.position + 1, in_arrival_time(reader) ? since : 0);
	LogScan commits = log_scan(&reader->log, reader->stream, LOG_COMMIT, first, PG_INT64_MAX);
	const LogEntry *commit;

	admission_init(admission, &graph_own_meter(source->graph)->arena);
	admission_start(admission, &reader->log, reader->stream, reader->start.position);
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
