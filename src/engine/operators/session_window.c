/*
 * [Partition By key Session G]: a session's rows enter at its last timestamp plus G, and leave one
 * tick later. It is final once that instant closes; until then a late row can join or prolong it.
 */
#include "postgres.h"

#include "engine/held_row.h"
#include "engine/incident.h"
#include "engine/operators.h"
#include "engine/row_set.h"

typedef struct Session
{
	int64 nrows; /* 0 if there is no such session */
	int64 starts_at;
	int64 ends_at;
	dlist_head rows; /* zeroes are an empty list */
} Session;

/* It has both sessions when a row comes at just the time that one ends. */
typedef struct Partition
{
	Session running;
	int64 number; /* breaks ties, so that a replay ends sessions in the same order */
	int64 due_at; /* its place in the heap, which may lag behind running.ends_at */
	pairingheap_node by_end;
	Session shown;
	dlist_node shown_link;

	/* It lingers for a gap after a session, as a late row may miss that and yet start another. */
	int64 final_end;
	bool lingers;
	dlist_node lingering_link;
} Partition;

typedef struct SessionWindow
{
	Operator op;
	Lifetime gap;
	RowSet *partitions;
	HeldRows rows;
	pairingheap *running;
	dlist_head shown; /* these sessions all end at one time */
	dlist_head lingering;
	int64 started;
	int64 closed_time; /* of the instant that closed last */
} SessionWindow;

/* The heap gives its greatest first, so the earliest counts as greatest. */
static int
compare_ends(const pairingheap_node *a_node, const pairingheap_node *b_node, void *arg)
{
	const Partition *a = pairingheap_const_container(Partition, by_end, a_node);
	const Partition *b = pairingheap_const_container(Partition, by_end, b_node);

	if (a->due_at != b->due_at)
		return a->due_at < b->due_at ? 1 : -1;
	return (a->number < b->number) - (a->number > b->number);
}

static void
schedule(SessionWindow *window, Partition *partition)
{
	partition->due_at = partition->running.ends_at;
	pairingheap_add(window->running, &partition->by_end);
}

/* Prolonged sessions are put in their place only here, so that most rows cost the heap nothing. */
static Partition *
next_to_end(SessionWindow *window)
{
	while (!pairingheap_is_empty(window->running))
	{
		Partition *first =
			pairingheap_container(Partition, by_end, pairingheap_first(window->running));

		if (first->due_at == first->running.ends_at)
			return first;
		pairingheap_remove_first(window->running);
		schedule(window, first);
	}
	return NULL;
}

static void
attach(Session *session, HeldRow *row)
{
	dlist_push_tail(&session->rows, &row->link);
	session->nrows++;
}

static HeldRow *
detach_first(Session *session)
{
	session->nrows--;
	return dlist_container(HeldRow, link, dlist_pop_head_node(&session->rows));
}

/* Comes before the rows are attached. */
static void
cover(Session *session, int64 starts_at, int64 ends_at)
{
	session->starts_at = session->nrows > 0 ? Min(session->starts_at, starts_at) : starts_at;
	session->ends_at = session->nrows > 0 ? Max(session->ends_at, ends_at) : ends_at;
}

/* Moves all rows between a partition's two sessions, and so into or out of the window. */
static void
transfer(SessionWindow *window, Session *from, Session *to, int64 instant, int64 weight)
{
	cover(to, from->starts_at, from->ends_at);
	while (from->nrows > 0)
	{
		HeldRow *row = detach_first(from);

		attach(to, row);
		held_rows_emit(&window->rows, row, instant, weight);
	}
}

static void
drop_if_empty(SessionWindow *window, Partition *partition)
{
	if (partition->running.nrows == 0 && partition->shown.nrows == 0 && !partition->lingers)
		row_set_remove(window->partitions, partition);
}

static void
set_lingering(SessionWindow *window, Partition *partition, bool lingers)
{
	if (partition->lingers)
		dlist_delete(&partition->lingering_link);
	if (lingers)
		dlist_push_tail(&window->lingering, &partition->lingering_link);
	partition->lingers = lingers;
}

