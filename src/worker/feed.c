#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "log/commit_sort.h"
#include "settings.h"
#include "worker/feed.h"

/* A run gives way to other queries after this long, between commits. */
#define TIME_SLICE_US 50000

// NOLINTBEGIN(bugprone-macro-parentheses): "input" is a name to declare
#define foreach_input(input, feed)                                                                 \
	for (Input *input = (feed)->inputs; input < (feed)->inputs + (feed)->ninputs; input++)
// NOLINTEND(bugprone-macro-parentheses)

Size
feed_memory(const Feed *feed)
{
	return graph_memory(feed->graph) + (feed->view ? view_store_bytes(feed->view) : 0);
}

static void
check_memory(void *feed)
{
	if ((int64) feed_memory(feed) > KILOBYTES(max_query_memory_kb))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("the query needs more memory than stream.max_query_memory (%d kB)",
							   max_query_memory_kb)));
}

/* "operators" has the last of each step. */
Feed *
feed_create(const QueryPlan *plan, List *log_ids, Operator **operators)
{
	Feed *feed = palloc0(sizeof(Feed));

	feed->state.clock = CLOCK_BEGINNING;
	feed->graph = operators[0]->graph;
	feed->graph->watchdog = check_memory;
	feed->graph->watchdog_arg = feed;
	feed->ninputs = list_length(plan->inputs);
	feed->inputs = palloc(sizeof(Input) * feed->ninputs);
	feed->direct =
		feed->ninputs == 1 && ((PlanInput *) linitial(plan->inputs))->kind == INPUT_STREAM;
	for (int i = 0; i < feed->ninputs; i++)
	{
		PlanInput *planned = list_nth(plan->inputs, i);
		Input *input = &feed->inputs[i];

		input_init(input, planned, list_nth_oid(log_ids, i), operators[planned->source->number]);
		if (planned->kind == INPUT_STREAM && !feed->direct)
			input->waiting = row_queue_create(input->source->desc, CHUNK_ALL_HEADERS,
											  &graph_own_meter(feed->graph)->arena);
	}
	return feed;
}

static bool
is_earlier(Clock a, Clock b)
{
	return a.time < b.time || (a.time == b.time && !a.closed && b.closed);
}

/* The least clock among the inputs in event time; TIME_NEVER if there are none. */
static Clock
event_clock(const Feed *feed)
{
	Clock least = {TIME_NEVER, true};

	foreach_input(input, feed)
		if (input_has_event_time(input) && is_earlier(input->state.clock, least))
			least = input->state.clock;
	return least;
}

static bool
follows_arrival(const Feed *feed)
{
	foreach_input(input, feed)
		if (input->plan->time_kind == TIME_ARRIVAL)
			return true;
	return event_clock(feed).time == TIME_NEVER;
}

static Clock
query_clock(const Feed *feed)
{
	Clock events = event_clock(feed);
	Clock arrivals = {feed->ticket, !feed->in_commit};
	Clock least = is_earlier(arrivals, events) && follows_arrival(feed) ? arrivals : events;

	least.closed &= !feed->holds_open;
	return least;
}

/* For an observer: closes, one by one, the instants before a time. */
static void
observe_until(Feed *feed, int64 time)
{
	for (int64 next = feed->pushed_through; next < time && !feed->abandoned;
		 next = graph_deadline(feed->graph))
	{
		graph_advance(feed->graph, (Clock){next, true});
		feed->abandoned = !feed->run.after_instant(feed->run.arg);
	}
	feed->pushed_through = time;
}

static void
advance_graph(Feed *feed, Clock clock)
{
	if (feed->run.after_instant != NULL)
		observe_until(feed, clock.time);
	if (!feed->abandoned)
		graph_advance(feed->graph, clock);
	feed->state.clock = clock;
}

/* A further instant at the same time starts before its rows come, as they may be filtered out. */
static void
open_instant(Feed *feed, int64 time)
{
	if (!feed->state.clock.closed || feed->state.clock.time != time)
		return;
	advance_graph(feed, (Clock){time, false});
	if (feed->run.after_event != NULL && !feed->abandoned)
		feed->run.after_event(feed->run.arg, feed->ticket);
}

static void
push_rows(Feed *feed, Input *input, const Batch *batch, int from, int limit)
{
	Column *columns = palloc(sizeof(Column) * batch->desc->natts);

	for (int end; from < limit && !feed->abandoned; from = end)
	{
		Batch slice;

		end = feed->run.after_instant != NULL ? batch_instant_end(batch, from) : limit;
		end = Min(end, limit);
		if (feed->run.after_instant != NULL)
			observe_until(feed, batch->instants[from]);
		batch_slice(&slice, columns, batch, from, end - from);
		if (!feed->abandoned)
			operator_pass(input->source, &slice);
		feed->state.rows += end - from;
	}
	pfree(columns);
}

