/* The operators of one step, and the time and memory that they use. */
#ifndef STREAM_METER_H
#define STREAM_METER_H

#include "nodes/pg_list.h"

#include "engine/arena.h"
#include "engine/pool.h"

typedef struct Meter
{
	MemoryContext context; /* its own only if it holds state, as each costs a kilobyte */
	bool holds_state;
	bool may_skip; /* rows that raise an error */
	Arena arena;
	Pool pool; /* of its own context, in the worker */
	int64 nanoseconds;
	int64 rows_in; /* from other steps */

	List *operators;	/* as they were created */
	struct Meter *home; /* holds its plan; or NULL */
	int users;			/* queries, or for a home its steps too */
	struct Meter *twin; /* what takes its place, while graphs are being joined */
} Meter;

/* Charges each moment to one meter at most, so a step is not charged for those that it feeds. */
typedef struct Stopwatch
{
	Meter *running; /* or NULL */
	int64 since;
} Stopwatch;

extern Meter *meter_create(dsa_area *area, MemoryContext parent, Meter *home, bool holds_state);
extern Size meter_memory(const Meter *meter);
extern Size meter_spilled(const Meter *meter);
extern int64 monotonic_nanoseconds(void);
extern void stopwatch_switch(Stopwatch *stopwatch, Meter *meter);

#endif
