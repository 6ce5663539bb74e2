#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "catalog/activity.h"
#include "worker/feed_clock.h"

/* A run gives way to other queries after this long, between commits. */
#define TIME_SLICE_US 50000

static bool make_room(void *input);

/* "operators" has the last of each step. */
Feed *
feed_create(const QueryPlan *plan, List *log_ids, Operator **operators)
{
	Feed *feed = palloc0(sizeof(Feed));

	feed->state.clock = CLOCK_BEGINNING;
	feed->next_arrival = TIME_NEVER;
	feed->graph = operators[0]->graph;
	feed->ninputs = list_length(plan->inputs);
	feed->inputs = palloc(sizeof(Input) * feed->ninputs);
	feed->direct =
		feed->ninputs == 1 && ((PlanInput *) linitial(plan->inputs))->kind == INPUT_STREAM;
	for (int i = 0; i < feed->ninputs; i++)
	{
		PlanInput *planned = list_nth(plan->inputs, i);
		Input *input = &feed->inputs[i];

		input_init(input, planned, list_nth_oid(log_ids, i), operators[planned->source->number]);
		input->feed = feed;
		input->admission.make_room = make_room;
		input->admission.arg = input;
		if (planned->kind == INPUT_STREAM && !feed->direct)
			input->waiting = row_queue_create(input->source->desc, CHUNK_ALL_HEADERS,
											  &graph_own_meter(feed->graph)->arena);
	}
	return feed;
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
	if (feed_follows_server(feed) && graph_deadline(feed->graph) <= clock.time)
		feed->state.active_at = clock.time;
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
	feed->state.active_at = time;
	if (feed->run.on_reopening != NULL && !feed->abandoned)
		feed->run.on_reopening(feed->run.arg, feed->ticket, time);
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
		feed->state.active_at = batch->instants[end - 1];
		activity_advance(end - from);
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
	admission_discard_batch(&input->admission);
}

/* Brings the graph up to date with all that has been read. */
static void
settle(Feed *feed)
{
	foreach_input(input, feed)
		if (input->batch->rows > 0)
			send_batch(feed, input);
	release(feed, feed_clock(feed));
}

static bool
make_room(void *input)
{
	Feed *feed = ((Input *) input)->feed;

	settle(feed);
	return !feed->abandoned;
}

/* It is the query's only stream. */
static void
truncate_windows(Feed *feed, Input *input)
{
	bool by_event = input_has_event_time(input);
	int64 time = input->state.clock.now.time;

	send_batch(feed, input);
	release(feed, (Clock){by_event ? time : feed->ticket - 1, true});
	if (!feed->abandoned)
		graph_clear(feed->graph, by_event ? time : feed->ticket);
	feed->state.clock = CLOCK_BEGINNING;
	feed->pushed_through = TIME_BEGINNING;
	feed->was_cleared = true;
}

/* Returns whether the instant is closed. */
static bool
take_stream_commit(Feed *feed, Input *input)
{
	if (input->entry->flags & LOG_TRUNCATES)
		truncate_windows(feed, input);
	admission_commit(&input->admission, &input->entries, input->entry);
	return input->state.clock.now.closed;
}

/* The changes join the query's open instant, or make one. */
static void
take_table_commit(Feed *feed, Input *input)
{
	ChunkScan chunks = chunk_scan(&input->entries);

	settle(feed);

	Clock open = {feed->state.clock.time, false};

	open_instant(feed, open.time);
	while (!feed->abandoned && admission_read_chunk(&input->admission, &chunks, open.time) >= 0)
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
		input->state.clock = output_marked_clock(entry);
		input->state.released_seq = entry->spill;
		if (!input->state.clock.now.closed && input->state.clock.now.time == feed->state.clock.time)
			open_instant(feed, feed_clock(feed).time);
	}
	feed->bytes_read += log_entry_work(entry);
	input->entry = log_next(&input->entries);
	return closes;
}