static bool
has_lingered(const SessionWindow *window, const Partition *partition, int64 time)
{
	return time_add_span(window->gap.time_type, partition->final_end, window->gap.range) <= time;
}

static void
drop_lingering(SessionWindow *window, int64 time)
{
	while (!dlist_is_empty(&window->lingering))
	{
		Partition *partition = dlist_head_element(Partition, lingering_link, &window->lingering);

		if (!has_lingered(window, partition, time))
			return;
		set_lingering(window, partition, false);
		drop_if_empty(window, partition);
	}
}

static void
retract_shown(SessionWindow *window, int64 instant)
{
	while (!dlist_is_empty(&window->shown))
	{
		Partition *partition =
			dlist_container(Partition, shown_link, dlist_pop_head_node(&window->shown));

		while (partition->shown.nrows > 0)
			held_rows_retract(&window->rows, detach_first(&partition->shown), instant);
		partition->final_end = partition->shown.ends_at;
		set_lingering(window, partition, true);
	}
}

static int64
shown_until(SessionWindow *window)
{
	if (dlist_is_empty(&window->shown))
		return TIME_NEVER;
	return dlist_head_element(Partition, shown_link, &window->shown)->shown.ends_at + 1;
}

static int64
session_window_deadline(Operator *op)
{
	Partition *next = next_to_end((SessionWindow *) op);
	int64 departure = shown_until((SessionWindow *) op);

	return next != NULL ? Min(next->due_at, departure) : departure;
}

static void
reach(SessionWindow *window, int64 time)
{
	for (int64 due; (due = session_window_deadline(&window->op)) <= time;)
	{
		if (due == shown_until(window))
		{
			retract_shown(window, due);
			continue;
		}

		Partition *partition =
			pairingheap_container(Partition, by_end, pairingheap_remove_first(window->running));

		dlist_push_tail(&window->shown, &partition->shown_link);
		transfer(window, &partition->running, &partition->shown, due, 1);
	}
	drop_lingering(window, time);
}

static void
join_running(SessionWindow *window, Partition *partition, HeldRow *row, int64 stamp, int64 ends_at)
{
	cover(&partition->running, stamp, ends_at);
	attach(&partition->running, row);
	if (partition->running.nrows > 1)
		return;
	partition->number = window->started++;
	schedule(window, partition);
}

static void
join_shown(SessionWindow *window, Partition *partition, HeldRow *row, int64 stamp, int64 instant)
{
	if (partition->shown.nrows == 0)
		dlist_push_tail(&window->shown, &partition->shown_link);
	cover(&partition->shown, stamp, instant);
	attach(&partition->shown, row);
	held_rows_emit(&window->rows, row, instant, 1);
}

static inline bool
overlaps(const Session *session, int64 stamp, int64 ends_at)
{
	return session->nrows > 0 && stamp < session->ends_at && ends_at > session->starts_at;
}

static void
admit(SessionWindow *window, const Batch *batch, int row)
{
	Partition *partition = row_set_enter(window->partitions, batch, row);
	int64 instant = batch->instants[row];
	int64 stamp = batch->ranks[row];
	int64 ends_at = time_add_span(window->gap.time_type, stamp, window->gap.range);
	bool runs_on = ends_at > instant || overlaps(&partition->running, stamp, ends_at);
	bool meets_shown = overlaps(&partition->shown, stamp, ends_at);

	/* Its session would be final already. */
	if (!runs_on && !meets_shown && (ends_at < instant || instant == window->closed_time))
	{
		report_late_row(&window->op, batch, row);
		drop_if_empty(window, partition);
		return;
	}
	if (partition->lingers && stamp < partition->final_end &&
		!has_lingered(window, partition, instant))
		report_late_row(&window->op, batch, row);

	HeldRow *held = held_rows_add(&window->rows, batch, row, TIME_NEVER);

	if (!runs_on)
	{
		join_shown(window, partition, held, stamp, instant);
		return;
	}
	join_running(window, partition, held, stamp, ends_at);
	if (meets_shown)
	{
		dlist_delete(&partition->shown_link);
		transfer(window, &partition->shown, &partition->running, instant, -1);
	}
}

