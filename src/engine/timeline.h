/* Time in ticks: clocks, lengths and the boundaries of sliding windows. */
#ifndef STREAM_TIMELINE_H
#define STREAM_TIMELINE_H

/* Times stay within MAX_TIME of zero and spans below MAX_SPAN, so their sums cannot overflow. */
#define MAX_TIME (INT64CONST(1) << 62)
#define MAX_SPAN (INT64CONST(1) << 58)
#define TIME_BEGINNING PG_INT64_MIN
#define TIME_NEVER PG_INT64_MAX
#define UNIX_EPOCH ((UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY)

/* Every instant before "time" is complete, and so is the one at it if "closed". */
typedef struct Clock
{
	int64 time;
	bool closed;
} Clock;

#define CLOCK_BEGINNING ((Clock){TIME_BEGINNING, true})

static inline bool
clock_is_earlier(Clock a, Clock b)
{
	return a.time < b.time || (a.time == b.time && !a.closed && b.closed);
}

/* Months and days follow the calendar. */
typedef struct Span
{
	int32 months;
	int32 days;
	int64 ticks;
} Span;

/* The multiples of a step, which has just one of a span's three parts. */
typedef struct Grid
{
	Span step;
	int64 origin; /* multiple 0; on the calendar, in local time */
	Oid time_type;
} Grid;

extern int64 floor_divide(int64 dividend, int64 divisor);
extern bool span_is_zero(Span span);
extern int64 span_estimate(Span span);
extern int64 time_add_span(Oid time_type, int64 time, Span span);

extern int64 grid_index(const Grid *grid, int64 time);
extern int64 grid_boundary(const Grid *grid, int64 index);
extern int64 grid_window_start(const Grid *grid, int64 index, Span range);

#endif
