#include "postgres.h"

#include "port/pg_bitutils.h"

#include "engine/prefetch.h"
#include "engine/slabs.h"

#define MAX_SLABS (PG_UINT32_MAX / SLAB_RECORDS)
#define FIRST_SLABS 8
#define FIRST_SLAB_BYTES ((Size) 1024)
#define MAX_DOUBLINGS 6
#define MIN_SHARED_RECORDS 8
#define TOLERATED_UNUSED_BYTES ((Size) 1024 * 1024)

/* Rounds a size up to its class's: by steps of 8 bytes, and from 128 by eight to a doubling. */
static inline SlabClass *
class_for(Slabs *slabs, Size *size)
{
	int shift = pg_leftmost_one_pos64((*size - 1) | 64) - 3;
	Size steps = ((*size - 1) >> shift) + 1;

	*size = steps << shift;
	return &slabs->classes[(Size) (shift - 3) * 8 + steps];
}

static inline void
add_room(Slabs *slabs, SlabClass *class, const Slab *slab, int64 records)
{
	class->room += records;
	slabs->unused_bytes += records * slab->record_size;
}

static void
list_slab(Slabs *slabs, SlabClass *class, uint32 number)
{
	slabs->slabs[number].previous = 0;
	slabs->slabs[number].next = class->first_with_room;
	slabs->slabs[class->first_with_room].previous = number;
	class->first_with_room = number;
}

static void
unlist_slab(Slabs *slabs, SlabClass *class, const Slab *slab)
{
	slabs->slabs[slab->next].previous = slab->previous;
	*(slab->previous != 0 ? &slabs->slabs[slab->previous].next : &class->first_with_room) =
		slab->next;
}

