/* The chunks of a stream's commits, or of a query's output, one by one and by their places. */
#ifndef STREAM_CHUNK_WALK_H
#define STREAM_CHUNK_WALK_H

#include "log/log.h"

/* The chunk that an entry holds itself comes after its parts. */
#define OWN_CHUNK PG_INT64_MAX

typedef struct ChunkPlace
{
	int64 entry; /* the key of the commit or the output */
	int64 part;
	int64 spill;
	int64 earliest; /* its times are within these two */
	int64 latest;
} ChunkPlace;

typedef struct ChunkWalk
{
	LogScan entries;
	ChunkScan chunks;
	ChunkPlace place; /* of the current chunk */
} ChunkWalk;

static inline bool
place_precedes(const ChunkPlace *a, const ChunkPlace *b)
{
	return a->entry < b->entry || (a->entry == b->entry && a->part < b->part);
}

/* That of the chunk that a scan of a commit's chunks has stepped to. */
extern ChunkPlace place_of_chunk(const ChunkScan *chunks, const LogScan *holder);

/* Walks the chunks after a place, up to the entry with the key "through". */
extern ChunkWalk chunk_walk(Log *log, Oid relation, LogKind kind, ChunkPlace after, int64 through);

/* A scan that stands on the next chunk, or NULL. An entry with no rows of its own has no data. */
extern const LogScan *chunk_walk_next(ChunkWalk *walk);
extern void chunk_walk_end(ChunkWalk *walk);

/* A copy, or NULL for an entry with no rows of its own. */
extern Chunk *chunk_at(Log *log, Oid relation, LogKind kind, const ChunkPlace *place);

#endif
