#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tupdesc_details.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "log/log.h"
#include "settings.h"
#include "worker/commit_sort.h"
#include "worker/feed.h"

/* A run gives way to other queries after this long, between commits. */
#define TIME_SLICE_US 50000

/* Rows from before ADD COLUMN read as the column's default, as they do in a table. */
static TupleDesc
with_missing_values(TupleDesc source, TupleDesc stream, const AttrNumber *attnums)
{
	TupleDesc desc = CreateTupleDescCopy(source);

	desc->constr = palloc0(sizeof(TupleConstr));
	desc->constr->missing = palloc0(sizeof(AttrMissing) * desc->natts);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		bool isnull;
		Datum value = getmissingattr(stream, attnums[i], &isnull);

		attribute->atthasmissing = !isnull;
		if (!isnull)
			desc->constr->missing[i] =
				(AttrMissing){true, datumCopy(plain_value(attribute, value), attribute->attbyval,
											  attribute->attlen)};
	}
	return desc;
}

Feed *
feed_create(const QueryPlan *plan, Graph *graph)
{
	Feed *feed = palloc0(sizeof(Feed));
	Relation stream = table_open(plan->stream, AccessShareLock);
	Operator *source = linitial(graph->operators);

	feed->state.clock = CLOCK_BEGINNING;
	feed->graph = graph;
	feed->stream = plan->stream;
	feed->unlogged = log_is_unlogged(plan->stream);
	feed->time_column = plan->options.time_column;
	feed->attnums = palloc(sizeof(AttrNumber) * source->desc->natts);
	for (int i = 0; i < source->desc->natts; i++)
		feed->attnums[i] = (AttrNumber) list_nth_int(plan->columns, i);
	feed->batch =
		batch_create(with_missing_values(source->desc, RelationGetDescr(stream), feed->attnums));
	feed->chunks =
		AllocSetContextCreate(CurrentMemoryContext, "stream input", ALLOCSET_DEFAULT_SIZES);
	table_close(stream, NoLock);
	return feed;
}

static bool
in_arrival_time(const Feed *feed)
{
	return feed->time_column == InvalidAttrNumber;
}

Size
feed_memory(const Feed *feed)
{
	return graph_memory(feed->graph) + (feed->view ? view_store_bytes(feed->view) : 0);
}

static void
check_memory(const Feed *feed)
{
	if ((int64) feed_memory(feed) > KILOBYTES(max_query_memory_kb))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("the query needs more memory than stream.max_query_memory (%d kB)",
							   max_query_memory_kb)));
}

/* For an observer: closes, one by one, the instants before a time. */
static void
observe_until(Feed *feed, int64 time)
{
	for (int64 next = feed->pushed_through; next < time && !feed->abandoned;
		 next = graph_deadline(feed->graph))
	{
		graph_advance(feed->graph, (Clock){next, true});
		feed->abandoned = !feed->run.observer(feed->run.arg);
	}
	feed->pushed_through = time;
}

static void
push_by_instant(Feed *feed, Operator *source)
{
	const Batch *batch = feed->batch;
	Column *columns = MemoryContextAlloc(feed->chunks, sizeof(Column) * batch->desc->natts);

	for (int from = 0, end; from < batch->rows; from = end)
	{
		Batch slice;

		end = batch_instant_end(batch, from);
		observe_until(feed, batch->instants[from]);
		if (feed->abandoned)
			return;
		batch_slice(&slice, columns, batch, from, end - from);
		operator_pass(source, &slice);
	}
}

static void
discard_batch(Feed *feed)
{
	batch_reset(feed->batch);
	MemoryContextReset(feed->chunks);
}

static void
push_batch(Feed *feed)
{
	Operator *source = linitial(feed->graph->operators);

	if (feed->batch->rows == 0)
		return;
	if (feed->run.observer != NULL)
		push_by_instant(feed, source);
	else
		operator_pass(source, feed->batch);
	discard_batch(feed);
	check_memory(feed);
}

static void
advance_to(Feed *feed, Clock clock)
{
	push_batch(feed);
	if (feed->run.observer != NULL)
		observe_until(feed, clock.time);
	feed->state.clock = clock;
	if (!feed->abandoned)
		graph_advance(feed->graph, clock);
}

/* Gives the rows from "first" on their instants: a late row gets the clock's. */
static void
admit_rows(Feed *feed, int first)
{
	Batch *batch = feed->batch;
	int64 now = feed->state.clock.time;

	for (int row = first; row < batch->rows; row++)
	{
		batch->instants[row] = Max(batch->ranks[row], now);
		batch->weights[row] = 1;
	}
	feed->state.clock = (Clock){batch->instants[batch->rows - 1], false};
	feed->state.rows += batch->rows - first;
	if (batch_is_full(batch) || feed->chunks->mem_allocated >= BATCH_BYTES)
		push_batch(feed);
}

