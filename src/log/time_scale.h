/* Reads the server's clock in a stream's event time, and back. */
#ifndef STREAM_TIME_SCALE_H
#define STREAM_TIME_SCALE_H

#include "catalog/stream_options.h"

/* Of one stream, or of all those behind a query: the slowest counts. */
typedef struct TimeScale
{
	List *streams;
	StreamOptions *options;
	bool loaded; /* if not, the next use reads the catalog */
} TimeScale;

extern TimeScale *time_scale_create(List *streams);
extern void time_scale_load(TimeScale *scale);

/* It never goes back, even where local time does. */
extern int64 time_scale_read(TimeScale *scale, TimestampTz server_time);

/* The first server time that reads as "time" or later. */
extern TimestampTz time_scale_reach(TimeScale *scale, int64 time);

#endif
