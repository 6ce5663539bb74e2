/*
 * Takes a stream's commits from the log, gives their rows instants, and pushes them into a graph.
 * What it does depends on the log alone, so live work, history and recovery are one and the same.
 */
#ifndef STREAM_FEED_H
#define STREAM_FEED_H

#include "plan/plan.h"

typedef struct FeedState
{
	int64 position; /* the ticket up to which the log has been read */
	Clock clock;
	int64 idle_at; /* the ticket at which the open instant closes by itself */
	int64 rows;
} FeedState;

/* Called when an instant's output is complete. Returns false to abandon the run and the graph. */
typedef bool (*InstantObserver)(void *arg);

typedef struct FeedRun
{
	int64 through; /* a ticket */
	bool one_commit;
	InstantObserver observer; /* optional, and slow */
	void *arg;
} FeedRun;

typedef struct Feed
{
	FeedState state;
	int64 bytes_read;
	Graph *graph;
	const ViewStore *view; /* counts toward the memory limit; may be NULL */
	Oid stream;
	bool unlogged;
	AttrNumber time_column;
	AttrNumber *attnums;
	bool shows_commits; /* an open instant is flushed after each commit */

	Batch *batch;
	MemoryContext chunks; /* what the batch points into */
	FeedRun run;
	int64 pushed_through;
	bool abandoned;
} Feed;

extern Feed *feed_create(const QueryPlan *plan, Graph *graph);
extern void feed_run(Feed *feed, FeedRun run);
extern int64 feed_deadline(const Feed *feed);
extern Size feed_memory(const Feed *feed);

#endif
