/*
 * Each version of a row has a slot, which says in which versions of the view it is visible.
 * Slots keep their numbers, and a row that a reader can see is never changed or freed, so
 * readers hold the lock only to find rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "nodes/pg_list.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"

#include "engine/view_store.h"

#define ALIVE PG_UINT64_MAX
#define FIRST_CAPACITY 16
#define MAX_CAPACITY ((uint32) 1 << 31)
#define SLOTS_PER_LOCK 4096
#define PREFETCH_CAPACITY 32768 /* smaller tables are in the cache */
#define LOOKAHEAD 8

/* Slots are numbered from 1. */
typedef struct Slot
{
	uint64 born;
	uint64 died;
	dsa_pointer row; /* invalid in a free slot */
	uint32 hash;
	uint32 next; /* in its bucket, or in the free list */
} Slot;

typedef struct Pin
{
	uint64 version;
	dsa_pointer next;
} Pin;

typedef struct SharedView
{
	LWLock lock;
	uint64 version;
	dsa_pointer table; /* "capacity" slots, then as many buckets */
	uint32 capacity;
	uint32 used;
	dsa_pointer pins;
	bool has_writer;
} SharedView;

struct ViewStore
{
	dsa_area *area;
	dsa_pointer handle;
	SharedView *shared;
	Slot *slots;
	uint32 *buckets;
	uint32 first_free;
	uint32 *dead; /* slots that have died; the first "spared" were pinned when last tried */
	Size ndead;
	Size spared;
	Size retry_at;
	Size dead_capacity;
	bool changed;
	int64 rows;
	Size row_bytes;
};

struct ViewReader
{
	dsa_area *area;
	dsa_pointer handle;
	SharedView *shared;
	dsa_pointer pin;
	uint64 version;
	MemoryContextCallback closer;
};

static Size
table_size(uint32 capacity)
{
	return (Size) capacity * (sizeof(Slot) + sizeof(uint32));
}

static Size
row_size(const MinimalTupleData *tuple)
{
	return offsetof(ViewRow, tuple) + tuple->t_len;
}

static void
link_slot(ViewStore *store, uint32 number)
{
	Slot *slot = &store->slots[number - 1];
	uint32 *bucket = &store->buckets[slot->hash & (store->shared->capacity - 1)];

	slot->next = *bucket;
	*bucket = number;
}

/* There are no free slots when this is called. */
static void
grow_table(ViewStore *store)
{
	SharedView *shared = store->shared;

	if (shared->capacity == MAX_CAPACITY)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a window view cannot hold more than %u rows", MAX_CAPACITY)));

	uint32 capacity = Max(shared->capacity * 2, FIRST_CAPACITY);
	dsa_pointer table = dsa_allocate_extended(store->area, table_size(capacity), DSA_ALLOC_HUGE);
	Slot *slots = dsa_get_address(store->area, table);

	if (DsaPointerIsValid(shared->table))
	{
		memcpy(slots, store->slots, sizeof(Slot) * shared->used);
		dsa_free(store->area, shared->table);
	}
	shared->table = table;
	shared->capacity = capacity;
	store->slots = slots;
	store->buckets = memset(slots + capacity, 0, sizeof(uint32) * capacity);
	for (uint32 number = 1; number <= shared->used; number++)
		link_slot(store, number);
}

ViewStore *
view_store_create(dsa_area *area, int lock_tranche)
{
	ViewStore *store = palloc0(sizeof(ViewStore));

	store->dead_capacity = FIRST_CAPACITY;
	store->dead = palloc(sizeof(uint32) * store->dead_capacity);
	store->area = area;
	store->handle = dsa_allocate0(area, sizeof(SharedView));
	store->shared = dsa_get_address(area, store->handle);
	store->shared->has_writer = true;
	LWLockInitialize(&store->shared->lock, lock_tranche);
	grow_table(store);
	return store;
}

/* A copy that outlives the store's memory context. It can be read and released, but not changed. */
ViewStore *
view_store_freeze(const ViewStore *store, MemoryContext context)
{
	ViewStore *frozen = MemoryContextAlloc(context, sizeof(ViewStore));

	*frozen = *store;
	frozen->dead = NULL;
	return frozen;
}

dsa_pointer
view_store_handle(const ViewStore *store)
{
	return store->handle;
}

int64
view_store_rows(const ViewStore *store)
{
	return store->rows;
}

Size
view_store_bytes(const ViewStore *store)
{
	return store->row_bytes + table_size(store->shared->capacity);
}

