/*
 * What state is saved to or loaded from. Each call does whichever the archive is open for, so one
 * function describes an operator's state for both.
 *
 * SQL values can hold OIDs and encoded text, which a dump must translate. So they are stored apart,
 * with their types, and must never go through archive_bytes() or archive_sized().
 */
#ifndef STREAM_ARCHIVE_H
#define STREAM_ARCHIVE_H

#include "lib/stringinfo.h"

#include "engine/chunk.h"

#define ARCHIVE_BLOCK_BYTES ((Size) 1024 * 1024)

/* Saving: stores the block. Loading: replaces it with the next one. */
typedef void (*ArchiveTransfer)(StringInfo block, void *arg);

/* A block has plain bytes, squeezed, then values, then the size of the former. */
typedef struct Archive
{
	bool loading;
	StringInfoData bytes;
	StringInfoData values;
	StringInfoData block; /* as it is stored */
	Size filled;		  /* while saving; a row in a chunk counts as a byte at least */
	ArchiveTransfer transfer;
	void *arg;
} Archive;

/* A chunk takes two of these, with no type: the array of its columns' types, and itself. */
typedef struct ArchivedValue
{
	Oid type;
	uint32 size;
	void *data; /* a by-value Datum takes all its bytes */
} ArchivedValue;

extern void archive_open(Archive *archive, bool loading, ArchiveTransfer transfer, void *arg);
extern void archive_close(Archive *archive);
extern void archive_bytes_slowly(Archive *archive, void *data, Size size);

static inline void
archive_bytes(Archive *archive, void *data, Size size)
{
	StringInfo bytes = &archive->bytes;

	if (archive->loading || archive->filled + size > ARCHIVE_BLOCK_BYTES ||
		bytes->len + size >= (Size) bytes->maxlen)
	{
		archive_bytes_slowly(archive, data, size);
		return;
	}
	memcpy(bytes->data + bytes->len, data, size);
	bytes->len += (int) size;
	archive->filled += size;
}

/* What these load is allocated in the current memory context. */
extern void *archive_sized(Archive *archive, void *data, Size *size);
extern void archive_datum(Archive *archive, Form_pg_attribute attribute, Datum *value);
extern Chunk *archive_chunk(Archive *archive, TupleDesc desc, Chunk *chunk);
extern void archive_batch(Archive *archive, Batch *batch);

/* Like the first two, for what stays in the state: it is loaded as by pool_alloc(). */
extern void *archive_kept_bytes(Archive *archive, void *data, Size *size);
extern void archive_kept_datum(Archive *archive, Form_pg_attribute attribute, Datum *value);

#define archive_field(archive, field) archive_bytes(archive, &(field), sizeof(field))

/* The layout of a block, for dumps. */
extern bool type_is_plain_bytes(Oid type, bool by_value);
extern void archive_split_block(StringInfo block, StringInfo values);
extern void archive_join_block(StringInfo bytes, const StringInfoData *values);
extern void archive_put_value(StringInfo values, ArchivedValue value);
extern void archive_put_datum(StringInfo values, Form_pg_attribute attribute, Datum value);
extern void archive_put_chunk(StringInfo values, TupleDesc desc, Chunk *chunk);
extern ArchivedValue archive_take_value(StringInfo values);

#endif
