#include "postgres.h"

#include "engine/arena.h"

typedef struct Allocation
{
	dlist_node link;
	dsa_pointer pointer;
	Size size;
} Allocation;

void
arena_init(Arena *arena, dsa_area *area)
{
	arena->area = area;
	arena->bytes = 0;
	dlist_init(&arena->allocations);
}

void *
arena_allocate(Arena *arena, Size size)
{
	size += sizeof(Allocation);

	dsa_pointer pointer = dsa_allocate_extended(arena->area, size, DSA_ALLOC_HUGE);
	Allocation *allocation = dsa_get_address(arena->area, pointer);

	allocation->pointer = pointer;
	allocation->size = size;
	dlist_push_tail(&arena->allocations, &allocation->link);
	arena->bytes += size;
	return allocation + 1;
}

void
arena_free(Arena *arena, void *data)
{
	Allocation *allocation = (Allocation *) data - 1;

	arena->bytes -= allocation->size;
	dlist_delete(&allocation->link);
	dsa_free(arena->area, allocation->pointer);
}

void
arena_free_all(Arena *arena)
{
	while (!dlist_is_empty(&arena->allocations))
		arena_free(arena, dlist_head_element(Allocation, link, &arena->allocations) + 1);
}
