#include "postgres.h"

#include "utils/rel.h"

#include "catalog/internal.h"
#include "catalog/stream_options.h"
#include "log/commit_sort.h"
#include "log/history_reader.h"

typedef struct Player
{
	const HistoryReader *reader;
	Operator *source;
	Batch *batch;
	Chunk *chunk; /* what the batch points into */
	int64 since;
	Clock clock;
	int64 idle_at; /* the ticket at which the open instant closes by itself */
} Player;

static bool
in_arrival_time(const HistoryReader *reader)
{
	return reader->time_column == InvalidAttrNumber;
}

static int64
greatest_time(const HistoryReader *reader, const LogEntry *commit)
{
	return in_arrival_time(reader) ? commit->key : commit->clock;
}

static LogScan
scan_commits(HistoryReader *reader, int64 first_ticket)
{
	return log_scan(&reader->log, reader->stream, LOG_COMMIT,
					Max(first_ticket, reader->start.position + 1), PG_INT64_MAX);
}

HistoryReader
history_reader_open(Relation stream, Snapshot snapshot, int64 now)
{
	Oid relid = RelationGetRelid(stream);
	HistoryReader reader = {log_open(is_unlogged(relid), AccessShareLock, snapshot), relid,
							stream_options_of(stream).time_column};
	const LogEntry *commit;

	reader.start = history_start(&reader.log, relid);
	reader.trimmed_through = TIME_BEGINNING;
	if (reader.start.trimmed)
		reader.trimmed_through =
			in_arrival_time(&reader) ? reader.start.position : reader.start.clock;
	reader.end = in_arrival_time(&reader) ? now : reader.start.clock;

	LogScan commits = scan_commits(&reader, in_arrival_time(&reader) ? now : 0);

	while ((commit = log_next(&commits)) != NULL)
		reader.end = Max(reader.end, greatest_time(&reader, commit));
	log_scan_end(&commits);
	return reader;
}

void
history_reader_close(HistoryReader *reader)
{
	log_close(&reader->log);
}

/* Refills the batch, with the rows' timestamps as ranks. Returns false at the commit's end. */
static bool
read_chunk(Player *player, ChunkScan *chunks, int64 ticket)
{
	Batch *batch = player->batch;

	batch_reset(batch);
	if (player->chunk != NULL)
		pfree(player->chunk);
	if ((player->chunk = chunk_scan_next(chunks)) == NULL)
		return false;
	chunk_unpack(player->chunk, batch, NULL);
	if (in_arrival_time(player->reader))
		fill_int64(batch->ranks, batch->rows, ticket);
	else
		chunk_unpack_integers(player->chunk, player->reader->time_column, batch->ranks);
	return true;
}

static void
admit_batch(Player *player)
{
	Batch *batch = player->batch;

	batch_admit(batch, 0, player->clock.time);
	/* A further instant opens even if the window's condition passes none of its rows. */
	if (batch->rows > 0 && player->clock.closed && batch->instants[0] == player->clock.time)
		graph_advance(player->source->graph, (Clock){player->clock.time, false});
	if (batch->rows > 0 && batch->ranks[batch->rows - 1] >= player->since)
		operator_pass(player->source, batch);
	batch_reset(batch);
}

static void
admit_commit(Player *player, LogScan *commits, const LogEntry *commit)
{
	ChunkScan chunks = chunk_scan(commits);
	CommitSort *sort = commit->flags & LOG_UNSORTED ? commit_sort_begin(player->batch->desc) : NULL;

	while (read_chunk(player, &chunks, commit->key))
	{
		if (sort != NULL)
			commit_sort_add(sort, player->batch);
		else
			admit_batch(player);
	}
	if (sort == NULL)
		return;
	while (commit_sort_next(sort, player->batch))
		admit_batch(player);
	commit_sort_end(sort);
}

static void
close_instant(Player *player, int64 time)
{
	player->clock = (Clock){time, true};
	graph_advance(player->source->graph, player->clock);
}

/* The history starts after the last truncation, so none needs playing. */
void
history_reader_play(HistoryReader *reader, Operator *source, int64 since)
{
	Player player = {reader, source, batch_create(source->desc), .since = since,
					 .clock = {reader->start.clock, true}};
	LogScan commits = scan_commits(reader, in_arrival_time(reader) ? since : 0);
	const LogEntry *commit;

	while ((commit = log_next(&commits)) != NULL)
	{
		if (!in_arrival_time(reader) && !player.clock.closed && commit->key >= player.idle_at)
			close_instant(&player, player.clock.time);
		if (greatest_time(reader, commit) >= since)
			admit_commit(&player, &commits, commit);
		if (commit->row_count > 0)
		{
			player.clock = (Clock){Max(player.clock.time, greatest_time(reader, commit)), false};
			player.idle_at = commit->key + commit->idle;
		}
		if ((commit->flags & LOG_ADVANCES) && commit->clock >= player.clock.time)
			close_instant(&player, commit->clock);
	}
	log_scan_end(&commits);
	close_instant(&player, reader->end);
}
