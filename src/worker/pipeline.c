#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/fault.h"
#include "catalog/query_settings.h"
#include "catalog/shared.h"
#include "worker/checkpoint.h"
#include "worker/first_state.h"
#include "worker/pipeline.h"

typedef struct Watch
{
	Pipeline *pipeline;
	Stride *stride;
	int64 first_seq;
} Watch;

Pipeline *
pipeline_create(void)
{
	dsa_area *area = shared_area();
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Graph *graph = graph_create(area);
	Pipeline *pipeline = MemoryContextAllocZero(graph->context, sizeof(Pipeline));

	MemoryContextSwitchTo(caller);
	pipeline->graph = graph;
	return pipeline;
}

void
pipeline_destroy(Pipeline *pipeline)
{
	if (pipeline->view != NULL)
		view_store_release(pipeline->view);
	graph_destroy(pipeline->graph);
}

/* A mirror alone needs only the state after each flush; others are told of every instant. */
static bool
reports_changes(const QueryDefinition *definition)
{
	return !definition->yields_stream && (definition_notifies(definition) || definition->is_read);
}

static void
build(Pipeline *pipeline, const QueryDefinition *definition, QueryPlan *plan)
{
	ListCell *cell;

	plan_check_policies(plan, definition);
	foreach(cell, plan->inputs)
		if (list_length(plan->inputs) != list_length(definition->inputs) ||
			((PlanInput *) lfirst(cell))->relation !=
				list_nth_oid(definition->inputs, foreach_current_index(cell)))
			ereport(ERROR,
					(errcode(ERRCODE_DATA_CORRUPTED), errmsg("the query's inputs have changed")));
	pipeline->plan = plan;
	pipeline->operators =
		plan_build(plan, pipeline->graph, reports_changes(definition), definition->query);
	pipeline->counters = arena_allocate(&graph_own_meter(pipeline->graph)->arena,
										sizeof(StepCounters) * list_length(plan->steps));

	Operator *last = pipeline->operators[plan->root->number];

	if (!definition->yields_stream)
	{
		pipeline->view = view_store_create(shared_area(), shared->tranche);
		last = view_create(last, pipeline->view, definition->key);
	}
	if (reports_changes(definition))
	{
		last = difference_create(last, DIFFERENCE_BOTH);
		last->every_instant = true;
	}
	if (definition_has_output(definition))
		sink_create(last, output_receive, &pipeline->output);
	pipeline->output = (OutputWriter){.query = definition->query,
									  .pending = batch_create(last->desc),
									  .muted = true,
									  .marked_seq = -1};
	pipeline->feed = feed_create(plan, definition->log_ids, pipeline->operators);
	pipeline->feed->view = pipeline->view;
	pipeline->feed->shows_commits = reports_changes(definition);
}

/* Once for each transaction, so that neither a batch nor an idle query pays for it. */
static void
update_counters(Pipeline *pipeline)
{
	for (int i = 0; i < list_length(pipeline->plan->steps); i++)
	{
		const Meter *meter = plan_step_meter(pipeline->graph, i);

		pipeline->counters[i] = (StepCounters){pipeline->operators[i]->rows_out, meter->nanoseconds,
											   (int64) meter_memory(meter)};
	}
}

/* Brings a new pipeline to the query's checkpoint. "upstreams" is needed if it has none. */
void
pipeline_load(Pipeline *pipeline, const QueryDefinition *definition, Progress *progress,
			  const Upstream *upstreams)
{
	Relation relation = table_open(definition->query, AccessShareLock);

	/* The lock shows the rule as it is now, which the worker may not have caught up with. */
	if (definition_get(definition->query)->version != definition->version)
		ereport(ERROR,
				(errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the query has been replaced")));

	Caller caller = become_query_owner(definition);
	MemoryContext previous = MemoryContextSwitchTo(pipeline->graph->context);
	Query *query = stored_select(relation);
	bool is_new = !checkpoint_exists(definition);

	AcquireRewriteLocks(query, true, false);
	pipeline->owner = GetUserId();
	build(pipeline, definition, plan_query(query, NULL, NIL));
	MemoryContextSwitchTo(previous);
	plan_check_access(pipeline->plan, pipeline->owner);
	if (is_new)
		load_first_state(pipeline, definition, progress, upstreams);
	else
		checkpoint_load(definition, pipeline->feed);
	graph_flush(pipeline->graph);
	graph_advance(pipeline->graph, pipeline->feed->state.clock);
	return_to_caller(caller);
	update_counters(pipeline);
	/* The other queries will move on, so this is the only record of where it started. */
	if (is_new && !pipeline->feed->direct)
		checkpoint_write(definition, pipeline->feed);
	table_close(relation, NoLock);
}

static void
mark_clock(void *arg, int64 ticket)
{
	Pipeline *pipeline = ((Watch *) arg)->pipeline;

	output_mark_clock(&pipeline->output, ticket, feed_reported_clock(pipeline->feed));
}

static bool
watch_instant(void *arg)
{
	Watch *watch = arg;
	Stride *stride = watch->stride;

	stride->safe_rows = watch->pipeline->output.last_seq - watch->first_seq;
	return stride->stop_at == 0 || stride->safe_rows < stride->stop_at;
}

static void
flush(Pipeline *pipeline)
{
	TimestampTz start = GetCurrentTimestamp();

	graph_flush(pipeline->graph);
	pipeline->flush_time = GetCurrentTimestamp() - start;
	pipeline->flushed_through = pipeline_position(pipeline);
}

static void
record_output(Pipeline *pipeline, Progress *progress, Stride *stride)
{
	OutputWriter *output = &pipeline->output;
	int64 rows = output->last_seq - progress->last_seq;

	stride->has_output = rows > 0 || output->marks > 0 || output->skip != progress->beyond ||
						 pipeline->feed->was_cleared;
	output_flush(output);
	progress->last_seq = output->last_seq;
	if (pipeline->feed->was_cleared)
		progress->cleared_seq = progress->last_seq;
	if (pipeline->feed->abandoned)
		progress->beyond += rows;
	else
	{
		progress->position = pipeline_position(pipeline);
		progress->beyond = output->skip;
	}
	/* A replay of commits that gave no output gives none, so they need no record. */
	if (stride->has_output)
		progress_store(progress);
	fault_point(FAULT_OUTPUT_RECORDED);
}

/* Up to the recorded position it replays in silence, and stops there. */
void
pipeline_run(Pipeline *pipeline, const QueryDefinition *definition, Progress *progress,
			 Stride *stride)
{
	OutputWriter *output = &pipeline->output;
	Watch watch = {pipeline, stride, progress->last_seq};
	FeedRun run = {.through = stride->through, .arg = &watch};
	Caller caller = become_query_owner(definition);

	plan_check_access(pipeline->plan, GetUserId());
	output->muted = pipeline_position(pipeline) < progress->position;
	output->skip = progress->beyond;
	output->last_seq = progress->last_seq;
	output->written_at = stride->through;
	output->marks = 0;
	if (definition->is_read && definition->time_kind == TIME_EVENT)
		run.after_event = mark_clock;
	if (output->muted)
		run.through = Min(run.through, progress->position);
	else if (stride->careful)
	{
		run.one_commit = true;
		run.after_instant =
			definition->yields_stream || reports_changes(definition) ? watch_instant : NULL;
	}
	feed_run(pipeline->feed, run);
	if (!pipeline->feed->abandoned && (stride->flush || definition_has_output(definition)))
		flush(pipeline);
	return_to_caller(caller);
	update_counters(pipeline);
	if (!output->muted)
		record_output(pipeline, progress, stride);
}
