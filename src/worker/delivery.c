/* Moves a query's output from the log to its table and its channel, exactly once. */
#include "postgres.h"

#include "access/table.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "utils/timestamp.h"

#include "catalog/activity.h"
#include "catalog/fault.h"
#include "catalog/internal.h"
#include "catalog/query_settings.h"
#include "output/message.h"
#include "output/mirror.h"
#include "output/target.h"
#include "worker/interrupt.h"
#include "worker/runner.h"
#include "worker/transaction.h"

#define FIRST_RETRY_US 10000
#define MAX_LOCK_RETRY_US 100000
#define MAX_RETRY_US (10 * USECS_PER_SEC)

typedef struct Delivery
{
	Runner *runner;
	Progress progress;
	void (*send)(struct Delivery *delivery, Relation query);
} Delivery;

static bool
needs_filling(const Runner *runner)
{
	return !runner->definition->yields_stream && !runner->progress.mirror_filled;
}

static bool
table_has_work(const Runner *runner)
{
	if (!OidIsValid(runner->definition->into_table))
		return false;
	if (needs_filling(runner))
		return runner_matches_output(runner);
	return runner->progress.table_seq < runner->progress.last_seq;
}

static bool
channel_has_work(const Runner *runner)
{
	return definition_notifies(runner->definition) &&
		   runner->progress.channel_seq < runner->progress.last_seq;
}

static void
send_to_table(Delivery *delivery, Relation query)
{
	const Runner *runner = delivery->runner;
	const QueryDefinition *definition = runner->definition;
	Progress *progress = &delivery->progress;

	/* Deferred triggers would otherwise fire at commit, as the worker's superuser. */
	AfterTriggerSetState(&(ConstraintsSetStmt){T_ConstraintsSetStmt, NIL, false});
	SPI_connect();
	if (definition->yields_stream)
		append_to_table(query, definition->into_table, progress->table_seq);
	else if (progress->mirror_filled)
		progress->mirror_filled = mirror_update(query, definition, progress->table_seq);
	if (!definition->yields_stream && !progress->mirror_filled && runner_matches_output(runner))
	{
		mirror_fill(query, definition, runner->pipeline->view);
		progress->mirror_filled = true;
	}
	SPI_finish();
	progress->table_seq = progress->last_seq;
}

static void
send_to_channel(Delivery *delivery, Relation query)
{
	Progress *progress = &delivery->progress;

	progress->channel_seq = notify_channel(query, delivery->runner->definition,
										   progress->channel_seq, progress->last_seq);
}

static void
delivery_body(void *arg)
{
	Delivery *delivery = arg;

	activity_begin(TASK_DELIVERING, delivery->progress.query);
	limit_lock_waits();

	Relation query = table_open(delivery->progress.query, AccessShareLock);
	Caller caller = become_query_owner(delivery->runner->definition);

	delivery->send(delivery, query);
	return_to_caller(caller);
	table_close(query, NoLock);
	progress_store(&delivery->progress);
	fault_point(FAULT_DELIVERY_RECORDED);
}

static void
note_outcome(Runner *runner, Outlet *outlet, const ErrorData *error)
{
	bool is_fault = error != NULL && !error_is_lock_conflict(error);

	if (is_fault && outlet->error == NULL)
		ereport(LOG, (errmsg("could not deliver the output of continuous query %u: %s",
							 runner->definition->query, error->message)));
	if (outlet->error != NULL)
		pfree(outlet->error);
	outlet->error = is_fault ? MemoryContextStrdup(runner->context, error->message) : NULL;
	outlet->retry_delay = error == NULL ? 0
										: Min(Max(outlet->retry_delay * 2, FIRST_RETRY_US),
											  is_fault ? MAX_RETRY_US : MAX_LOCK_RETRY_US);
	outlet->retry_at = error == NULL ? 0 : GetCurrentTimestamp() + outlet->retry_delay;
}

static void
try_delivery(Delivery delivery, Outlet *outlet, const Round *round)
{
	Runner *runner = delivery.runner;

	if (outlet->retry_at > round->started && !round->new_sync)
		return;
	/* Until it has been tried again, a sync must not take it for failed. */
	if (!begin_interruptible(runner->definition->query, round->catalog_version))
	{
		note_outcome(runner, outlet, NULL);
		return;
	}

	ErrorData *error = try_transaction(delivery_body, &delivery);

	if (error == NULL)
	{
		fault_point(FAULT_DELIVERY_COMMITTED);
		runner->progress = delivery.progress;
	}
	note_outcome(runner, outlet, end_interruptible() ? NULL : error);
}

void
deliver_output(Runner *runner, const Round *round)
{
	if (channel_has_work(runner))
		try_delivery((Delivery){runner, runner->progress, send_to_channel}, &runner->channel,
					 round);
	if (table_has_work(runner))
		try_delivery((Delivery){runner, runner->progress, send_to_table}, &runner->table, round);
}

/* An outlet that fails is not waited for; one that is merely locked is. */
bool
delivered_through(const Runner *runner, int64 seq)
{
	const Progress *progress = &runner->progress;
	bool table_waits =
		table_has_work(runner) && (needs_filling(runner) || progress->table_seq < seq);
	bool channel_waits = channel_has_work(runner) && progress->channel_seq < seq;

	return (!table_waits || runner->table.error != NULL) &&
		   (!channel_waits || runner->channel.error != NULL);
}

TimestampTz
next_delivery(const Runner *runner)
{
	TimestampTz table = table_has_work(runner) ? runner->table.retry_at : TIME_NEVER;
	TimestampTz channel = channel_has_work(runner) ? runner->channel.retry_at : TIME_NEVER;

	return Min(table, channel);
}
