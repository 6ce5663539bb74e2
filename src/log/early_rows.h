/* The rows that are ahead of their stream's clock: in timestamp order, ties in arrival order. */
#ifndef STREAM_EARLY_ROWS_H
#define STREAM_EARLY_ROWS_H

#include "engine/row_queue.h"

typedef struct EarlyRows EarlyRows;

/* Timestamps go in and come out as ranks. */
extern EarlyRows *early_rows_create(TupleDesc desc, Arena *arena);
extern void early_rows_add(EarlyRows *rows, const Batch *batch, int from);
extern void early_rows_clear(EarlyRows *rows);
extern void early_rows_persist(EarlyRows *rows, Archive *archive);

/* The least timestamp, or TIME_NEVER. */
extern int64 early_rows_first(EarlyRows *rows);

/* Moves the rows up to a time into a batch, or stops once that is full. */
extern void early_rows_take(EarlyRows *rows, int64 through, Batch *batch);

#endif
