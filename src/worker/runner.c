#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/internal.h"
#include "catalog/shared.h"
#include "worker/checkpoint.h"
#include "worker/interrupt.h"
#include "worker/runner.h"
#include "worker/transaction.h"

#define LOCK_RETRY_US 20000

/* A view that nobody waits for spends about a twentieth of the time being published. */
#define FLUSH_SPACING 20
#define MAX_FLUSH_DELAY_US 500000

/* A checkpoint is due after this much input, or after this many times the state's size. */
#define CHECKPOINT_MIN_INPUT ((int64) 64 * 1024 * 1024)
#define CHECKPOINT_SPACING 4
#define CHECKPOINT_MAX_DELAY_US (5 * USECS_PER_MINUTE)

/* The runner's progress changes only if the transaction commits. */
typedef struct Attempt
{
	Runner *runner;
	Progress progress;
	Stride stride;
} Attempt;

/* Runs in a transaction. */
Runner *
runner_create(const QueryDefinition *definition)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "stream query", ALLOCSET_SMALL_SIZES);
	Progress progress = progress_get(definition);
	bool has_started = checkpoint_exists(definition);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Runner *runner = palloc0(sizeof(Runner));

	runner->context = context;
	runner->definition = definition_copy(definition);
	runner->upstreams = palloc0(sizeof(Runner *) * list_length(definition->inputs));
	runner->kept = palloc0(sizeof(Kept) * (list_length(definition->inputs) + 1));
	runner->last_output = progress.position;
	runner->has_started = has_started;
	runner->progress = progress;
	runner->progress.error = progress.error ? pstrdup(progress.error) : NULL;
	runner->last_input = TIME_NEVER;
	MemoryContextSwitchTo(caller);
	return runner;
}

bool
runner_is_halted(const Runner *runner)
{
	return runner->definition->paused || progress_is_stopped(&runner->progress, runner->definition);
}

int64
runner_position(const Runner *runner)
{
	return runner->pipeline != NULL ? pipeline_position(runner->pipeline) : 0;
}

/* Has it done all that it can until a query that it depends on is resumed? */
bool
runner_is_stalled(const Runner *runner)
{
	return OidIsValid(runner->stalled_by) &&
		   (!runner->has_started || runner->visible_through >= runner->frontier);
}

/* Does its state hold what its output so far adds up to? */
bool
runner_matches_output(const Runner *runner)
{
	return runner->pipeline != NULL && runner->progress.beyond == 0 &&
		   runner_position(runner) >= runner->progress.position;
}

void
runner_publish(const Runner *runner)
{
	const Pipeline *pipeline = runner->pipeline;
	const char *output_error = runner->table.error ? runner->table.error : runner->channel.error;
	QueryStatus status = {.database = MyDatabaseId,
						  .query = runner->definition->query,
						  .version = runner->definition->version,
						  .stalled_by = runner_is_stalled(runner) ? runner->stalled_by : InvalidOid,
						  .halted = runner_is_halted(runner),
						  .overflowing = runner->overflowing,
						  .visible_through = runner->visible_through};

	if (pipeline != NULL)
	{
		status.waiting_for = feed_slowest_input(pipeline->feed);
		status.position = pipeline_position(pipeline);
		status.loaded_at = runner->loaded_at;
		status.recovers = runner->recovers;
		status.has_caught_up = status.position >= runner->ready_at;
		status.rows_in = pipeline->feed->state.rows;
		status.memory_bytes = (int64) feed_memory(pipeline->feed);
		status.counters = arena_shared_pointer(pipeline->counters);
		status.nsteps = list_length(pipeline->plan->steps);
	}
	if (pipeline != NULL && pipeline->view != NULL && runner->visible_through >= runner->ready_at)
	{
		status.view = view_store_handle(pipeline->view);
		status.view_rows = view_store_rows(pipeline->view);
	}
	if (output_error != NULL)
		memcpy(status.output_error, output_error,
			   pg_mbcliplen(output_error, (int) strlen(output_error), STATUS_ERROR_LENGTH - 1));
	status_publish(&status);
}

/* Readers must lose sight of the view and the counters before they go. */
static void
drop_pipeline(Runner *runner)
{
	Pipeline *pipeline = runner->pipeline;

	runner->pipeline = NULL;
	runner->visible_through = 0;
	runner_publish(runner);
	if (pipeline != NULL)
		pipeline_destroy(pipeline);
}

/* Within one version, a query can only be paused, be resumed, or gain or lose readers. */
void
runner_redefine(Runner *runner, const QueryDefinition *definition)
{
	bool needs_rebuilding =
		runner->definition->is_read != definition->is_read && !definition->yields_stream;

	runner->definition->paused = definition->paused;
	runner->definition->attempt = definition->attempt;
	runner->definition->is_read = definition->is_read;
	if (needs_rebuilding)
		drop_pipeline(runner);
}

