/* Writes what row_to_json() would, but looks up each column's type and name only once. */
#ifndef STREAM_ROW_JSON_H
#define STREAM_ROW_JSON_H

#include "lib/stringinfo.h"

#include "engine/batch.h"

typedef struct RowJson RowJson;

extern RowJson *row_json_create(TupleDesc desc);

/* Leaves garbage in the current memory context. */
extern void row_json_append(RowJson *json, const Batch *batch, int row, StringInfo out);
extern void append_integer(StringInfo out, int64 value);

#endif