static void
add_slot(ViewStore *store, const ViewChange *change, int64 copies)
{
	SharedView *shared = store->shared;

	if (store->first_free == 0 && shared->used == shared->capacity)
		grow_table(store);

	dsa_pointer pointer = dsa_allocate(store->area, row_size(change->tuple));
	ViewRow *row = dsa_get_address(store->area, pointer);
	uint32 number = store->first_free;

	row->copies = copies;
	memcpy(row->tuple, change->tuple, change->tuple->t_len);
	store->row_bytes += row_size(change->tuple);
	if (number != 0)
		store->first_free = store->slots[number - 1].next;
	else
		number = ++shared->used;
	store->slots[number - 1] =
		(Slot){.born = shared->version + 1, .died = ALIVE, .row = pointer, .hash = change->hash};
	link_slot(store, number);
}

static void
free_slot(ViewStore *store, uint32 number)
{
	Slot *slot = &store->slots[number - 1];
	ViewRow *row = dsa_get_address(store->area, slot->row);
	uint32 *link = &store->buckets[slot->hash & (store->shared->capacity - 1)];

	while (*link != number)
		link = &store->slots[*link - 1].next;
	*link = slot->next;
	store->row_bytes -= row_size((MinimalTuple) row->tuple);
	dsa_free(store->area, slot->row);
	*slot = (Slot){.next = store->first_free};
	store->first_free = number;
}

static void
retire_slot(ViewStore *store, uint32 number)
{
	Slot *slot = &store->slots[number - 1];

	if (slot->born > store->shared->version)
	{
		free_slot(store, number);
		return;
	}
	if (store->ndead == store->dead_capacity)
	{
		store->dead = repalloc_huge(store->dead, sizeof(uint32) * store->dead_capacity * 2);
		store->dead_capacity *= 2;
	}
	slot->died = store->shared->version + 1;
	store->dead[store->ndead++] = number;
}

static bool
apply_change(ViewStore *store, const ViewChange *change)
{
	uint32 number = store->buckets[change->hash & (store->shared->capacity - 1)];
	int64 copies = change->copies;

	for (; number != 0; number = store->slots[number - 1].next)
	{
		Slot *slot = &store->slots[number - 1];

		if (slot->hash != change->hash || slot->died != ALIVE)
			continue;

		ViewRow *row = dsa_get_address(store->area, slot->row);

		if (((MinimalTuple) row->tuple)->t_len == change->tuple->t_len &&
			memcmp(row->tuple, change->tuple, change->tuple->t_len) == 0)
		{
			copies += row->copies;
			retire_slot(store, number);
			break;
		}
	}
	if (copies > 0)
		add_slot(store, change, copies);
	store->rows += change->copies;
	return copies >= 0;
}

/* Follows each change's first links a step at a time, so that their cache misses overlap. */
static void
prefetch_changes(const ViewStore *store, const ViewChange *changes, int count)
{
	uint32 mask = store->shared->capacity - 1;

	for (int i = 0; i < count; i++)
		__builtin_prefetch(&store->buckets[changes[i].hash & mask]);
	for (int depth = 0; depth < 3; depth++)
		for (int i = 0; i < count; i++)
		{
			uint32 number = store->buckets[changes[i].hash & mask];

			for (int step = 0; step < depth && number != 0; step++)
			{
				const Slot *slot = &store->slots[number - 1];

				if (step == depth - 1 && slot->hash == changes[i].hash)
					__builtin_prefetch(dsa_get_address(store->area, slot->row));
				number = slot->next;
			}
			if (number != 0)
				__builtin_prefetch(&store->slots[number - 1]);
		}
}

/* Returns false if asked to remove a row that is not there. */
bool
view_store_apply(ViewStore *store, const ViewChange *changes, int count)
{
	bool matched = true;

	store->changed = true;
	if (store->shared->capacity >= PREFETCH_CAPACITY)
		prefetch_changes(store, changes, count);
	LWLockAcquire(&store->shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < count && matched; i++)
		matched = apply_change(store, &changes[i]);
	LWLockRelease(&store->shared->lock);
	return matched;
}

static bool
visible_in(const Slot *slot, uint64 version)
{
	return slot->born <= version && version < slot->died;
}

static bool
is_pinned(const ViewStore *store, const Slot *slot)
{
	for (dsa_pointer next = store->shared->pins; DsaPointerIsValid(next);)
	{
		Pin *pin = dsa_get_address(store->area, next);

		if (visible_in(slot, pin->version))
			return true;
		next = pin->next;
	}
	return false;
}

static void
prefetch_dead(const ViewStore *store, Size position)
{
	if (position + 2 * LOOKAHEAD >= store->ndead)
		return;

	const Slot *soon = &store->slots[store->dead[position + LOOKAHEAD] - 1];

	__builtin_prefetch(&store->slots[store->dead[position + 2 * LOOKAHEAD] - 1]);
	__builtin_prefetch(&store->buckets[soon->hash & (store->shared->capacity - 1)]);
	__builtin_prefetch(dsa_get_address(store->area, soon->row));
}

