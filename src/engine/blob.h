/*
 * Read-only bytes that the process keeps once, however many arenas hold them. Each holder's arena
 * is charged an equal part.
 */
#ifndef STREAM_BLOB_H
#define STREAM_BLOB_H

#include "engine/arena.h"

typedef struct Blob Blob;

/* Each hold needs a release, or the end of the arena. */
extern Blob *blob_hold(Arena *arena, const void *data, Size size);
extern void *blob_data(const Blob *blob);
extern void blob_release(Arena *arena, Blob *blob);
extern void blob_release_all(Arena *arena);

#endif
