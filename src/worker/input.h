/* One input of a running query: a stream's commits, a table's changes or another query's output. */
#ifndef STREAM_INPUT_H
#define STREAM_INPUT_H

#include "log/admission.h"
#include "output/output_log.h"
#include "plan/plan.h"

/* How far another query has got. */
typedef struct UpstreamMark
{
	int64 position;
	StreamClock clock;
	int64 seq;
} UpstreamMark;

/* What a checkpoint keeps. */
typedef struct InputState
{
	int64 origin;		   /* the ticket or seq after which the query has seen all of a stream */
	int64 position;		   /* commits up to this ticket were in the state that it started from */
	int64 own_through;	   /* of a table: up to here, other queries' captures of it may differ */
	int64 partial_through; /* of a stream: up to here, it leaves out rows that others may need */
	StreamClock clock;	   /* in event time */
	int64 seq;			   /* of a query: the last row that has been taken */
	int64 released_seq;	   /* and the last that it had given by the feed's position */

	/*
	 * Up to where it was when this one was attached, a derived stream has no marks of its clock,
	 * and is taken from one further instant to the next. The ticket of that, or 0.
	 */
	UpstreamMark attached;
	int64 next_reopening;

	pg_prng_state random; /* while it is sampled */
} InputState;

typedef struct Input
{
	InputState state;
	const PlanInput *plan;
	Oid log_id;
	bool unlogged;
	AttrNumber *attnums;
	Operator *source;
	Batch *batch;		 /* rows that have been read, and not yet sent on */
	Admission admission; /* fills it */
	struct Feed *feed;
	RowQueue *waiting; /* a stream's rows that are ahead of the query's clock; or NULL */

	/* During a run. */
	Log log;
	LogScan entries;
	const LogEntry *entry; /* the next, or NULL */
	OutputReader *output;
	int next_output; /* in the batch */
} Input;

extern void input_init(Input *input, const PlanInput *plan, Oid log_id, Operator *source);
extern void input_open(Input *input, int64 after, int64 through);
extern void input_close(Input *input);
extern void input_find_reopening(Input *input, int64 after);
extern void input_persist(Input *input, Archive *archive);

/* The rows that wait for the query's clock are those of this batch from "first" to "end". */
extern Batch *input_peek(Input *input, int *first, int *end);
extern void input_consume(Input *input, int count);

static inline bool
input_has_event_time(const Input *input)
{
	return input->plan->time_kind == TIME_EVENT;
}

static inline bool
input_has_entry(const Input *input, int64 ticket)
{
	return input->entry != NULL && input->entry->key == ticket;
}

/* The truncation that a stream's history starts with has nothing to clear. */
static inline bool
input_truncates(const Input *input, int64 ticket)
{
	return input_has_entry(input, ticket) && (input->entry->flags & LOG_TRUNCATES) &&
		   (input->plan->kind == INPUT_QUERY || ticket != input->state.position + 1);
}

#endif