/* Rows that a slow reader keeps are not tried again at each version. */
void
view_store_publish(ViewStore *store)
{
	LWLock *lock = &store->shared->lock;

	if (!store->changed)
		return;
	store->changed = false;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	store->shared->version++;

	bool retry = !DsaPointerIsValid(store->shared->pins) || store->spared >= store->retry_at;

	if (retry)
		store->spared = 0;
	for (Size i = store->spared; i < store->ndead; i++)
	{
		prefetch_dead(store, i);
		if (is_pinned(store, &store->slots[store->dead[i] - 1]))
			store->dead[store->spared++] = store->dead[i];
		else
			free_slot(store, store->dead[i]);
		if ((i + 1) % SLOTS_PER_LOCK == 0)
		{
			LWLockRelease(lock);
			LWLockAcquire(lock, LW_EXCLUSIVE);
		}
	}
	LWLockRelease(lock);
	store->ndead = store->spared;
	if (retry)
		store->retry_at = store->spared * 2;
}

/* Walks the rows as the writer has left them. Start with a cursor of 0. */
const ViewRow *
view_store_next(const ViewStore *store, uint32 *cursor)
{
	while (*cursor < store->shared->used)
	{
		Slot *slot = &store->slots[(*cursor)++];

		if (slot->died == ALIVE)
			return dsa_get_address(store->area, slot->row);
	}
	return NULL;
}

/* Releases the lock, and frees the view if the caller was its last user. */
static void
leave(dsa_area *area, dsa_pointer handle)
{
	SharedView *shared = dsa_get_address(area, handle);
	bool unused = !shared->has_writer && !DsaPointerIsValid(shared->pins);

	LWLockRelease(&shared->lock);
	if (!unused)
		return;

	Slot *slots = dsa_get_address(area, shared->table);

	for (uint32 i = 0; i < shared->used; i++)
		if (DsaPointerIsValid(slots[i].row))
			dsa_free(area, slots[i].row);
	dsa_free(area, shared->table);
	dsa_free(area, handle);
}

/* No new reader may be able to find the handle by now. */
void
view_store_release(ViewStore *store)
{
	LWLockAcquire(&store->shared->lock, LW_EXCLUSIVE);
	store->shared->has_writer = false;
	leave(store->area, store->handle);
}

static void
close_reader(void *arg)
{
	ViewReader *reader = arg;
	dsa_pointer *link = &reader->shared->pins;

	LWLockAcquire(&reader->shared->lock, LW_EXCLUSIVE);
	while (*link != reader->pin)
		link = &((Pin *) dsa_get_address(reader->area, *link))->next;
	*link = ((Pin *) dsa_get_address(reader->area, reader->pin))->next;
	leave(reader->area, reader->handle);
	dsa_free(reader->area, reader->pin);
}

ViewReader *
view_reader_open(dsa_area *area, dsa_pointer handle)
{
	ViewReader *reader = palloc0(sizeof(ViewReader));

	reader->area = area;
	reader->handle = handle;
	reader->shared = dsa_get_address(area, handle);
	reader->pin = dsa_allocate(area, sizeof(Pin));

	Pin *pin = dsa_get_address(area, reader->pin);

	LWLockAcquire(&reader->shared->lock, LW_EXCLUSIVE);
	*pin = (Pin){reader->shared->version, reader->shared->pins};
	reader->shared->pins = reader->pin;
	LWLockRelease(&reader->shared->lock);
	reader->version = pin->version;
	reader->closer = (MemoryContextCallback){.func = close_reader, .arg = reader};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &reader->closer);
	return reader;
}

/* Finds up to "limit" more rows, or none at the end. Start with a cursor of 0. */
int
view_reader_scan(ViewReader *reader, uint32 *cursor, const ViewRow **rows, int limit)
{
	SharedView *shared = reader->shared;
	int count = 0;

	LWLockAcquire(&shared->lock, LW_SHARED);

	Slot *slots = dsa_get_address(reader->area, shared->table);

	for (; *cursor < shared->used && count < limit; ++*cursor)
		if (visible_in(&slots[*cursor], reader->version))
			rows[count++] = dsa_get_address(reader->area, slots[*cursor].row);
	LWLockRelease(&shared->lock);
	return count;
}

/* The rows with this hash. */
List *
view_reader_lookup(ViewReader *reader, uint32 hash)
{
	SharedView *shared = reader->shared;
	List *rows = NIL;

	LWLockAcquire(&shared->lock, LW_SHARED);

	Slot *slots = dsa_get_address(reader->area, shared->table);
	uint32 number = ((uint32 *) (slots + shared->capacity))[hash & (shared->capacity - 1)];

	for (; number != 0; number = slots[number - 1].next)
		if (slots[number - 1].hash == hash && visible_in(&slots[number - 1], reader->version))
			rows = lappend(rows, dsa_get_address(reader->area, slots[number - 1].row));
	LWLockRelease(&shared->lock);
	return rows;
}
