/*
 * An aggregate over all the rows of a partition up to the current one, or to its last peer. It goes
 * on from the transition state after the row before, which the caller keeps as a "partial".
 */
#ifndef STREAM_CUMULATION_H
#define STREAM_CUMULATION_H

#include "nodes/parsenodes.h"

#include "engine/batch.h"

typedef struct Cumulation Cumulation;

/* NULL if the call is not of this kind. */
extern Cumulation *cumulation_create(const WindowFunc *function, const WindowClause *frame,
									 TupleDesc input);
extern Form_pg_attribute cumulation_partial_type(const Cumulation *cumulation);

/* A run starts from a partial, or from NULL at a partition's first row. */
extern void cumulation_begin(Cumulation *cumulation, const NullableDatum *partial);
extern void cumulation_add(Cumulation *cumulation, RowValues row, bool is_last_peer);
extern void cumulation_end(Cumulation *cumulation);

/* For the rows that the run has added, from 0. */
extern NullableDatum cumulation_result(const Cumulation *cumulation, int64 number);
extern NullableDatum cumulation_partial(const Cumulation *cumulation, int64 number);

#endif
