/* Rows of the internal tables as JSON objects of strings, which need no code for a new column. */
#ifndef STREAM_RECORD_JSON_H
#define STREAM_RECORD_JSON_H

#include "access/htup.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"

extern char *record_to_json(Relation table, HeapTuple tuple);
extern void record_from_json(Relation table, Jsonb *fields, void *fixed);

extern Jsonb *fields_parse(const char *json);
extern char *fields_text(Jsonb *fields, const char *name);
extern int64 fields_integer(Jsonb *fields, const char *name);

#endif
