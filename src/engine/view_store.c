/*
 * Each version of a row is a record, which says in which versions of the view it is visible.
 * A row that a reader can see is never changed, moved or freed, so readers hold the lock only to
 * find rows.
 */
#include "postgres.h"

#include "nodes/pg_list.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"

#include "engine/prefetch.h"
#include "engine/slabs.h"
#include "engine/view_store.h"

#define ALIVE PG_UINT32_MAX
#define LAST_VERSION (ALIVE - 2)
#define FIRST_VERSION (LAST_VERSION - 8) /* so that renumbering is no rare event */
#define FIRST_BUCKETS 16
#define MAX_BUCKETS ((uint32) 1 << 31)
#define STRIDE 64
#define STRIDES_PER_LOCK 64
#define PREFETCH_DEPTH 3
#define LINK_LOOKAHEAD 16
#define DEAD_ROOM_KEPT ((Size) 16384)

/* The row follows. */
typedef struct Record
{
	uint32 next; /* in its bucket */
	uint32 hash;
	uint32 born;
	uint32 died; /* 0 in a freed record */
} Record;

typedef struct Pin
{
	uint32 version;
	uint32 renumbered; /* scratch */
	dsa_pointer next;
} Pin;

typedef struct SharedView
{
	LWLock lock;
	uint32 version;
	uint32 mask;
	dsa_pointer buckets;
	dsa_pointer pins;
	bool has_writer;
	Slabs records;
} SharedView;

struct ViewStore
{
	dsa_area *area;
	dsa_pointer handle;
	SharedView *shared;
	uint32 *buckets;
	Size records;
	uint32 *dead; /* records that have died; the first "spared" were pinned when last tried */
	Size ndead;
	Size spared;
	Size retry_at;
	Size dead_capacity;
	bool changed;
	int64 rows;
};

struct ViewReader
{
	dsa_area *area;
	dsa_pointer handle;
	SharedView *shared;
	dsa_pointer pin;
	MemoryContextCallback closer;
};

static inline Record *
record_at(const ViewStore *store, uint32 number)
{
	return slabs_record(&store->shared->records, number);
}

static inline CompactRow *
row_of(const Record *record)
{
	return (CompactRow *) (record + 1);
}

static inline uint32 *
bucket_for(const ViewStore *store, uint32 hash)
{
	return &store->buckets[hash & store->shared->mask];
}

/* Starts to load what a change with this hash will need first. */
void
view_store_expect(const ViewStore *store, uint32 hash)
{
	prefetch_memory(bucket_for(store, hash));
}

/* What points to the record in its bucket. */
static inline uint32 *
link_to(const ViewStore *store, const Record *record, uint32 number)
{
	uint32 *link = bucket_for(store, record->hash);

	while (*link != number)
		link = &record_at(store, *link)->next;
	return link;
}

static inline void
link_record(ViewStore *store, Record *record, uint32 number)
{
	record->next = *bucket_for(store, record->hash);
	*bucket_for(store, record->hash) = number;
}

static inline void
visit_records(ViewStore *store, void (*visit)(ViewStore *store, Record *record, uint32 number))
{
	char *next;
	Size size;
	uint32 number = 0;
	int count;

	while ((count = slabs_next_run(&store->shared->records, store->area, &number, &next, &size)))
		for (; count > 0; count--, number++, next += size)
		{
			if (count > LINK_LOOKAHEAD)
				view_store_expect(store, ((Record *) (next + LINK_LOOKAHEAD * size))->hash);
			if (((Record *) next)->died != 0)
				visit(store, (Record *) next, number);
		}
}

