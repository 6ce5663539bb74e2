#include "postgres.h"

#include "engine/arena.h"
#include "engine/blob.h"

typedef struct Allocation
{
	dlist_node link;
	dsa_pointer pointer;
	Size size;
} Allocation;

void
arena_init(Arena *arena, dsa_area *area)
{
	*arena = (Arena){.area = area, .context = CurrentMemoryContext};
	dlist_init(&arena->allocations);
}

void *
arena_allocate(Arena *arena, Size size)
{
	size += sizeof(Allocation);

	dsa_pointer pointer =
		arena->area ? dsa_allocate_extended(arena->area, size, DSA_ALLOC_HUGE) : InvalidDsaPointer;
	Allocation *allocation = arena->area ? dsa_get_address(arena->area, pointer)
										 : MemoryContextAllocHuge(arena->context, size);

	allocation->pointer = pointer;
	allocation->size = size;
	dlist_push_tail(&arena->allocations, &allocation->link);
	arena->bytes += size;
	return allocation + 1;
}

/* By which other processes find an allocation. */
dsa_pointer
arena_shared_pointer(const void *data)
{
	return ((const Allocation *) data - 1)->pointer + sizeof(Allocation);
}

void
arena_free(Arena *arena, void *data)
{
	Allocation *allocation = (Allocation *) data - 1;

	arena->bytes -= allocation->size;
	dlist_delete(&allocation->link);
	if (arena->area != NULL)
		dsa_free(arena->area, allocation->pointer);
	else
		pfree(allocation);
}

void
arena_free_all(Arena *arena)
{
	blob_release_all(arena);
	while (!dlist_is_empty(&arena->allocations))
		arena_free(arena, dlist_head_element(Allocation, link, &arena->allocations) + 1);
}
