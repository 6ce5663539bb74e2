/*
 * A chunk is a batch packed into one varlena value. The log, windows and checkpoints all store
 * rows this way.
 */
#ifndef STREAM_CHUNK_H
#define STREAM_CHUNK_H

#include "engine/batch.h"

typedef struct Chunk Chunk;

/* Which of a batch's row headers to pack beside its columns. */
#define CHUNK_INSTANTS 0x1
#define CHUNK_WEIGHTS 0x2
#define CHUNK_RANKS 0x4
#define CHUNK_ALL_HEADERS (CHUNK_INSTANTS | CHUNK_WEIGHTS | CHUNK_RANKS)

extern Chunk *chunk_pack(const Batch *batch, int headers);
extern int chunk_rows(const Chunk *chunk);
extern int chunk_headers(const Chunk *chunk);

/* Unpacked values point into the chunk, which must be MAXALIGNed. */
extern int chunk_unpack(const Chunk *chunk, Batch *batch, const AttrNumber *attnums);
extern void chunk_unpack_integers(const Chunk *chunk, AttrNumber attnum, int64 *values);
extern int64 chunk_least_integer(const Chunk *chunk, AttrNumber attnum);

#endif
