/*
 * Records of any size in shared memory, with 32-bit numbers, which any process can walk. Each slab
 * holds records of one size, and is freed with the last of them. One process takes and frees
 * records; the caller does the locking.
 */
#ifndef STREAM_SLABS_H
#define STREAM_SLABS_H

#include "utils/dsa.h"

/* A record's number is its slab's, from 1, times this, plus its place there. */
#define SLAB_RECORDS 256
#define SLAB_CLASSES 208

typedef struct Slab
{
	char *address; /* in the writer */
	dsa_pointer data;
	uint32 bytes;
	uint32 record_size;
	uint16 used; /* records from here on have never been taken; 0 if the slab is freed */
	uint16 live;
	uint16 capacity;
	uint16 first_free;
	uint32 previous; /* among its class's slabs that have room */
	uint32 next;	 /* the same, or among the freed slabs */
} Slab;

typedef struct SlabClass
{
	uint32 slabs;
	uint32 first_with_room;
	Size room; /* for this many more records */
} SlabClass;

/* Lies in shared memory, and starts zeroed. */
typedef struct Slabs
{
	dsa_pointer directory;
	Slab *slabs; /* the directory's address in the writer */
	uint32 capacity;
	uint32 last;
	uint32 first_freed;
	Size bytes;
	Size unused_bytes; /* the room for further records */
	SlabClass classes[SLAB_CLASSES];
} Slabs;

typedef struct SlabMove
{
	uint32 from;
	uint32 to;
} SlabMove;

/* Is told of records that have been copied, while both copies exist. */
typedef void (*MoveFollower)(const SlabMove *moves, int count, void *arg);

/* A record is MAXALIGNed. Freeing it overwrites its first two bytes, and keeps the rest. */
extern uint32 slabs_take(Slabs *slabs, dsa_area *area, Size size);
extern void slabs_free(Slabs *slabs, dsa_area *area, uint32 number);

extern bool slabs_are_sparse(const Slabs *slabs);
extern bool slabs_vacate_next(Slabs *slabs, dsa_area *area, uint32 *cursor, MoveFollower follow,
							  void *arg);

/* For any process. */
extern void *slabs_find(const Slabs *slabs, dsa_area *area, uint32 number);
extern int slabs_next_run(const Slabs *slabs, dsa_area *area, uint32 *cursor, char **first,
						  Size *record_size);
extern void slabs_destroy(Slabs *slabs, dsa_area *area);

static inline Size
slabs_record_size(const Slabs *slabs, uint32 number)
{
	return slabs->slabs[number / SLAB_RECORDS].record_size;
}

static inline void *
slabs_record(const Slabs *slabs, uint32 number)
{
	return slabs->slabs[number / SLAB_RECORDS].address +
		   number % SLAB_RECORDS * slabs_record_size(slabs, number);
}

#endif
