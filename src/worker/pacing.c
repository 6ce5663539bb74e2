#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/activity.h"
#include "catalog/shared.h"
#include "worker/approximator.h"
#include "worker/checkpoint.h"
#include "worker/pacing.h"
#include "worker/transaction.h"

/* A checkpoint is due after this much input, or after this many times the state's size. */
#define CHECKPOINT_MIN_INPUT ((int64) 64 * 1024 * 1024)
#define CHECKPOINT_SPACING 4
#define CHECKPOINT_MAX_DELAY_US (5 * USECS_PER_MINUTE)

/* Recovery repeats the work since the last one, so one is also due by the time that this took. */
#define CHECKPOINT_MIN_WORK_US (4 * USECS_PER_SEC)
#define CHECKPOINT_BYTES_PER_WORK_US 150

/* A recovery may repeat all that work, and should end before the next one is due. */
#define CATCH_UP_PATIENCE 2

/* After a long one the queries get time to catch up, so that the delays do not add up. */
#define LONG_CHECKPOINT_US 250000
#define CHECKPOINT_RESPITE 2

static TimestampTz respite_end;

static void
stride_body(Cohort *cohort, Stride *stride)
{
	ListCell *cell;
	bool is_delivered = true;

	foreach(cell, cohort->members)
	{
		const QueryDefinition *definition = ((Pipeline *) lfirst(cell))->definition;

		is_delivered &= definition_notifies(definition) || OidIsValid(definition->into_table);
	}

	activity_begin(TASK_PROCESSING, cohort_leader(cohort)->definition->query);
	/* The delivery that follows flushes the WAL for both. */
	if (is_delivered)
		set_for_transaction("synchronous_commit", "off");

	TimestampTz start = GetCurrentTimestamp();

	cohort_run(cohort, stride);
	cohort->unsaved_work += GetCurrentTimestamp() - start;
}

static void
take_stride(Runner *runner, const Round *round, int64 flush_from)
{
	Cohort *cohort = runner->pipeline->cohort;
	bool replaying = runner_position(runner) < runner->progress.position;
	Stride stride = {.through = round->frontier,
					 .slice = round->slice,
					 .flush_from = flush_from,
					 .careful = runner_position(runner) < runner->careful_through,
					 .stop_at = runner->salvage_rows};
	ListCell *cell;

	if (!runner_attempt(runner, round, stride_body, &stride))
		return;
	if (!replaying)
		runner->salvage_rows = 0;
	foreach(cell, cohort->members)
	{
		Pipeline *member = lfirst(cell);

		if (member->has_output)
			member->runner->last_output = member->progress.position;
		if (cohort->feed->abandoned || !cohort_is_flushed(cohort))
			continue;
		if (member->view != NULL)
		{
			/* That frees the rows of the version before. */
			view_store_publish(member->view);
			member->memory_bytes = pipeline_memory(member);
		}
		/* Those who have waited for it to catch up should not wait for a checkpoint as well. */
		if (member->runner->visible_through < member->runner->ready_at &&
			cohort->flushed_through >= member->runner->ready_at &&
			cohort->unsaved_work >= LONG_CHECKPOINT_US)
			respite_end = Max(respite_end, GetCurrentTimestamp() + LONG_CHECKPOINT_US);
		member->runner->visible_through = cohort->flushed_through;
	}
	if (cohort->feed->abandoned)
		runner_drop_pipeline(runner);
}

/* The members save together, so that they can recover together. */
static bool
checkpoint_is_due(Cohort *cohort, const Round *round)
{
	int64 input = cohort->feed->bytes_read - cohort->bytes_at_checkpoint;
	bool is_much = input >= CHECKPOINT_MIN_INPUT || cohort->unsaved_work >= CHECKPOINT_MIN_WORK_US;
	int64 size = 0;
	int patience = 1;
	bool wanted = false;
	ListCell *cell;

	cohort->awaits_respite = false;
	foreach(cell, cohort->members)
	{
		Pipeline *member = lfirst(cell);

		if (input == 0 || pipeline_position(member) < member->runner->progress.position)
			return false;
		wanted |= member->runner->checkpoint_wanted;
		if (member->runner->visible_through < member->runner->ready_at)
			patience = CATCH_UP_PATIENCE;
		size += is_much ? pipeline_state_size(member) : 0;
	}
	if (wanted && (input >= cohort->checkpoint_bytes ||
				   round->started - cohort->checkpoint_time >= CHECKPOINT_MAX_DELAY_US))
		return true;

	bool is_due = input >= patience * Max(CHECKPOINT_MIN_INPUT, CHECKPOINT_SPACING * size) ||
				  cohort->unsaved_work >=
					  patience * Max(CHECKPOINT_MIN_WORK_US, size / CHECKPOINT_BYTES_PER_WORK_US);

	cohort->awaits_respite = is_due && round->started < respite_end;
	return round->checkpoint || (is_due && !cohort->awaits_respite);
}

