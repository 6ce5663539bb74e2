/* A query's state in memory: its feed, operators and results. It can be dropped at any time. */
#ifndef STREAM_PIPELINE_H
#define STREAM_PIPELINE_H

#include "catalog/progress.h"
#include "catalog/status.h"
#include "output/output_log.h"
#include "worker/feed.h"

typedef struct Pipeline
{
	Graph *graph; /* its context holds the pipeline too */
	Feed *feed;
	ViewStore *view; /* NULL for a stream */
	OutputWriter output;
	Oid owner;
	QueryPlan *plan;
	Operator **operators;	/* the last of each step */
	StepCounters *counters; /* in shared memory, by step */
	int64 flush_time;		/* what the last flush took, in microseconds */
	int64 flushed_through;
} Pipeline;

/* A query that is an input of another, as that starts. */
typedef struct Upstream
{
	const Pipeline *pipeline;
	const Progress *progress;
} Upstream;

/* What a pipeline is asked to do in one transaction. */
typedef struct Stride
{
	int64 through;
	bool flush;
	bool has_output; /* result */

	/* To find the instant that fails: take one commit, and count the output instant by instant. */
	bool careful;
	int64 safe_rows; /* result: the output of the instants that went well */
	int64 stop_at;	 /* if not 0, give up after that much output */
} Stride;

extern Pipeline *pipeline_create(void);
extern void pipeline_load(Pipeline *pipeline, const QueryDefinition *definition, Progress *progress,
						  const Upstream *upstreams);
extern void pipeline_run(Pipeline *pipeline, const QueryDefinition *definition, Progress *progress,
						 Stride *stride);
extern void pipeline_destroy(Pipeline *pipeline);

static inline int64
pipeline_position(const Pipeline *pipeline)
{
	return pipeline->feed->state.position;
}

#endif