void
runner_destroy(Runner *runner)
{
	status_withdraw(runner->definition->query);
	if (runner->pipeline != NULL)
		pipeline_destroy(runner->pipeline);
	MemoryContextDelete(runner->context);
}

static void
store_stop(void *arg)
{
	Runner *runner = arg;

	progress_store(&runner->progress);
	if (is_query(runner->progress.query))
		ereport(LOG, (errmsg("continuous query %s has stopped: %s",
							 qualified_name(runner->progress.query), runner->progress.error)));
}

static void
stop(Runner *runner, const ErrorData *error, bool failed)
{
	Progress *progress = &runner->progress;

	if (progress->error != NULL)
		pfree(progress->error);
	progress->error = MemoryContextStrdup(runner->context, error->message);
	progress->sqlstate = error->sqlerrcode;
	progress->failed = failed || error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE;
	progress->stopped_attempt = runner->definition->attempt;
	runner->careful_through = runner->salvage_rows = 0;
	run_transaction(store_stop, runner);
}

/*
 * Returns whether it committed. If not, the pipeline is gone, and "error" is set unless the cause
 * will pass.
 */
static bool
attempt(Attempt *work, TransactionBody body, const Round *round, ErrorData **error)
{
	Runner *runner = work->runner;

	*error = NULL;
	work->progress = runner->progress;
	if (!begin_interruptible(runner->definition->query, round->catalog_version))
		return false;
	*error = try_transaction(body, work);

	bool unwanted = end_interruptible();

	if (*error == NULL)
	{
		runner->progress = work->progress;
		return true;
	}
	drop_pipeline(runner);
	if (error_is_lock_conflict(*error))
		runner->blocked_until = round->started + LOCK_RETRY_US;
	if (unwanted || error_is_lock_conflict(*error))
		*error = NULL;
	return false;
}

static void
load_body(void *arg)
{
	Attempt *work = arg;
	Runner *runner = work->runner;
	int ninputs = list_length(runner->definition->inputs);
	Upstream *upstreams = palloc0(sizeof(Upstream) * ninputs);

	for (int i = 0; i < ninputs; i++)
		if (runner->upstreams[i] != NULL)
			upstreams[i] =
				(Upstream){runner->upstreams[i]->pipeline, &runner->upstreams[i]->progress};
	activity_begin(TASK_LOADING, runner->definition->query);
	limit_lock_waits();
	runner->pipeline = pipeline_create();
	pipeline_load(runner->pipeline, runner->definition, &work->progress, upstreams);
}

static bool
can_load(const Runner *runner)
{
	for (int i = 0; i < list_length(runner->definition->inputs) && !runner->has_started; i++)
		if (runner->upstreams[i] != NULL && !runner_matches_output(runner->upstreams[i]))
			return false;
	return true;
}

/* A checkpoint holds all of a window that the query shares with others. */
static int64
state_size(const Feed *feed)
{
	return (int64) (feed_memory(feed) + graph_memory_saved(feed->graph));
}

static void
load(Runner *runner, const Round *round)
{
	Attempt work = {runner};
	ErrorData *error;

	if (attempt(&work, load_body, round, &error))
	{
		runner->recovers =
			runner->has_started || runner->progress.last_seq > runner->progress.cleared_seq;
		runner->loaded_at = runner_position(runner);
		runner->has_started = true;
		runner->ready_at = Max(round->present, runner->progress.position);
		runner->checkpoint_bytes = state_size(runner->pipeline->feed);
		runner->checkpoint_time = round->started;
		runner->bytes_at_checkpoint = 0;
		runner_publish(runner);
	}
	else if (error != NULL)
		stop(runner, error, true);
}