static void
take_reopening(Feed *feed, Input *input)
{
	open_instant(feed, input->state.clock.now.time);
	input_find_reopening(input, feed->ticket);
	feed->bytes_read += LOG_ENTRY_BYTES;
}

static void
show_event(Feed *feed)
{
	settle(feed);
	if (feed->shows_commits && !feed->abandoned)
		graph_flush(feed->graph);
}

static void
finish_event(Feed *feed)
{
	show_event(feed);
	if (feed->run.after_event != NULL && !feed->abandoned)
		feed->run.after_event(feed->run.arg, feed->ticket);
}

static bool
has_entry(const Input *input, int64 ticket)
{
	return input->entry != NULL && input->entry->key == ticket;
}

/* Tables come last, as the streams' rows move the clock that their changes happen at. */
static void
take_commit(Feed *feed, int64 ticket)
{
	bool must_settle = !feed->direct || (feed->shows_commits && input_has_event_time(feed->inputs));

	feed->ticket = ticket;
	feed->in_commit = true;
	/* A query's mark tells where its clock is. */
	foreach_input(input, feed)
		if (input->state.next_reopening == ticket)
			take_reopening(feed, input);
		else if (input->state.clock.max_delay != 0 &&
				 (input->plan->kind == INPUT_STREAM || !has_entry(input, ticket)))
			admission_follow(&input->admission, ticket);
	for (int tables = 0; tables <= 1; tables++)
		foreach_input(input, feed)
			while ((input->plan->kind == INPUT_TABLE) == tables && has_entry(input, ticket))
				must_settle |= take_entry(feed, input);
	feed->in_commit = feed->holds_open = false;
	if (must_settle || feed->run.after_event != NULL)
		finish_event(feed);
}

/* Lets the server's clock run on, with no input. Returns whether that moved a clock. */
static bool
pass_time(Feed *feed, int64 ticket)
{
	bool moved = false;

	feed->ticket = Max(feed->ticket, ticket);
	foreach_input(input, feed)
	{
		Clock before = input->state.clock.now;

		if (input_has_event_time(input))
			admission_pass(&input->admission, feed->ticket);
		moved |= clock_is_earlier(before, input->state.clock.now);
	}
	return moved;
}

static void
take_timed_events(Feed *feed, int64 through)
{
	int64 ticket;

	while (!feed->abandoned && (ticket = feed_next_timed_event(feed)) <= through)
	{
		CHECK_FOR_INTERRUPTS();
		pass_time(feed, ticket);
		finish_event(feed);
	}
}

/* A run may stop at any ticket, so each commit finds things as such a stop would leave them. */
static void
approach_commit(Feed *feed, int64 ticket)
{
	take_timed_events(feed, ticket - 1);
	if (feed_follows_server(feed) && pass_time(feed, ticket - 1))
		show_event(feed);
	foreach_input(input, feed)
		if (input->state.next_reopening == ticket)
		{
			pass_time(feed, ticket - 1);
			finish_event(feed);
		}
}

static int64
next_commit(const Feed *feed)
{
	int64 earliest = TIME_NEVER;

	foreach_input(input, feed)
		if (input->state.next_reopening != 0 && input->state.next_reopening <= feed->run.through)
			earliest = Min(earliest, input->state.next_reopening);
		else if (input->entry != NULL)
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
	/* What is due next shows only once the inputs have been looked at. */
	if (feed_follows_server(feed))
		settle(feed);
	while (!feed->abandoned && (ticket = next_commit(feed)) != TIME_NEVER)
	{
		approach_commit(feed, ticket);
		take_commit(feed, ticket);
		if (run.one_commit || feed->was_cleared || GetCurrentTimestamp() >= slice_end)
		{
			position = ticket;
			break;
		}
	}
	take_timed_events(feed, position);
	pass_time(feed, position);
	/* What it makes of another query's history follows from no commit, but needs a mark too. */
	if (feed->state.position == 0 && position > 0)
		finish_event(feed);
	else
		settle(feed);
	foreach_input(input, feed)
		input_close(input);
	feed->state.position = position;
}
