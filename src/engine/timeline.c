#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "engine/timeline.h"

int64
floor_divide(int64 dividend, int64 divisor)
{
	return dividend / divisor - (dividend % divisor < 0);
}

static bool
on_calendar(Span span)
{
	return span.months != 0 || span.days != 0;
}

bool
span_is_zero(Span span)
{
	return !on_calendar(span) && span.ticks == 0;
}

int64
span_estimate(Span span)
{
	return ((int64) span.months * DAYS_PER_MONTH + span.days) * USECS_PER_DAY + span.ticks;
}

/* A timestamptz follows the TimeZone setting. */
int64
time_add_span(Oid time_type, int64 time, Span span)
{
	if (!on_calendar(span))
		return time + span.ticks;

	Interval interval = {.month = span.months, .day = span.days, .time = span.ticks};

	return DatumGetInt64(DirectFunctionCall2(time_type == TIMESTAMPTZOID ? timestamptz_pl_interval
																		 : timestamp_pl_interval,
											 Int64GetDatum(time), IntervalPGetDatum(&interval)));
}

static int64
convert_zone(const Grid *grid, PGFunction conversion, int64 time)
{
	if (grid->time_type != TIMESTAMPTZOID)
		return time;
	return DatumGetInt64(DirectFunctionCall1(conversion, Int64GetDatum(time)));
}

/* The boundary less a span, worked out in local time so that midnight stays midnight. */
int64
grid_window_start(const Grid *grid, int64 index, Span range)
{
	if (!on_calendar(grid->step))
		return grid->origin + index * grid->step.ticks - range.ticks;

	Span forward = {(int32) (grid->step.months * index), (int32) (grid->step.days * index), 0};
	int64 local = time_add_span(TIMESTAMPOID, grid->origin, forward);

	local = time_add_span(TIMESTAMPOID, local, (Span){-range.months, -range.days, 0});
	return convert_zone(grid, timestamp_timestamptz, local) - range.ticks;
}

int64
grid_boundary(const Grid *grid, int64 index)
{
	return grid_window_start(grid, index, (Span){0});
}

static int64
month_number(int64 local)
{
	int year;
	int month;
	int day;

	j2date((int) floor_divide(local, USECS_PER_DAY) + POSTGRES_EPOCH_JDATE, &year, &month, &day);
	return (int64) year * MONTHS_PER_YEAR + month;
}

/* The number of the last boundary at or before "time". */
int64
grid_index(const Grid *grid, int64 time)
{
	if (!on_calendar(grid->step))
		return floor_divide(time - grid->origin, grid->step.ticks);

	int64 local = convert_zone(grid, timestamptz_timestamp, time);
	int64 index =
		grid->step.months != 0
			? floor_divide(month_number(local) - month_number(grid->origin), grid->step.months)
			: floor_divide(local - grid->origin, grid->step.days * USECS_PER_DAY);

	/* Where the clocks go back over midnight, the day starts at the second one. */
	return grid_boundary(grid, index) > time ? index - 1 : index;
}