static void
session_window_push(Operator *op, const Batch *batch)
{
	SessionWindow *window = (SessionWindow *) op;

	/* A further instant at the same time must not show the final sessions again. */
	if (batch->instants[0] == window->closed_time)
		retract_shown(window, window->closed_time);
	for (int row = 0; row < batch->rows; row++)
	{
		if (row % ROW_SET_STRIDE == 0)
			row_set_prefetch(window->partitions, batch, row,
							 Min(batch->rows - row, ROW_SET_STRIDE));
		if (row == 0 || batch->instants[row] != batch->instants[row - 1])
			reach(window, batch->instants[row]);
		admit(window, batch, row);
	}
}

static void
session_window_advance(Operator *op, Clock clock)
{
	SessionWindow *window = (SessionWindow *) op;

	if (!clock.closed && clock.time == window->closed_time)
		retract_shown(window, window->closed_time);
	reach(window, clock.time);
	if (clock.closed)
		window->closed_time = clock.time;
}

static void
session_window_clear(Operator *op, int64 instant)
{
	SessionWindow *window = (SessionWindow *) op;
	Partition *partition;
	uint32 cursor = 0;

	retract_shown(window, instant);
	drop_lingering(window, TIME_NEVER);
	pairingheap_reset(window->running);
	while ((partition = row_set_next(window->partitions, &cursor)) != NULL)
	{
		while (partition->running.nrows > 0)
			held_rows_forget(&window->rows, detach_first(&partition->running));
		drop_if_empty(window, partition);
	}
	window->closed_time = TIME_BEGINNING;
}

static void
persist_session(SessionWindow *window, Session *session, Archive *archive)
{
	int64 nrows = session->nrows;
	dlist_iter iter;

	archive_field(archive, session->starts_at);
	archive_field(archive, session->ends_at);
	archive_field(archive, nrows);
	dlist_foreach(iter, &session->rows)
		held_rows_persist_one(&window->rows, dlist_container(HeldRow, link, iter.cur), archive);
	while (session->nrows < nrows)
		attach(session, held_rows_persist_one(&window->rows, NULL, archive));
}

static void
persist_partition(void *payload, Archive *archive, void *arg)
{
	SessionWindow *window = arg;
	Partition *partition = payload;

	archive_field(archive, partition->number);
	archive_field(archive, partition->final_end);
	archive_field(archive, partition->lingers);
	if (archive->loading && partition->lingers)
		dlist_push_tail(&window->lingering, &partition->lingering_link);
	persist_session(window, &partition->running, archive);
	persist_session(window, &partition->shown, archive);
	if (archive->loading && partition->running.nrows > 0)
		schedule(window, partition);
	if (archive->loading && partition->shown.nrows > 0)
		dlist_push_tail(&window->shown, &partition->shown_link);
}

static void
session_window_persist(Operator *op, Archive *archive)
{
	SessionWindow *window = (SessionWindow *) op;

	archive_field(archive, window->started);
	archive_field(archive, window->closed_time);
	row_set_persist(window->partitions, archive, persist_partition, window);
}

Operator *
session_window_create(Operator *input, List *key, Lifetime gap)
{
	static const OperatorMethods methods = {.name = "session window",
											.push = session_window_push,
											.advance = session_window_advance,
											.clear = session_window_clear,
											.deadline = session_window_deadline,
											.persist = session_window_persist};
	SessionWindow *window = operator_create(&methods, sizeof(SessionWindow), input, input->desc);

	window->gap = gap;
	window->partitions =
		row_set_create(key_create(input->desc, key, KEY_BY_OPERATOR), sizeof(Partition));
	held_rows_init(&window->rows, &window->op);
	window->running = pairingheap_allocate(compare_ends, NULL);
	dlist_init(&window->shown);
	dlist_init(&window->lingering);
	window->closed_time = TIME_BEGINNING;
	return &window->op;
}
