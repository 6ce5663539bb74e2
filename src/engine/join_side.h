/*
 * The distinct rows of one input of a join, each kept once, with an index for each way in which
 * they are looked up. Rows go in and come out through one row that the caller provides.
 */
#ifndef STREAM_JOIN_SIDE_H
#define STREAM_JOIN_SIDE_H

#include "engine/archive.h"
#include "engine/band.h"
#include "engine/key.h"

/* So many changes are hashed and prefetched together. */
#define JOIN_STRIDE 32

typedef struct JoinSide JoinSide;
typedef struct JoinIndex JoinIndex;

typedef struct JoinCounts
{
	int64 copies;
	int64 matches; /* rows of the other side; only in a side that counts them */
} pg_attribute_packed() JoinCounts;

extern JoinSide *join_side_create(Batch *row, bool counts_matches);

/* Call these before the first change. "limits" are BandLimits over the row in "context". */
extern JoinIndex *join_side_index(JoinSide *side, List *columns, List *limits,
								  ExprContext *context);
extern const uint32 *join_side_hashes(JoinSide *side, List *columns);

/* Fills those hashes for the coming changes, which are then known by their place among them. */
extern void join_side_expect(JoinSide *side, const Batch *batch, int from, int count);
extern void join_side_change(JoinSide *side, int place, JoinCounts change);

/* Reads the oldest row, if there is one. */
extern bool join_side_read_first(JoinSide *side);
extern void join_side_persist(JoinSide *side, Archive *archive);

/* A search reads the rows with a hash, oldest first. It may skip those outside the limits. */
extern void join_index_prefetch(const JoinIndex *index, const uint32 *hashes, int count);
extern bool join_index_search(JoinIndex *index, uint32 hash, const Key *sought, const Batch *row);
extern JoinCounts *join_index_next(JoinIndex *index);

#endif
