#include "postgres.h"

#include "port/pg_crc32c.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "engine/blob.h"

typedef struct BlobKey
{
	Size size;
	pg_crc32c checksum;
	uint32 variant; /* tells apart contents that agree in the rest */
} BlobKey;

typedef struct Holder
{
	Arena *arena;
	int64 holds;
} Holder;

/* An error can leave one with no holders and no data, until blob_release_all(). */
struct Blob
{
	BlobKey key;
	void *data;
	dsa_pointer pointer;
	Holder *holders;
	int nholders;
	int capacity;
};

static MemoryContext blob_context;
static HTAB *blobs;

static void
create_table(void)
{
	blob_context = AllocSetContextCreate(TopMemoryContext, "stream blobs", ALLOCSET_DEFAULT_SIZES);
	blobs = hash_create(
		"stream blobs", 256,
		&(HASHCTL){.keysize = sizeof(BlobKey), .entrysize = sizeof(Blob), .hcxt = blob_context},
		HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

/* The blob with these contents, or an empty one for them. */
static Blob *
enter(const void *data, Size size)
{
	BlobKey key = {size};

	if (blobs == NULL)
		create_table();
	INIT_CRC32C(key.checksum);
	COMP_CRC32C(key.checksum, data, size);
	for (;; key.variant++)
	{
		bool found;
		Blob *blob = hash_search(blobs, &key, HASH_ENTER, &found);

		if (!found)
			*blob = (Blob){key};
		if (blob->data == NULL || memcmp(blob->data, data, size) == 0)
			return blob;
	}
}

static Holder *
find_holder(const Blob *blob, const Arena *arena)
{
	for (int i = 0; i < blob->nholders; i++)
		if (blob->holders[i].arena == arena)
			return &blob->holders[i];
	return NULL;
}

/* With a sign of -1 it takes the charges back, for the holders to change. */
static void
charge_holders(const Blob *blob, int sign)
{
	Size whole = sizeof(Blob) + blob->key.size;
	Size part = whole / Max(blob->nholders, 1);

	for (int i = 0; i < blob->nholders; i++)
	{
		blob->holders[i].arena->bytes += sign * (part + sizeof(Holder));
		blob->holders[i].arena->bytes_saved += sign * (whole - part);
	}
}

static void
make_room_for_holder(Blob *blob)
{
	if (blob->nholders < blob->capacity)
		return;

	int capacity = Max(blob->capacity * 2, 1);

	blob->holders = blob->holders == NULL
						? MemoryContextAlloc(blob_context, sizeof(Holder) * capacity)
						: repalloc(blob->holders, sizeof(Holder) * capacity);
	blob->capacity = capacity;
}

/* A local arena may vanish with its memory context, so the table must not know of it. */
static Blob *
hold_privately(Arena *arena, const void *data, Size size)
{
	Blob *blob = arena_allocate(arena, sizeof(Blob) + size);

	*blob = (Blob){.data = memcpy(blob + 1, data, size)};
	return blob;
}

Blob *
blob_hold(Arena *arena, const void *data, Size size)
{
	if (arena->area == NULL)
		return hold_privately(arena, data, size);

	Blob *blob = enter(data, size);
	Holder *holder = find_holder(blob, arena);

	if (holder != NULL)
	{
		holder->holds++;
		return blob;
	}
	make_room_for_holder(blob);
	if (blob->data == NULL)
	{
		blob->pointer = dsa_allocate_extended(arena->area, size, DSA_ALLOC_HUGE);
		blob->data = memcpy(dsa_get_address(arena->area, blob->pointer), data, size);
	}
	charge_holders(blob, -1);
	blob->holders[blob->nholders++] = (Holder){arena, 1};
	charge_holders(blob, 1);
	return blob;
}

/* It is MAXALIGNed. */
void *
blob_data(const Blob *blob)
{
	return blob->data;
}

/* The last to let go frees it. */
static void
let_go(Arena *arena, Blob *blob)
{
	Holder *holder = find_holder(blob, arena);

	if (holder != NULL)
	{
		charge_holders(blob, -1);
		*holder = blob->holders[--blob->nholders];
		charge_holders(blob, 1);
	}
	if (blob->nholders > 0)
		return;
	if (blob->data != NULL)
		dsa_free(arena->area, blob->pointer);
	if (blob->holders != NULL)
		pfree(blob->holders);
	hash_search(blobs, &blob->key, HASH_REMOVE, NULL);
}

void
blob_release(Arena *arena, Blob *blob)
{
	if (arena->area == NULL)
		arena_free(arena, blob);
	else if (--find_holder(blob, arena)->holds == 0)
		let_go(arena, blob);
}

/* It searches the table, as a list in each arena would cost much of what sharing saves. */
void
blob_release_all(Arena *arena)
{
	HASH_SEQ_STATUS scan;
	Blob *blob;

	if (blobs == NULL || arena->area == NULL || arena->bytes == 0)
		return;
	hash_seq_init(&scan, blobs);
	while ((blob = hash_seq_search(&scan)) != NULL)
		let_go(arena, blob);
}
