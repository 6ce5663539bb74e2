/* Puts the rows of one commit in timestamp order, ties in arrival order, in bounded memory. */
#ifndef STREAM_COMMIT_SORT_H
#define STREAM_COMMIT_SORT_H

#include "engine/batch.h"

typedef struct CommitSort CommitSort;

/* Timestamps go in and come out as ranks. */
extern CommitSort *commit_sort_begin(TupleDesc desc);
extern void commit_sort_add(CommitSort *sort, const Batch *batch);
extern bool commit_sort_next(CommitSort *sort, Batch *batch);
extern void commit_sort_end(CommitSort *sort);

#endif