/* Appends a chunk's rows, with their timestamps as ranks. Returns the first, or -1 at the end. */
static int
read_chunk(Feed *feed, ChunkScan *chunks, int64 ticket)
{
	MemoryContext caller = MemoryContextSwitchTo(feed->chunks);
	Chunk *chunk = chunk_scan_next(chunks);

	MemoryContextSwitchTo(caller);
	if (chunk == NULL)
		return -1;

	int first = chunk_unpack(chunk, feed->batch, feed->attnums);

	if (in_arrival_time(feed))
		fill_int64(feed->batch->ranks + first, feed->batch->rows - first, ticket);
	else
		chunk_unpack_integers(chunk, feed->time_column, feed->batch->ranks + first);
	return first;
}

static void
admit_unsorted(Feed *feed, ChunkScan *chunks, int64 ticket)
{
	CommitSort *sort = commit_sort_begin(feed->batch->desc);

	push_batch(feed);
	while (read_chunk(feed, chunks, ticket) >= 0)
	{
		commit_sort_add(sort, feed->batch);
		discard_batch(feed);
	}
	while (!feed->abandoned && commit_sort_next(sort, feed->batch))
	{
		admit_rows(feed, 0);
		push_batch(feed);
	}
	commit_sort_end(sort);
}

/* Time passes with no input, up to a ticket. */
static void
pass_time(Feed *feed, int64 ticket)
{
	if (in_arrival_time(feed))
		advance_to(feed, (Clock){ticket, true});
	else
		advance_to(feed, (Clock){feed->state.clock.time,
								 feed->state.clock.closed || ticket >= feed->state.idle_at});
}

static void
truncate_windows(Feed *feed, int64 ticket)
{
	advance_to(feed, (Clock){in_arrival_time(feed) ? ticket - 1 : feed->state.clock.time, true});
	if (!feed->abandoned)
		graph_clear(feed->graph, in_arrival_time(feed) ? ticket : feed->state.clock.time);
	feed->state.clock = CLOCK_BEGINNING;
	feed->pushed_through = TIME_BEGINNING;
}

static void
take_commit(Feed *feed, LogScan *commits, const LogEntry *commit)
{
	FeedState *state = &feed->state;
	ChunkScan chunks = chunk_scan(commits);
	int first;

	if (!in_arrival_time(feed) && !state->clock.closed && commit->key >= state->idle_at)
		pass_time(feed, commit->key);
	if (commit->flags & LOG_TRUNCATES)
		truncate_windows(feed, commit->key);
	if (commit->flags & LOG_UNSORTED)
		admit_unsorted(feed, &chunks, commit->key);
	while (!feed->abandoned && (first = read_chunk(feed, &chunks, commit->key)) >= 0)
		admit_rows(feed, first);
	chunk_scan_end(&chunks);
	if (commit->row_count > 0)
		state->idle_at = commit->key + commit->idle;
	if ((commit->flags & LOG_ADVANCES) && commit->clock >= state->clock.time)
		advance_to(feed, (Clock){commit->clock, true});
	else if (feed->shows_commits && !in_arrival_time(feed))
		advance_to(feed, state->clock);
	feed->bytes_read += Max(commit->byte_count, commit->row_count) + LOG_ENTRY_BYTES;
}

/* May stop short of run.through, but only between commits. */
void
feed_run(Feed *feed, FeedRun run)
{
	Log log = log_open(feed->unlogged, AccessShareLock, GetActiveSnapshot());
	LogScan commits =
		log_scan(&log, feed->stream, LOG_COMMIT, feed->state.position + 1, run.through);
	TimestampTz slice_end = GetCurrentTimestamp() + TIME_SLICE_US;
	int64 position = Max(run.through, feed->state.position);
	const LogEntry *commit;

	feed->run = run;
	feed->pushed_through = feed->state.clock.time;
	while ((commit = log_next(&commits)) != NULL)
	{
		take_commit(feed, &commits, commit);
		if (run.one_commit || GetCurrentTimestamp() >= slice_end)
		{
			position = commit->key;
			break;
		}
	}
	log_scan_end(&commits);
	log_close(&log);
	pass_time(feed, position);
	check_memory(feed);
	feed->state.position = position;
}

/* The ticket at which there is next work with no input. */
int64
feed_deadline(const Feed *feed)
{
	if (in_arrival_time(feed))
		return graph_deadline(feed->graph);
	return feed->state.clock.closed ? TIME_NEVER : feed->state.idle_at;
}
