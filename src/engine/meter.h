/* The time and memory that the operators of one step use. */
#ifndef STREAM_METER_H
#define STREAM_METER_H

#include "engine/arena.h"

typedef struct Meter
{
	MemoryContext context; /* its own only if it holds state, as each costs a kilobyte */
	bool holds_state;
	Arena arena;
	int64 nanoseconds;
} Meter;

/* Charges each moment to one meter at most, so a step is not charged for those that it feeds. */
typedef struct Stopwatch
{
	Meter *running; /* or NULL */
	int64 since;
} Stopwatch;

extern Meter *meter_create(dsa_area *area, bool holds_state);
extern Size meter_memory(const Meter *meter);
extern void stopwatch_switch(Stopwatch *stopwatch, Meter *meter);

#endif