/* How far the waiting rows can go in one step: TIME_NEVER if none is due by the time. */
static int64
release_horizon(Feed *feed, int64 time)
{
	int64 horizon = TIME_NEVER;
	int first;
	int end;

	feed->next_arrival = TIME_NEVER;
	foreach_input(input, feed)
	{
		Batch *batch = input_peek(input, &first, &end);

		if (batch == NULL)
			continue;
		feed->next_arrival = Min(feed->next_arrival, batch->instants[first]);
		horizon = Min(horizon, batch->instants[feed->run.after_instant != NULL ? first : end - 1]);
	}
	return feed->next_arrival <= time ? Min(horizon, time) : TIME_NEVER;
}

/* Pushes the rows that the clock has reached, a stretch of time at a time. */
static void
release(Feed *feed, Clock clock)
{
	int64 horizon;
	int first;
	int end;

	if (!clock.closed)
		open_instant(feed, clock.time);
	while (!feed->abandoned && (horizon = release_horizon(feed, clock.time)) != TIME_NEVER)
	{
		open_instant(feed, feed->next_arrival);
		foreach_input(input, feed)
		{
			Batch *batch = input_peek(input, &first, &end);

			if (batch == NULL || batch->instants[first] > horizon)
				continue;

			int due = first + 1;

			while (due < end && batch->instants[due] <= horizon)
				due++;
			push_rows(feed, input, batch, first, due);
			input_consume(input, due - first);
			feed->bytes_read +=
				input->plan->kind == INPUT_QUERY ? (due - first) * (int64) sizeof(Datum) : 0;
		}
		advance_graph(feed, (Clock){Max(horizon, feed->state.clock.time), false});
	}
	advance_graph(feed, clock);
}

static void
send_batch(Feed *feed, Input *input)
{
	if (input->waiting != NULL)
		row_queue_append(input->waiting, input->batch, 0, input->batch->rows);
	else if (input->batch->rows > 0)
	{
		open_instant(feed, input->batch->instants[0]);
		push_rows(feed, input, input->batch, 0, input->batch->rows);
	}
	input_discard_batch(input);
}

/* Brings the graph up to date with all that has been read. */
static void
settle(Feed *feed)
{
	foreach_input(input, feed)
		if (input->batch->rows > 0)
			send_batch(feed, input);
	release(feed, query_clock(feed));
}

/* The rows from "first" on move the stream's clock. */
static void
admit_rows(Feed *feed, Input *input, int first)
{
	Batch *batch = input->batch;

	batch_admit(batch, first, input->state.clock.time);
	input->state.clock = (Clock){batch->instants[batch->rows - 1], false};
	if (batch_is_full(batch) || input->chunks->mem_allocated >= BATCH_BYTES)
		settle(feed);
}

static void
admit_unsorted(Feed *feed, Input *input, ChunkScan *chunks)
{
	CommitSort *sort = commit_sort_begin(input->batch->desc);

	send_batch(feed, input);
	while (input_read_chunk(input, chunks, feed->ticket) >= 0)
	{
		commit_sort_add(sort, input->batch);
		input_discard_batch(input);
	}
	while (!feed->abandoned && commit_sort_next(sort, input->batch))
	{
		admit_rows(feed, input, 0);
		send_batch(feed, input);
	}
	commit_sort_end(sort);
}

/* It is the query's only stream. */
static void
truncate_windows(Feed *feed, Input *input)
{
	bool by_event = input_has_event_time(input);

	send_batch(feed, input);
	release(feed, (Clock){by_event ? input->state.clock.time : feed->ticket - 1, true});
	if (!feed->abandoned)
		graph_clear(feed->graph, by_event ? input->state.clock.time : feed->ticket);
	feed->state.clock = input->state.clock = CLOCK_BEGINNING;
	feed->pushed_through = TIME_BEGINNING;
	feed->was_cleared = true;
}

/* Returns whether it closed the instant. */
static bool
take_stream_commit(Feed *feed, Input *input)
{
	const LogEntry *commit = input->entry;
	ChunkScan chunks = chunk_scan(&input->entries);
	int first;

	if (commit->flags & LOG_TRUNCATES)
		truncate_windows(feed, input);
	if (commit->flags & LOG_UNSORTED)
		admit_unsorted(feed, input, &chunks);
	while (!feed->abandoned && (first = input_read_chunk(input, &chunks, commit->key)) >= 0)
		admit_rows(feed, input, first);
	chunk_scan_end(&chunks);
	if (commit->row_count > 0)
		input->state.idle_at = commit->key + commit->idle;
	if (!(commit->flags & LOG_ADVANCES) || commit->clock < input->state.clock.time)
		return false;
	input->state.clock = (Clock){commit->clock, true};
	return true;
}

/* The changes join the query's open instant, or make one. */
static void
take_table_commit(Feed *feed, Input *input)
{
	ChunkScan chunks = chunk_scan(&input->entries);

	settle(feed);

	Clock open = {feed->state.clock.time, false};

	open_instant(feed, open.time);
	while (!feed->abandoned && input_read_chunk(input, &chunks, open.time) >= 0)
	{
		fill_int64(input->batch->instants, input->batch->rows, open.time);
		send_batch(feed, input);
	}
	chunk_scan_end(&chunks);
	feed->holds_open = true;
}

