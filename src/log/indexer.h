/* Keeps the index of retained rows in step with the log. Only the worker does. */
#ifndef STREAM_INDEXER_H
#define STREAM_INDEXER_H

#include "log/index_shape.h"

/* The log's snapshot sees all commits up to the frontier. */
extern bool index_is_due(Log *log, const IndexShape *shape, int64 frontier);

/* Takes one step, of bounded time and memory. Returns whether another may be due. */
extern bool index_update(Log *log, const IndexShape *shape, int64 frontier);

#endif