static void
stride_body(void *arg)
{
	Attempt *work = arg;
	Runner *runner = work->runner;
	const QueryDefinition *definition = runner->definition;

	activity_begin(TASK_PROCESSING, definition->query);
	/* Functions were checked, and may have been inlined, for the previous owner. */
	if (relation_owner(definition->query) != runner->pipeline->owner ||
		plan_rights_have_changed(runner->pipeline->plan))
		ereport(ERROR,
				(errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the query's rights have changed")));
	/* The delivery that follows flushes the WAL for both. */
	if (definition_notifies(definition) || OidIsValid(definition->into_table))
		set_for_transaction("synchronous_commit", "off");
	pipeline_run(runner->pipeline, definition, &work->progress, &work->stride);
}

/*
 * The failed transaction took good output with it. So the query is rebuilt and goes one commit at
 * a time until one fails, and then once more as far as the last good instant of that commit.
 */
static void
handle_failure(Runner *runner, const Stride *stride, const ErrorData *error, bool was_replaying)
{
	if (!definition_has_output(runner->definition) || was_replaying || stride->stop_at > 0 ||
		error->sqlerrcode == ERRCODE_QUERY_CANCELED || (stride->careful && stride->safe_rows == 0))
		stop(runner, error, false);
	else if (stride->careful)
		runner->salvage_rows = stride->safe_rows;
	else
		runner->careful_through = stride->through;
}

static bool
checkpoint_is_due(const Runner *runner, const Round *round)
{
	const Feed *feed = runner->pipeline->feed;
	int64 input = feed->bytes_read - runner->bytes_at_checkpoint;

	if (input == 0 || feed->state.position < runner->progress.position)
		return false;
	if (runner->checkpoint_wanted &&
		(input >= runner->checkpoint_bytes ||
		 round->started - runner->checkpoint_time >= CHECKPOINT_MAX_DELAY_US))
		return true;
	return round->checkpoint ||
		   (input >= CHECKPOINT_MIN_INPUT && input >= CHECKPOINT_SPACING * state_size(feed));
}

static void
take_stride(Runner *runner, const Round *round, bool flush)
{
	int64 position = runner_position(runner);
	bool replaying = position < runner->progress.position;
	Attempt work = {runner, .stride = {.through = round->frontier,
									   .flush = flush,
									   .careful = position < runner->careful_through,
									   .stop_at = runner->salvage_rows}};
	ErrorData *error;

	if (!attempt(&work, stride_body, round, &error))
	{
		if (error != NULL)
			handle_failure(runner, &work.stride, error, replaying);
		return;
	}

	Pipeline *pipeline = runner->pipeline;

	if (work.stride.has_output)
		runner->last_output = runner->progress.position;
	if (!replaying)
		runner->salvage_rows = 0;
	if (pipeline->feed->abandoned)
		drop_pipeline(runner);
	else if (pipeline->flushed_through == pipeline_position(pipeline))
	{
		if (pipeline->view != NULL)
			view_store_publish(pipeline->view);
		runner->visible_through = pipeline->flushed_through;
		runner->flush_at =
			GetCurrentTimestamp() + Min(pipeline->flush_time * FLUSH_SPACING, MAX_FLUSH_DELAY_US);
	}
}

static void
checkpoint_body(void *arg)
{
	Attempt *work = arg;

	activity_begin(TASK_CHECKPOINTING, work->runner->definition->query);
	work->runner->checkpoint_bytes =
		checkpoint_write(work->runner->definition, work->runner->pipeline->feed);
	progress_store(&work->progress);
}

static void
take_checkpoint(Runner *runner, const Round *round)
{
	Attempt work = {runner};
	ErrorData *error;

	if (attempt(&work, checkpoint_body, round, &error))
	{
		runner->checkpoint_time = round->started;
		runner->bytes_at_checkpoint = runner->pipeline->feed->bytes_read;
		runner->checkpoint_wanted = false;
	}
	else if (error != NULL)
		stop(runner, error, false);
}

static bool
is_published(const Runner *runner)
{
	return runner->pipeline != NULL && runner->visible_through == runner_position(runner);
}

/* With nothing to read and nothing due, it is up to date without a transaction. */
static bool
skip_ahead(Runner *runner, const Round *round)
{
	Pipeline *pipeline = runner->pipeline;
	int64 position = runner_position(runner);

	if (round->new_sync || !is_published(runner) || runner->last_input > position ||
		position < runner->progress.position || runner->progress.beyond > 0 ||
		feed_deadline(pipeline->feed) <= round->frontier)
		return false;
	position = Max(position, round->frontier);
	pipeline->feed->state.position = pipeline->flushed_through = position;
	runner->visible_through = runner->progress.position = position;
	return true;
}

void
runner_work(Runner *runner, const Round *round)
{
	if (runner_is_halted(runner) || runner->blocked_until > round->started)
		return;
	runner->blocked_until = 0;
	if (runner->pipeline == NULL && can_load(runner))
		load(runner, round);
	if (runner->pipeline != NULL && !skip_ahead(runner, round))
		take_stride(runner, round,
					round->urgent || round->started >= runner->flush_at ||
						checkpoint_is_due(runner, round));
	if (is_published(runner) && checkpoint_is_due(runner, round))
		take_checkpoint(runner, round);
}

/* When it next needs a round if no commit comes, by the real clock. */
TimestampTz
runner_next_work(const Runner *runner)
{
	if (runner_is_halted(runner) || runner_is_stalled(runner) ||
		(runner->pipeline == NULL && !can_load(runner)))
		return TIME_NEVER;
	if (runner->blocked_until != 0)
		return runner->blocked_until;
	if (runner->pipeline == NULL || runner_position(runner) < runner->frontier)
		return 0;

	int64 deadline =
		my_database()->clock_is_mocked ? TIME_NEVER : feed_deadline(runner->pipeline->feed);

	return is_published(runner) ? deadline : Min(deadline, runner->flush_at);
}
