/*
 * Some texts, such as "now", give another time whenever they are read. A row that had one would
 * leave its window with a value that it did not enter with, so reading one is an error.
 */
#ifndef STREAM_TIME_INPUT_H
#define STREAM_TIME_INPUT_H

#include "utils/jsonb.h"

extern bool type_holds_time(Oid type, int32 typmod);

/* These look only at the parts of the value that the type reads as times. */
extern void check_times_in_text(char *input, Oid type, int32 typmod);
extern void check_times_in_json(JsonbContainer *json, Oid type, int32 typmod);

#endif