static void
checkpoint_body(Cohort *cohort, Stride *stride)
{
	ListCell *cell;

	cohort->checkpoint_bytes = 0;
	foreach(cell, cohort->members)
	{
		Pipeline *member = cohort->at_work = lfirst(cell);

		activity_begin(TASK_CHECKPOINTING, member->definition->query);
		cohort->checkpoint_bytes +=
			checkpoint_write(member->definition, cohort->feed, member->meters);
		progress_store(&member->progress);
	}
	cohort->at_work = NULL;
}

static void
take_checkpoint(Runner *runner, const Round *round)
{
	Cohort *cohort = runner->pipeline->cohort;
	TimestampTz start = GetCurrentTimestamp();
	ListCell *cell;

	if (!runner_attempt(runner, round, checkpoint_body, NULL))
		return;

	int64 duration = GetCurrentTimestamp() - start;

	if (duration >= LONG_CHECKPOINT_US)
		respite_end = start + (1 + CHECKPOINT_RESPITE) * duration;
	cohort->checkpoint_time = round->started;
	cohort->unsaved_work = 0;
	cohort->bytes_at_checkpoint = cohort->feed->bytes_read;
	foreach(cell, cohort->members)
		((Pipeline *) lfirst(cell))->runner->checkpoint_wanted = false;
}

static bool
is_published(const Cohort *cohort)
{
	ListCell *cell;

	foreach(cell, cohort->members)
		if (((Pipeline *) lfirst(cell))->runner->visible_through != cohort->feed->state.position)
			return false;
	return true;
}

/* With nothing to read and nothing due, it is up to date without a transaction. */
static bool
skip_ahead(Cohort *cohort, const Round *round)
{
	int64 position = cohort->feed->state.position;
	ListCell *cell;

	foreach(cell, cohort->members)
	{
		const Runner *runner = ((Pipeline *) lfirst(cell))->runner;

		if (runner->last_input > position || position < runner->progress.position ||
			runner->progress.beyond > 0)
			return false;
	}
	if (round->new_sync || !is_published(cohort) || feed_deadline(cohort->feed) <= round->frontier)
		return false;
	position = Max(position, round->frontier);
	cohort->feed->state.position = cohort->flushed_through = position;
	foreach(cell, cohort->members)
	{
		Runner *runner = ((Pipeline *) lfirst(cell))->runner;

		runner->visible_through = runner->progress.position = position;
	}
	return true;
}

/* Those who wait gain nothing by a flush before a member has caught up and shows its view. */
static int64
next_flush(Cohort *cohort, const Round *round)
{
	int64 position = TIME_NEVER;
	ListCell *cell;

	if (round->started >= cohort->flush_at || checkpoint_is_due(cohort, round))
		return TIME_BEGINNING;
	foreach(cell, round->urgent ? cohort->members : NIL)
		position = Min(position, ((Pipeline *) lfirst(cell))->runner->ready_at);
	return position;
}

void
advance_cohort(Runner *runner, const Round *round)
{
	Cohort *cohort = runner->pipeline->cohort;

	if (!skip_ahead(cohort, round))
		take_stride(runner, round, next_flush(cohort, round));
	if (runner->pipeline != NULL && is_published(cohort) && checkpoint_is_due(cohort, round))
		take_checkpoint(runner, round);
	if (runner->pipeline != NULL && cohort->feed->state.approximation.memory > 0)
		approximator_keep_budget(runner, round);
}

/* When it next needs a round if no commit comes, by the real clock. */
TimestampTz
cohort_next_work(const Runner *runner)
{
	const Cohort *cohort = runner->pipeline->cohort;

	if (runner_position(runner) < runner->frontier)
		return 0;

	int64 deadline = my_database()->clock_is_mocked ? TIME_NEVER : feed_deadline(cohort->feed);

	if (cohort->awaits_respite)
		deadline = Min(deadline, respite_end);
	return is_published(cohort) ? deadline : Min(deadline, cohort->flush_at);
}