static void
make_room(ViewStore *store, Size records)
{
	SharedView *shared = store->shared;
	Size count = (Size) shared->mask + 1;

	while (count < FIRST_BUCKETS || (count + count / 2 < records && count < MAX_BUCKETS))
		count *= 2;
	if (count - 1 == shared->mask)
		return;

	dsa_pointer buckets =
		dsa_allocate_extended(store->area, sizeof(uint32) * count, DSA_ALLOC_HUGE | DSA_ALLOC_ZERO);

	if (DsaPointerIsValid(shared->buckets))
		dsa_free(store->area, shared->buckets);
	shared->buckets = buckets;
	shared->mask = count - 1;
	store->buckets = dsa_get_address(store->area, buckets);
	visit_records(store, link_record);
}

/* Saves growing by steps to hold this many distinct rows. */
void
view_store_reserve(ViewStore *store, Size rows)
{
	LWLockAcquire(&store->shared->lock, LW_EXCLUSIVE);
	make_room(store, rows);
	LWLockRelease(&store->shared->lock);
}

ViewStore *
view_store_create(dsa_area *area, int lock_tranche)
{
	ViewStore *store = palloc0(sizeof(ViewStore));

	store->dead_capacity = STRIDE;
	store->dead = palloc(sizeof(uint32) * store->dead_capacity);
	store->area = area;
	store->handle = dsa_allocate0(area, sizeof(SharedView));
	store->shared = dsa_get_address(area, store->handle);
	store->shared->has_writer = true;
	store->shared->version = FIRST_VERSION;
	LWLockInitialize(&store->shared->lock, lock_tranche);
	make_room(store, 0);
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
view_store_distinct_rows(const ViewStore *store)
{
	return store->records - store->ndead;
}

Size
view_store_bytes(const ViewStore *store)
{
	return store->shared->records.bytes + sizeof(uint32) * ((Size) store->shared->mask + 1);
}

static void
add_record(ViewStore *store, const ViewChange *change, int64 copies)
{
	SharedView *shared = store->shared;
	uint32 number = slabs_take(&shared->records, store->area,
							   sizeof(Record) + compact_row_size(change->image, copies));
	Record *record = record_at(store, number);

	*record = (Record){.hash = change->hash, .born = shared->version + 1, .died = ALIVE};
	compact_row_write(row_of(record), change->image, copies);
	link_record(store, record, number);
	store->records++;
}

static void
free_record(ViewStore *store, uint32 number)
{
	Record *record = record_at(store, number);

	*link_to(store, record, number) = record->next;
	record->died = 0;
	slabs_free(&store->shared->records, store->area, number);
	store->records--;
}

static void
retire_record(ViewStore *store, Record *record, uint32 number)
{
	if (record->born > store->shared->version)
	{
		free_record(store, number);
		return;
	}
	if (store->ndead == store->dead_capacity)
	{
		store->dead = repalloc_huge(store->dead, sizeof(uint32) * store->dead_capacity * 2);
		store->dead_capacity *= 2;
	}
	record->died = store->shared->version + 1;
	store->dead[store->ndead++] = number;
}

/* Retires the record that has the row, if there is one, and returns its number of copies. */
static int64
take_out(ViewStore *store, const ViewChange *change)
{
	Record *record;

	for (uint32 number = *bucket_for(store, change->hash); number != 0; number = record->next)
	{
		record = record_at(store, number);
		if (record->hash != change->hash || record->died != ALIVE)
			continue;

		Size room = slabs_record_size(&store->shared->records, number) - sizeof(Record);
		int64 copies = compact_row_match(row_of(record), room, change->image);

		if (copies > 0)
		{
			retire_record(store, record, number);
			return copies;
		}
	}
	return 0;
}

/* Follows the buckets' first links a step at a time, so that their cache misses overlap. */
static void
prefetch_buckets(const ViewStore *store, const uint32 *hashes, int count)
{
	const uint32 *links[STRIDE];
	uint32 numbers[STRIDE] = {0};

	for (int i = 0; i < count; i++)
		prefetch_memory(links[i] = bucket_for(store, hashes[i]));
	for (int depth = 0; depth < PREFETCH_DEPTH; depth++)
	{
		int left = 0;

		for (int i = 0; i < count; i++)
		{
			uint32 number = *links[i];

			numbers[left] = number;
			left += number != 0;
		}
		count = left;
		for (int i = 0; i < count; i++)
		{
			Record *record = record_at(store, numbers[i]);

			prefetch_memory(links[i] = &record->next);
			prefetch_memory(record + 2);
		}
	}
}

static bool
apply_stride(ViewStore *store, const ViewChange *changes, int count)
{
	uint32 sought[STRIDE];
	int nsought = 0;

	for (int i = 0; i < count; i++)
		if (!changes[i].is_new)
			sought[nsought++] = changes[i].hash;
	prefetch_buckets(store, sought, nsought);
	for (const ViewChange *change = changes; change < changes + count; change++)
	{
		int64 copies = change->copies + (change->is_new ? 0 : take_out(store, change));

		if (copies < 0)
			return false;
		if (copies > 0)
			add_record(store, change, copies);
		store->rows += change->copies;
	}
	return true;
}

/* Returns false if asked to remove a row that is not there. */
bool
view_store_apply(ViewStore *store, const ViewChange *changes, int count)
{
	bool matched = true;

	store->changed = true;
	LWLockAcquire(&store->shared->lock, LW_EXCLUSIVE);
	make_room(store, store->records);
	for (int from = 0; from < count && matched; from += STRIDE)
		matched = apply_stride(store, changes + from, Min(count - from, STRIDE));
	LWLockRelease(&store->shared->lock);
	return matched;
}

static inline bool
visible_in(const Record *record, uint32 version)
{
	return record->born <= version && version < record->died;
}

/* Declares "pin". */
#define foreach_pin(store)                                                                         \
	for (Pin *pin = dsa_get_address((store)->area, (store)->shared->pins); pin != NULL;            \
		 pin = dsa_get_address((store)->area, pin->next))

static bool
is_pinned(const ViewStore *store, const Record *record)
{
	foreach_pin(store)
		if (visible_in(record, pin->version))
			return true;
	return false;
}

/* All that matters of a version is how many pins are older. */
static uint32
renumbered(const ViewStore *store, uint32 version)
{
	uint32 number = 1;

	foreach_pin(store)
		number += pin->version < version;
	return number;
}

static void
renumber_record(ViewStore *store, Record *record, uint32 number)
{
	record->born = renumbered(store, record->born);
	if (record->died != ALIVE)
		record->died = renumbered(store, record->died);
}

/* When all changes have been published. */
static void
renumber_versions(ViewStore *store)
{
	visit_records(store, renumber_record);
	store->shared->version = renumbered(store, store->shared->version);
	foreach_pin(store)
		pin->renumbered = renumbered(store, pin->version);
	foreach_pin(store)
		pin->version = pin->renumbered;
}

static void
free_unpinned(ViewStore *store, const uint32 *dead, int count)
{
	uint32 hashes[STRIDE];

	for (int i = 0; i < count; i++)
		hashes[i] = record_at(store, dead[i])->hash;
	prefetch_buckets(store, hashes, count);
	for (int i = 0; i < count; i++)
		if (is_pinned(store, record_at(store, dead[i])))
			store->dead[store->spared++] = dead[i];
		else
			free_record(store, dead[i]);
}

static void
follow_moves(const SlabMove *moves, int count, void *arg)
{
	ViewStore *store = arg;

	for (int i = 0; i < count; i++)
		view_store_expect(store, record_at(store, moves[i].from)->hash);
	for (int i = 0; i < count; i++)
	{
		Record *record = record_at(store, moves[i].from);

		/* Its link may have changed since it was copied. */
		record_at(store, moves[i].to)->next = record->next;
		*link_to(store, record, moves[i].from) = moves[i].to;
	}
}

/* Gives back the room that the version before took. Rows can move only while nobody reads. */
static void
close_gaps(ViewStore *store)
{
	SharedView *shared = store->shared;
	uint32 cursor = 0;

	if (store->ndead > 0)
		return;
	if (store->dead_capacity > DEAD_ROOM_KEPT)
	{
		store->dead = repalloc(store->dead, sizeof(uint32) * DEAD_ROOM_KEPT);
		store->dead_capacity = DEAD_ROOM_KEPT;
	}
	for (bool goes_on = slabs_are_sparse(&shared->records); goes_on;)
	{
		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		goes_on = !DsaPointerIsValid(shared->pins) &&
				  slabs_vacate_next(&shared->records, store->area, &cursor, follow_moves, store);
		LWLockRelease(&shared->lock);
	}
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
	if (++store->shared->version == LAST_VERSION)
		renumber_versions(store);

	bool retry = !DsaPointerIsValid(store->shared->pins) || store->spared >= store->retry_at;

	if (retry)
		store->spared = 0;
	for (Size from = store->spared, strides = 1; from < store->ndead; from += STRIDE, strides++)
	{
		free_unpinned(store, store->dead + from, (int) Min(store->ndead - from, STRIDE));
		if (strides % STRIDES_PER_LOCK == 0)
		{
			LWLockRelease(lock);
			LWLockAcquire(lock, LW_EXCLUSIVE);
		}
	}
	LWLockRelease(lock);
	store->ndead = store->spared;
	if (retry)
		store->retry_at = store->spared * 2;
	close_gaps(store);
}

static int
find_visible(const SharedView *shared, dsa_area *area, uint32 version, uint32 *cursor,
			 const CompactRow **rows, int limit)
{
	char *next;
	Size size;
	int found = 0;
	int count;

	while (found < limit && (count = slabs_next_run(&shared->records, area, cursor, &next, &size)))
		for (; count > 0 && found < limit; count--, ++*cursor, next += size)
		{
			rows[found] = row_of((Record *) next);
			found += visible_in((Record *) next, version);
		}
	return found;
}

/* Walks the rows as the writer has left them. Start with a cursor of 0. */
const CompactRow *
view_store_next(const ViewStore *store, uint32 *cursor)
{
	const SharedView *shared = store->shared;
	const CompactRow *row;

	return find_visible(shared, store->area, shared->version + 1, cursor, &row, 1) ? row : NULL;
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
	slabs_destroy(&shared->records, area);
	dsa_free(area, shared->buckets);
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
	*pin = (Pin){.version = reader->shared->version, .next = reader->shared->pins};
	reader->shared->pins = reader->pin;
	LWLockRelease(&reader->shared->lock);
	reader->closer = (MemoryContextCallback){.func = close_reader, .arg = reader};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &reader->closer);
	return reader;
}

