/* Checks what users do to a stream's time: timestamps, changes of options and truncations. */
#ifndef STREAM_EVENT_TIME_H
#define STREAM_EVENT_TIME_H

#include "catalog/stream_options.h"

extern void check_time_range(Relation stream, Oid time_type, int64 time);

/*
 * Refuses a bad time, or returns the greatest that needs no check for now. The last two arguments
 * say what the transaction itself has done to the stream's clock.
 */
extern int64 check_event_time(Relation stream, const StreamOptions *options, Datum value,
							  bool isnull, int64 own_clock, bool truncated);

/* Of the streams that a transaction has truncated, as it commits. */
extern void refuse_partial_truncation(List *truncated);

/* Follows a change of options. The stream is locked exclusively. */
extern void event_time_reconfigure(Relation stream, const StreamOptions *before);

#endif