static bool
take_entry(Feed *feed, Input *input)
{
	const LogEntry *entry = input->entry;
	bool closes = false;

	if (input->plan->kind == INPUT_STREAM)
		closes = take_stream_commit(feed, input);
	else if (input->plan->kind == INPUT_TABLE)
		take_table_commit(feed, input);
	else
	{
		input->state.clock = (Clock){entry->clock, entry->flags & LOG_ADVANCES};
		input->state.released_seq = entry->spill;
		if (!input->state.clock.closed && input->state.clock.time == feed->state.clock.time)
			open_instant(feed, query_clock(feed).time);
	}
	feed->bytes_read += log_entry_work(entry);
	input->entry = log_next(&input->entries);
	return closes;
}

static void
finish_event(Feed *feed)
{
	settle(feed);
	if (feed->shows_commits && !feed->abandoned)
		graph_flush(feed->graph);
	if (feed->run.after_event != NULL && !feed->abandoned)
		feed->run.after_event(feed->run.arg, feed->ticket);
}

/* Tables come last, as the streams' rows move the clock that their changes happen at. */
static void
take_commit(Feed *feed, int64 ticket)
{
	bool must_settle = !feed->direct || (feed->shows_commits && input_has_event_time(feed->inputs));

	feed->ticket = ticket;
	feed->in_commit = true;
	for (int tables = 0; tables <= 1; tables++)
		foreach_input(input, feed)
			while ((input->plan->kind == INPUT_TABLE) == tables && input->entry != NULL &&
				   input->entry->key == ticket)
				must_settle |= take_entry(feed, input);
	feed->in_commit = feed->holds_open = false;
	if (must_settle || feed->run.after_event != NULL)
		finish_event(feed);
}

static int64
idle_ticket(const Input *input)
{
	bool can_idle = input->plan->kind == INPUT_STREAM && input_has_event_time(input);

	return can_idle && !input->state.clock.closed ? input->state.idle_at : TIME_NEVER;
}

static int64
next_idle_ticket(const Feed *feed)
{
	int64 earliest = TIME_NEVER;

	foreach_input(input, feed)
		earliest = Min(earliest, idle_ticket(input));
	return earliest;
}

static void
close_idle_instants(Feed *feed, int64 through)
{
	int64 ticket;

	while ((ticket = next_idle_ticket(feed)) <= through)
	{
		foreach_input(input, feed)
			input->state.clock.closed |= idle_ticket(input) == ticket;
		feed->ticket = Max(feed->ticket, ticket);
		finish_event(feed);
	}
}

static int64
next_commit(const Feed *feed)
{
	int64 earliest = TIME_NEVER;

	foreach_input(input, feed)
		if (input->entry != NULL)
			earliest = Min(earliest, input->entry->key);
	return earliest;
}

/* May stop short of run.through, but only between commits. */
void
feed_run(Feed *feed, FeedRun run)
{
	TimestampTz slice_end = GetCurrentTimestamp() + TIME_SLICE_US;
	int64 position = Max(run.through, feed->state.position);
	int64 ticket;

	feed->run = run;
	feed->ticket = feed->state.position;
	feed->pushed_through = feed->state.clock.time;
	feed->was_cleared = false;
	foreach_input(input, feed)
		input_open(input, feed->state.position, run.through);
	while (!feed->abandoned && (ticket = next_commit(feed)) != TIME_NEVER)
	{
		close_idle_instants(feed, ticket - (follows_arrival(feed) ? 1 : 0));
		take_commit(feed, ticket);
		if (run.one_commit || feed->was_cleared || GetCurrentTimestamp() >= slice_end)
		{
			position = ticket;
			break;
		}
	}
	close_idle_instants(feed, position);
	feed->ticket = position;
	settle(feed);
	foreach_input(input, feed)
		input_close(input);
	check_memory(feed);
	feed->state.position = position;
}

/* The ticket at which there is next work with no input. */
int64
feed_deadline(const Feed *feed)
{
	int64 idle = next_idle_ticket(feed);

	if (!follows_arrival(feed))
		return idle;

	int64 due = graph_deadline(feed->graph);

	due = Min(due, feed->next_arrival);
	return due <= event_clock(feed).time ? Min(due, idle) : idle;
}

/* The input whose clock is the query's while another's is ahead, if there is one. */
Oid
feed_slowest_input(const Feed *feed)
{
	Oid slowest = InvalidOid;
	bool some_are_ahead = false;

	foreach_input(input, feed)
		if (input->plan->time_kind == TIME_ARRIVAL ||
			(input_has_event_time(input) && input->state.clock.time > feed->state.clock.time))
			some_are_ahead = true;
		else if (input_has_event_time(input))
			slowest = input->plan->relation;
	return some_are_ahead ? slowest : InvalidOid;
}