/* Locks the view, and gives the number that the reader's version has until it is unlocked. */
static uint32
lock_version(ViewReader *reader)
{
	LWLockAcquire(&reader->shared->lock, LW_SHARED);
	return ((Pin *) dsa_get_address(reader->area, reader->pin))->version;
}

/* Finds up to "limit" more rows, or none at the end. Start with a cursor of 0. */
int
view_reader_scan(ViewReader *reader, uint32 *cursor, const CompactRow **rows, int limit)
{
	uint32 version = lock_version(reader);
	int count = find_visible(reader->shared, reader->area, version, cursor, rows, limit);

	LWLockRelease(&reader->shared->lock);
	return count;
}

/* The rows with this hash. */
List *
view_reader_lookup(ViewReader *reader, uint32 hash)
{
	SharedView *shared = reader->shared;
	uint32 version = lock_version(reader);
	uint32 *buckets = dsa_get_address(reader->area, shared->buckets);
	List *rows = NIL;
	Record *record;

	for (uint32 number = buckets[hash & shared->mask]; number != 0; number = record->next)
	{
		record = slabs_find(&shared->records, reader->area, number);
		if (record->hash == hash && visible_in(record, version))
			rows = lappend(rows, row_of(record));
	}
	LWLockRelease(&shared->lock);
	return rows;
}
