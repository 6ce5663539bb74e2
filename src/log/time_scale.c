#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "engine/timeline.h"
#include "log/time_scale.h"

TimeScale *
time_scale_create(List *streams)
{
	TimeScale *scale = palloc0(sizeof(TimeScale));

	scale->streams = list_copy(streams);
	scale->options = palloc(sizeof(StreamOptions) * list_length(streams));
	return scale;
}

void
time_scale_load(TimeScale *scale)
{
	for (int i = 0; !scale->loaded && i < list_length(scale->streams); i++)
		scale->options[i] = stream_options_read(list_nth_oid(scale->streams, i));
	scale->loaded = true;
}

static int64
zone_offset(const StreamOptions *options, TimestampTz time)
{
	return stream_local_time(options, time) - time;
}

/* The last time before "end" with the offset that "start" has. The one at "end" differs. */
static TimestampTz
last_before_shift(const StreamOptions *options, TimestampTz start, TimestampTz end)
{
	int64 offset = zone_offset(options, start);

	while (end - start > 1)
	{
		TimestampTz middle = start + (end - start) / 2;

		*(zone_offset(options, middle) == offset ? &start : &end) = middle;
	}
	return start;
}

/* While an hour is repeated, it stands at that hour's end. */
static int64
greatest_local_time(const StreamOptions *options, TimestampTz time)
{
	int64 offset = zone_offset(options, time);
	int64 setback = zone_offset(options, time - USECS_PER_DAY) - offset;

	if (setback <= 0 || zone_offset(options, time - setback) == offset)
		return time + offset;
	return last_before_shift(options, time - setback, time) + offset + setback;
}

static int64
read_clock(const StreamOptions *options, TimestampTz time)
{
	if (options->time_type == INT8OID)
		return floor_divide(time - UNIX_EPOCH, options->time_unit);
	return options->time_type == TIMESTAMPOID ? greatest_local_time(options, time) : time;
}

/* The offset in force then is that of the day before or of the day after. */
static TimestampTz
reach_local_time(const StreamOptions *options, int64 local)
{
	TimestampTz before = local - zone_offset(options, local - USECS_PER_DAY);
	TimestampTz after = local - zone_offset(options, local + USECS_PER_DAY);

	if (stream_local_time(options, before) == local)
		return before;
	if (stream_local_time(options, after) == local)
		return after;
	return last_before_shift(options, after, before) + 1;
}

static TimestampTz
reach_time(const StreamOptions *options, int64 time)
{
	int128 exact =
		options->time_type == INT8OID ? (int128) time * options->time_unit + UNIX_EPOCH : time;

	if (exact > MAX_TIME)
		return TIME_NEVER;
	if (exact < -MAX_SPAN / 2)
		return TIME_BEGINNING;
	return options->time_type == TIMESTAMPOID ? reach_local_time(options, time) : (int64) exact;
}

int64
time_scale_read(TimeScale *scale, TimestampTz server_time)
{
	int64 least = TIME_NEVER;

	time_scale_load(scale);
	for (int i = 0; i < list_length(scale->streams); i++)
	{
		int64 time = read_clock(&scale->options[i], server_time);

		least = Min(least, time);
	}
	return least;
}

TimestampTz
time_scale_reach(TimeScale *scale, int64 time)
{
	TimestampTz last = TIME_BEGINNING;

	time_scale_load(scale);
	for (int i = 0; i < list_length(scale->streams); i++)
	{
		TimestampTz reached = reach_time(&scale->options[i], time);

		last = Max(last, reached);
	}
	return last;
}
