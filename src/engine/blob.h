/*
 * Read-only bytes that the process keeps once, however many arenas hold them. Each holder's arena
 * is charged an equal part. They spill by moving to a file, which goes with the last blob in it.
 */
#ifndef STREAM_BLOB_H
#define STREAM_BLOB_H

#include "engine/arena.h"

typedef struct Blob Blob;

/* Each hold needs a pin and then a release, or the end of the arena. */
extern Blob *blob_hold(Arena *arena, const void *data, Size size);
extern void blob_release(Arena *arena, Blob *blob);
extern void blob_release_all(Arena *arena);

/* It is MAXALIGNed, and may move at the next spill unless it is pinned. */
extern void *blob_data(const Blob *blob);

extern void *blob_pin(Arena *arena, Blob *blob);

/*
 * Spills some of the arena's blobs, about "wanted" bytes at most, and returns how many bytes. It
 * passes over those that an arena with a priority above "ceiling" holds too.
 */
extern Size blob_spill(Arena *arena, Size wanted, double ceiling);

#endif
