/* The worker's upkeep of the indexes of retained rows, which follows each trimming. */
#ifndef STREAM_INDEXING_H
#define STREAM_INDEXING_H

#include "worker/trim.h"

/* Spends the trim's budget if there is more to do, and makes it due if a lock was in the way. */
extern void update_indexes(List *relations, Trim *trim);

#endif
