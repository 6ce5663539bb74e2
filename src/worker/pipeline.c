#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/query_settings.h"
#include "catalog/shared.h"
#include "worker/checkpoint.h"
#include "worker/pipeline.h"

typedef struct Watch
{
	const OutputWriter *output;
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

/* A mirror alone needs only the state after each flush; a channel is told of every instant. */
static void
build(Pipeline *pipeline, const QueryDefinition *definition, const QueryPlan *plan)
{
	bool reports_changes = !definition->yields_stream && definition_notifies(definition);
	Operator *last = plan_build(plan, pipeline->graph, reports_changes, definition->emits_after);

	if (!definition->yields_stream)
	{
		pipeline->view = view_store_create(shared_area(), shared->tranche);
		last = view_create(last, pipeline->view, definition->key);
	}
	if (reports_changes)
		last = difference_create(last, DIFFERENCE_BOTH);
	if (definition_has_output(definition))
		sink_create(last, output_receive, &pipeline->output);
	pipeline->output = (OutputWriter){
		.query = definition->query, .pending = batch_create(last->desc), .muted = true};
	pipeline->feed = feed_create(plan, pipeline->graph);
	pipeline->feed->view = pipeline->view;
	pipeline->feed->shows_commits = reports_changes;
	pipeline->columns = plan->columns;
}

/* A crash has emptied the unlogged log. The query starts again, and its mirror must follow. */
static void
start_afresh(Pipeline *pipeline, Progress *progress)
{
	if (!pipeline->feed->unlogged)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("the query has no checkpoint")));
	checkpoint_write_empty(progress->query, true, (HistoryStart){.clock = TIME_BEGINNING});
	progress->beyond = 0;
	progress->mirror_filled = false;
	progress_store(progress);
}

/* Brings a new pipeline to the query's checkpoint. */
void
pipeline_load(Pipeline *pipeline, const QueryDefinition *definition, Progress *progress)
{
	Relation relation = table_open(definition->query, AccessShareLock);
	Caller caller = become_query_owner(definition);
	MemoryContext previous = MemoryContextSwitchTo(pipeline->graph->context);
	Query *query = stored_select(relation);

	AcquireRewriteLocks(query, true, false);
	pipeline->owner = GetUserId();
	build(pipeline, definition, plan_query(query, NULL, NIL));
	MemoryContextSwitchTo(previous);
	plan_check_privileges(definition->input, pipeline->columns, pipeline->owner);
	if (!checkpoint_load(definition->query, pipeline->feed))
		start_afresh(pipeline, progress);
	graph_flush(pipeline->graph);
	graph_advance(pipeline->graph, pipeline->feed->state.clock);
	return_to_caller(caller);
	table_close(relation, NoLock);
}

static bool
watch_instant(void *arg)
{
	Watch *watch = arg;
	Stride *stride = watch->stride;

	stride->safe_rows = watch->output->last_seq - watch->first_seq;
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
record_output(Pipeline *pipeline, Progress *progress)
{
	OutputWriter *output = &pipeline->output;
	int64 rows = output->last_seq - progress->last_seq;
	bool changed = rows > 0 || output->skip != progress->beyond;

	output_flush(output);
	progress->last_seq = output->last_seq;
	if (pipeline->feed->abandoned)
		progress->beyond += rows;
	else
	{
		progress->position = pipeline_position(pipeline);
		progress->beyond = output->skip;
	}
	/* A replay of commits that gave no output gives none, so they need no record. */
	if (changed)
		progress_store(progress);
}

/* Up to the recorded position it replays in silence, and stops there. */
void
pipeline_run(Pipeline *pipeline, const QueryDefinition *definition, Progress *progress,
			 Stride *stride)
{
	OutputWriter *output = &pipeline->output;
	Watch watch = {output, stride, progress->last_seq};
	FeedRun run = {.through = stride->through, .arg = &watch};
	Caller caller = become_query_owner(definition);

	plan_check_privileges(definition->input, pipeline->columns, GetUserId());
	output->muted = pipeline_position(pipeline) < progress->position;
	output->skip = progress->beyond;
	output->last_seq = progress->last_seq;
	output->written_at = stride->through;
	if (output->muted)
		run.through = Min(run.through, progress->position);
	else if (stride->careful)
	{
		run.one_commit = true;
		run.observer = definition_has_messages(definition) ? watch_instant : NULL;
	}
	feed_run(pipeline->feed, run);
	if (!pipeline->feed->abandoned && (stride->flush || definition_has_output(definition)))
		flush(pipeline);
	return_to_caller(caller);
	if (!output->muted)
		record_output(pipeline, progress);
}
