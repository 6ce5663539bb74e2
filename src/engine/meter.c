#include "postgres.h"

#include <time.h>

#include "utils/memutils.h"

#include "engine/meter.h"

#define NANOSECONDS_PER_SECOND INT64CONST(1000000000)

Meter *
meter_create(dsa_area *area, MemoryContext parent, Meter *home, bool holds_state)
{
	MemoryContext context =
		holds_state ? AllocSetContextCreate(parent, "stream step", 0, 1024, (Size) 1024 * 1024)
					: home->context;
	MemoryContext caller = MemoryContextSwitchTo(context);
	Meter *meter = palloc(sizeof(Meter));

	*meter = (Meter){context, holds_state, .home = home, .users = 1};
	arena_init(&meter->arena, area);
	if (holds_state && area != NULL)
		pool_attach(&meter->pool, context);
	MemoryContextSwitchTo(caller);
	if (home != NULL)
		home->users++;
	return meter;
}

Size
meter_memory(const Meter *meter)
{
	if (!meter->holds_state)
		return 0;
	return MemoryContextMemAllocated(meter->context, true) + meter->arena.bytes + meter->pool.bytes;
}

Size
meter_spilled(const Meter *meter)
{
	return meter->arena.bytes_spilled + meter->pool.bytes_spilled;
}

int64
monotonic_nanoseconds(void)
{
	struct timespec reading;

	clock_gettime(CLOCK_MONOTONIC, &reading);
	return reading.tv_sec * NANOSECONDS_PER_SECOND + reading.tv_nsec;
}

/* One reading of the clock serves both the meter that stops and the one that starts. */
void
stopwatch_switch(Stopwatch *stopwatch, Meter *meter)
{
	if (meter == stopwatch->running)
		return;

	int64 now = monotonic_nanoseconds();

	if (stopwatch->running != NULL)
		stopwatch->running->nanoseconds += now - stopwatch->since;
	*stopwatch = (Stopwatch){meter, now};
}
