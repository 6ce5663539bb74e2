/* Checks the times that users give a stream. */
#ifndef STREAM_EVENT_TIME_H
#define STREAM_EVENT_TIME_H

#include "catalog/stream_options.h"

extern void check_time_range(Relation stream, Oid time_type, int64 time);
extern int64 check_event_time(Relation stream, const StreamOptions *options, Datum value,
							  bool isnull);

#endif
