/* A hash table from a key to a fixed-size payload, which starts zeroed and never moves. */
#ifndef STREAM_ROW_SET_H
#define STREAM_ROW_SET_H

#include "engine/archive.h"
#include "engine/key.h"

#define ROW_SET_STRIDE 32

typedef struct RowSet RowSet;

/* Saves or loads one payload. */
typedef void (*PayloadPersister)(void *payload, Archive *archive, void *arg);

extern RowSet *row_set_create(Key *key, Size payload_size);
extern int64 row_set_count(const RowSet *set);

/* These return payloads. */
extern void *row_set_find(RowSet *set, const Batch *batch, int row);
extern void *row_set_enter(RowSet *set, const Batch *batch, int row);
extern void *row_set_enter_key(RowSet *set, RowValues key);
extern void row_set_enter_all(RowSet *set, const Batch *batch, int from, int count,
							  char **payloads);
extern void *row_set_next(const RowSet *set, uint32 *cursor);

extern void row_set_prefetch(const RowSet *set, const Batch *batch, int from, int count);
extern void row_set_remove(RowSet *set, void *payload);
extern RowValues row_set_key(const RowSet *set, const void *payload);
extern void row_set_read_key(const RowSet *set, const void *payload, Batch *batch, int row);
extern void row_set_persist(RowSet *set, Archive *archive, PayloadPersister persist, void *arg);

#endif