static void
grow_directory(Slabs *slabs, dsa_area *area)
{
	if (slabs->capacity >= MAX_SLABS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a window view cannot hold more than %zu bytes", slabs->bytes)));

	uint32 capacity = Min(Max(slabs->capacity * 2, FIRST_SLABS), MAX_SLABS);
	dsa_pointer directory = dsa_allocate0(area, sizeof(Slab) * capacity);
	Slab *entries = dsa_get_address(area, directory);

	if (slabs->capacity > 0)
	{
		memcpy(entries, slabs->slabs, sizeof(Slab) * slabs->capacity);
		dsa_free(area, slabs->directory);
	}
	slabs->bytes += sizeof(Slab) * (capacity - slabs->capacity);
	slabs->directory = directory;
	slabs->slabs = entries;
	slabs->capacity = capacity;
}

/* Slabs grow with their number, and are powers of two, which the area does not round up. */
static void
add_slab(Slabs *slabs, dsa_area *area, SlabClass *class, Size record_size)
{
	Size bytes = Min(FIRST_SLAB_BYTES << Min(class->slabs / 4, MAX_DOUBLINGS),
					 pg_prevpower2_64(record_size * SLAB_RECORDS));

	if (bytes < record_size * MIN_SHARED_RECORDS)
		bytes = record_size;
	if (slabs->first_freed == 0 && slabs->last + 1 >= slabs->capacity)
		grow_directory(slabs, area);

	dsa_pointer data = dsa_allocate_extended(area, bytes, DSA_ALLOC_HUGE);
	uint32 number = slabs->first_freed;

	if (number != 0)
		slabs->first_freed = slabs->slabs[number].next;
	else
		number = ++slabs->last;
	slabs->slabs[number] = (Slab){.address = dsa_get_address(area, data),
								  .data = data,
								  .bytes = bytes,
								  .record_size = record_size,
								  .capacity = bytes / record_size};
	slabs->bytes += bytes;
	class->slabs++;
	add_room(slabs, class, &slabs->slabs[number], slabs->slabs[number].capacity);
	list_slab(slabs, class, number);
}

uint32
slabs_take(Slabs *slabs, dsa_area *area, Size size)
{
	SlabClass *class = class_for(slabs, &size);

	if (class->first_with_room == 0)
		add_slab(slabs, area, class, size);

	Slab *slab = &slabs->slabs[class->first_with_room];
	uint32 number = class->first_with_room * SLAB_RECORDS;

	if (slab->live == slab->used)
		number += slab->used++;
	else
	{
		number += slab->first_free;
		slab->first_free = *(uint16 *) slabs_record(slabs, number);
		prefetch_memory(slab->address + slab->first_free * size);
	}
	add_room(slabs, class, slab, -1);
	if (++slab->live == slab->capacity)
		unlist_slab(slabs, class, slab);
	return number;
}

/* Of one that is in no list, and whose room is not counted. */
static void
free_slab(Slabs *slabs, dsa_area *area, SlabClass *class, Slab *slab)
{
	dsa_free(area, slab->data);
	slabs->bytes -= slab->bytes;
	class->slabs--;
	*slab = (Slab){.next = slabs->first_freed};
	slabs->first_freed = slab - slabs->slabs;
}

static void
close_slab(Slabs *slabs, SlabClass *class, const Slab *slab)
{
	unlist_slab(slabs, class, slab);
	add_room(slabs, class, slab, slab->live - slab->capacity);
}

void
slabs_free(Slabs *slabs, dsa_area *area, uint32 number)
{
	Slab *slab = &slabs->slabs[number / SLAB_RECORDS];
	SlabClass *class = class_for(slabs, &(Size){slab->record_size});

	*(uint16 *) slabs_record(slabs, number) = slab->first_free;
	slab->first_free = number % SLAB_RECORDS;
	add_room(slabs, class, slab, 1);
	if (slab->live-- == slab->capacity)
		list_slab(slabs, class, number / SLAB_RECORDS);
	if (slab->live > 0)
		return;
	close_slab(slabs, class, slab);
	free_slab(slabs, area, class, slab);
}

/* Then so many records have been freed that it pays to move the others together. */
bool
slabs_are_sparse(const Slabs *slabs)
{
	return slabs->unused_bytes > Max(slabs->bytes / 4, TOLERATED_UNUSED_BYTES);
}

/* The other slabs of its class must have room for its records. */
static void
vacate(Slabs *slabs, dsa_area *area, SlabClass *class, Slab *slab, MoveFollower follow, void *arg)
{
	uint32 first = (slab - slabs->slabs) * SLAB_RECORDS;
	bool is_free[SLAB_RECORDS] = {0};
	SlabMove moves[SLAB_RECORDS];
	int count = 0;

	for (int left = slab->used - slab->live, place = slab->first_free; left > 0; left--)
	{
		is_free[place] = true;
		place = *(uint16 *) slabs_record(slabs, first + place);
	}
	close_slab(slabs, class, slab);
	for (uint32 from = first; from < first + slab->used; from++)
	{
		if (is_free[from - first])
			continue;

		uint32 to = slabs_take(slabs, area, slab->record_size);

		memcpy(slabs_record(slabs, to), slabs_record(slabs, from), slab->record_size);
		moves[count++] = (SlabMove){from, to};
	}
	follow(moves, count, arg);
	free_slab(slabs, area, class, slab);
}

/* Frees a sparse slab by moving its records, if one is left. Start with a cursor of 0. */
bool
slabs_vacate_next(Slabs *slabs, dsa_area *area, uint32 *cursor, MoveFollower follow, void *arg)
{
	while (++*cursor <= slabs->last)
	{
		Slab *slab = &slabs->slabs[*cursor];

		if (slab->used == 0 || slab->live * 8 > slab->capacity * 7)
			continue;

		SlabClass *class = class_for(slabs, &(Size){slab->record_size});

		if (class->room < slab->capacity)
			continue;
		vacate(slabs, area, class, slab, follow, arg);
		return true;
	}
	return false;
}

static inline const Slab *
slab_of(const Slabs *slabs, dsa_area *area, uint32 number)
{
	return (Slab *) dsa_get_address(area, slabs->directory) + number / SLAB_RECORDS;
}

void *
slabs_find(const Slabs *slabs, dsa_area *area, uint32 number)
{
	const Slab *slab = slab_of(slabs, area, number);

	return dsa_get_address(area, slab->data + (Size) (number % SLAB_RECORDS) * slab->record_size);
}

/*
 * Moves the cursor, which starts as 0, to the first record from it on, in use or freed. Returns how
 * many lie in a row from there, or 0 at the end. The caller adds those that it has dealt with.
 */
int
slabs_next_run(const Slabs *slabs, dsa_area *area, uint32 *cursor, char **first, Size *record_size)
{
	for (*cursor = Max(*cursor, SLAB_RECORDS); *cursor / SLAB_RECORDS <= slabs->last;
		 *cursor += SLAB_RECORDS - *cursor % SLAB_RECORDS)
	{
		const Slab *slab = slab_of(slabs, area, *cursor);
		int count = slab->used - (int) (*cursor % SLAB_RECORDS);

		if (count <= 0)
			continue;
		*first = slabs_find(slabs, area, *cursor);
		*record_size = slab->record_size;
		return count;
	}
	return 0;
}

void
slabs_destroy(Slabs *slabs, dsa_area *area)
{
	for (uint32 i = 1; i <= slabs->last; i++)
		if (slab_of(slabs, area, i * SLAB_RECORDS)->used > 0)
			dsa_free(area, slab_of(slabs, area, i * SLAB_RECORDS)->data);
	if (slabs->capacity > 0)
		dsa_free(area, slabs->directory);
}
