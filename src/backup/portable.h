/*
 * The data of a log entry in a form that another database can take: bytes that mean the same
 * everywhere, and the other values as text.
 */
#ifndef STREAM_PORTABLE_H
#define STREAM_PORTABLE_H

#include "nodes/pg_list.h"

#include "engine/chunk.h"

typedef struct Portable
{
	bytea *bytes; /* or NULL */
	List *texts;  /* C strings, with NULL for a null */
} Portable;

/* All else here needs these settings. Returns the level to pass to AtEOXact_GUC(). */
extern int portable_settings_apply(void);

/* A relation's columns, which may have other numbers by the time that its rows come back. */
extern Portable portable_of_columns(TupleDesc desc);
extern TupleDesc portable_to_columns(Portable portable);

extern Portable portable_of_entry(char kind, void *data, TupleDesc desc);
extern void *portable_to_entry(char kind, Portable portable, TupleDesc dumped, TupleDesc desc);

#endif
