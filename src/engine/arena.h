/*
 * One query's share of dynamic shared memory. It knows every allocation, so an error at any
 * point leaks nothing. Addresses are valid in the owning process only.
 */
#ifndef STREAM_ARENA_H
#define STREAM_ARENA_H

#include "lib/ilist.h"
#include "utils/dsa.h"

typedef struct Arena
{
	dsa_area *area; /* if NULL, it uses the memory context in which it was set up */
	MemoryContext context;
	dlist_head allocations;
	Size bytes;			/* with its part of the blobs that it holds */
	Size bytes_saved;	/* the rest of those blobs, which other arenas are charged for */
	Size bytes_spilled; /* its part of the blobs that are on disk, which "bytes" leaves out */
	double priority;	/* of the most urgent query that uses it, while the worker spills */
} Arena;

extern void arena_init(Arena *arena, dsa_area *area);
extern void *arena_allocate(Arena *arena, Size size);
extern dsa_pointer arena_shared_pointer(const void *data);
extern void arena_free(Arena *arena, void *data);
extern void arena_free_all(Arena *arena);

#endif
