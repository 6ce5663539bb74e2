#include "postgres.h"

#include "access/table.h"
#include "utils/snapmgr.h"

#include "log/history.h"
#include "log/sequencer.h"
#include "plan/needs.h"
#include "worker/backfill.h"
#include "worker/feed_internal.h"
#include "worker/follower.h"

/* The history that the query is to play in part. */
typedef struct Backfill
{
	const QueryPlan *plan;
	Snapshot snapshot;
	int64 through; /* a ticket */
	bool is_muted; /* up to there */
	int64 clock;   /* the query's by then */
} Backfill;

/* TIME_BEGINNING if it cannot tell, as with the clocks of other queries. */
static int64
clock_at_end(const Backfill *backfill, Feed *feed)
{
	int64 clock = backfill->plan->time_kind == TIME_ARRIVAL ? backfill->through : TIME_NEVER;

	foreach_input(input, feed)
	{
		if (input->plan->kind == INPUT_TABLE)
			continue;
		if (input->plan->kind == INPUT_QUERY || input->state.position >= backfill->through)
			return TIME_BEGINNING;
		if (!input_has_event_time(input))
			continue;

		Log log = log_open(input->unlogged, AccessShareLock, backfill->snapshot);
		StreamClock own =
			history_clock(&log, input->log_id, input->admission.scale, backfill->through);

		clock = Min(clock, own.now.time);
		log_close(&log);
	}
	return clock;
}

static void
skip_old_commits(Input *input, Log *log, int64 since)
{
	LogScan commits =
		log_scan(log, input->log_id, LOG_COMMIT, input->state.position + 1, since - 1);
	const LogEntry *last = log_previous(&commits);

	if (last != NULL)
		input->state.position = last->key;
	log_scan_end(&commits);
}

/* The first commit that is not too old as a whole may be so in part. */
static void
skip_old_events(const Backfill *backfill, Input *input, Log *log, int64 since)
{
	InputState *state = &input->state;
	Sieve *sieve = &input->admission.sieve;

	state->position = history_seek(log, input->log_id, input->admission.scale, state->position,
								   backfill->through, since);
	if (state->position != state->origin)
	{
		early_rows_clear(input->admission.early);
		admission_start(&input->admission, log, input->log_id, state->position);
	}

	LogScan commits =
		log_scan(log, input->log_id, LOG_COMMIT, state->position + 1, backfill->through);
	const LogEntry *first = log_next(&commits);

	sieve->since = since;
	if (first == NULL || sieve_first_part(sieve, &commits, state->clock.now) == first->part)
		sieve->since = TIME_BEGINNING;
	log_scan_end(&commits);
}

static void
skip_other_keys(const Backfill *backfill, Input *input, Log *log)
{
	Relation stream = table_open(input->log_id, AccessShareLock);
	IndexShape shape = index_shape(stream);
	Criteria keys = ANY_ROW;
	ColumnTest test;

	if (shape.key_column != InvalidAttrNumber &&
		plan_tests_key(backfill->plan, input->plan, shape.key_column, &test))
	{
		const Const *value = (Const *) test.value;
		Key *key = index_key(&shape);
		MemoryContext caller = MemoryContextSwitchTo(graph_own_meter(input->feed->graph)->context);

		criteria_set_keys(&keys, key, value->constvalue, value->constisnull, value->consttype,
						  test.is_array);
		sieve_keep_keys(&input->admission.sieve, log, &shape, keys);
		MemoryContextSwitchTo(caller);
	}
	table_close(stream, NoLock);
}

/* Another query may share the input later, so by the end no row that was left out is still due. */
static void
shorten_input(const Backfill *backfill, Input *input)
{
	Log log = log_open(input->unlogged, AccessShareLock, backfill->snapshot);
	Sieve *sieve = &input->admission.sieve;
	InputState *state = &input->state;
	int64 span = backfill->is_muted ? plan_memory_span(backfill->plan, input->plan) : TIME_NEVER;

	*sieve = (Sieve){backfill->through, TIME_BEGINNING, .latest = backfill->clock - 1};
	if (span != TIME_NEVER && input_has_event_time(input))
		skip_old_events(backfill, input, &log, backfill->clock - span);
	else if (span != TIME_NEVER)
		skip_old_commits(input, &log, backfill->clock - span);
	skip_other_keys(backfill, input, &log);
	if (state->position != state->origin || sieve->since != TIME_BEGINNING || sieve->places != NULL)
		state->partial_through = backfill->through;
	log_close(&log);
}

void
shorten_backfill(Pipeline *pipeline)
{
	/* Where a replacement's output starts is not fixed, and shedding must be replayed exactly. */
	if (pipeline->definition->version > 1 && pipeline->definition->may_shed)
		return;

	Feed *feed = pipeline->cohort->feed;
	int64 frontier = is_follower ? pipeline->progress.position : sequencer_frontier();
	int64 muted_through = Min(pipeline->progress.position, pipeline->definition->emits_after);
	Backfill backfill = {pipeline->plan, RegisterSnapshot(GetLatestSnapshot()),
						 muted_through != 0 ? Min(muted_through, frontier) : frontier,
						 muted_through != 0};

	backfill.clock =
		plan_forgets_rows(pipeline->plan) ? clock_at_end(&backfill, feed) : TIME_BEGINNING;
	foreach_input(input, feed)
		if (input->plan->kind == INPUT_STREAM && backfill.clock != TIME_BEGINNING)
			shorten_input(&backfill, input);
	UnregisterSnapshot(backfill.snapshot);
}

void
backfill_all_keys(Feed *feed)
{
	foreach_input(input, feed)
		input->admission.sieve.places = NULL;
}

/* A checkpoint has no sieve, so one that was loaded from it cannot tell what it has left out. */
static bool
lacks_only_old_rows(const Input *input)
{
	return input->admission.sieve.through != 0 && input->admission.sieve.places == NULL;
}

bool
inputs_lack_same_rows(const Input *a, const Input *b, int64 position)
{
	return Max(a->state.partial_through, b->state.partial_through) <= position ||
		   (a->state.position == b->state.position && lacks_only_old_rows(a) &&
			lacks_only_old_rows(b) && a->admission.sieve.since == b->admission.sieve.since);
}
