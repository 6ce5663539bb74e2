/*
 * A stream's clock in event time, as it follows from the commits and their tickets. A query tells
 * its readers of its own clock in the same terms.
 */
#ifndef STREAM_STREAM_CLOCK_H
#define STREAM_STREAM_CLOCK_H

#include "engine/timeline.h"
#include "log/log.h"
#include "log/time_scale.h"

typedef struct StreamClock
{
	Clock now;
	int64 idle_at;	 /* the ticket from which an open instant closes by itself */
	int64 max_delay; /* if not 0, the server's clock draws it along, this far behind */
	int64 limit;	 /* but it stops short of this time */
} StreamClock;

#define STREAM_CLOCK_BEGINNING ((StreamClock){CLOCK_BEGINNING, 0, 0, TIME_NEVER})

/* The greatest timestamp in a commit, or in those that a base entry stands for. */
static inline int64
commit_latest_time(const LogEntry *commit)
{
	return commit->clock + commit->lead;
}

/* Lets the server's clock run on to a ticket. The first leaves a new instant open for a commit. */
extern void stream_clock_follow(StreamClock *clock, TimeScale *scale, int64 ticket);
extern void stream_clock_pass(StreamClock *clock, TimeScale *scale, int64 ticket);

/* Takes a commit that it has followed the server's clock to. */
extern void stream_clock_commit(StreamClock *clock, TimeScale *scale, const LogEntry *commit);

/* The ticket by which it has reached a time with no further input, or TIME_NEVER. */
extern int64 stream_clock_reaches(const StreamClock *clock, TimeScale *scale, int64 time);

/* In a base entry or a mark, all but the limit. */
extern void stream_clock_store(const StreamClock *clock, LogEntry *entry);
extern StreamClock stream_clock_load(const LogEntry *entry);

#endif
