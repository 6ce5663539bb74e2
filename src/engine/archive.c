#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "engine/archive.h"
#include "engine/pool.h"

#define VALUE_HEADER_BYTES offsetof(ArchivedValue, data)

/* Do a value's bytes mean the same in every database? */
bool
type_is_plain_bytes(Oid type, bool by_value)
{
	switch (type)
	{
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPEROID:
		case REGOPERATOROID:
		case REGPROCOID:
		case REGPROCEDUREOID:
		case REGROLEOID:
		case REGTYPEOID:
			return false;
		default:
			return by_value && type < FirstGenbkiObjectId;
	}
}

static void
require_sound(bool condition)
{
	if (unlikely(!condition))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("checkpoint block is malformed")));
}

/* Leaves the plain bytes in "block". */
void
archive_split_block(StringInfo block, StringInfo values)
{
	int end = block->len - (int) sizeof(int);
	int plain;

	memcpy(&plain, block->data + end, sizeof(int));
	require_sound(plain >= 0 && plain <= end);
	resetStringInfo(values);
	appendBinaryStringInfoNT(values, block->data + plain, end - plain);
	block->len = plain;
}

void
archive_join_block(StringInfo bytes, const StringInfoData *values)
{
	int plain = bytes->len;

	appendBinaryStringInfoNT(bytes, values->data, values->len);
	appendBinaryStringInfoNT(bytes, (char *) &plain, sizeof(int));
}

void
archive_put_value(StringInfo values, ArchivedValue value)
{
	appendBinaryStringInfoNT(values, (char *) &value, VALUE_HEADER_BYTES);
	appendBinaryStringInfoNT(values, value.data, (int) value.size);
}

static Size
datum_size(Form_pg_attribute attribute, Datum value)
{
	return attribute->attbyval ? sizeof(Datum) : att_addlength_datum(0, attribute->attlen, value);
}

void
archive_put_datum(StringInfo values, Form_pg_attribute attribute, Datum value)
{
	archive_put_value(
		values, (ArchivedValue){attribute->atttypid, datum_size(attribute, value),
								attribute->attbyval ? (char *) &value : DatumGetPointer(value)});
}

void
archive_put_chunk(StringInfo values, TupleDesc desc, Chunk *chunk)
{
	Oid *types = palloc(sizeof(Oid) * desc->natts);

	for (int i = 0; i < desc->natts; i++)
		types[i] = TupleDescAttr(desc, i)->atttypid;
	archive_put_value(values, (ArchivedValue){InvalidOid, sizeof(Oid) * desc->natts, types});
	archive_put_value(values, (ArchivedValue){InvalidOid, VARSIZE(chunk), chunk});
	pfree(types);
}

/* The data is an aligned copy. */
ArchivedValue
archive_take_value(StringInfo values)
{
	ArchivedValue value;

	memcpy(&value, pq_getmsgbytes(values, VALUE_HEADER_BYTES), VALUE_HEADER_BYTES);
	value.data = memcpy(palloc(value.size), pq_getmsgbytes(values, (int) value.size), value.size);
	return value;
}

void
archive_open(Archive *archive, bool loading, ArchiveTransfer transfer, void *arg)
{
	*archive = (Archive){.loading = loading, .transfer = transfer, .arg = arg};
	initStringInfo(&archive->bytes);
	initStringInfo(&archive->values);
	initStringInfo(&archive->block);
}

/*
 * State is mostly small numbers in wide fields. So each eight bytes are stored as a mask of those
 * that are not zero, and then those. Their number comes first.
 */
static void
squeeze(StringInfo bytes, StringInfo squeezed)
{
	int size = bytes->len;

	appendBinaryStringInfoNT(bytes, (char *) &(uint64){0}, sizeof(uint64));
	resetStringInfo(squeezed);
	appendBinaryStringInfoNT(squeezed, (char *) &size, sizeof(int));
	enlargeStringInfo(squeezed, (size / 8 + 1) * 9);

	const uint8 *source = (uint8 *) bytes->data;
	uint8 *next = (uint8 *) squeezed->data + squeezed->len;

	for (const uint8 *end = source + size; source < end; source += 8)
	{
		uint8 *mask = next++;
		uint8 present = 0;
		uint64 word;

		memcpy(&word, source, sizeof(word));
		for (int i = 0; word != 0; i++, word >>= 8)
		{
			*next = (uint8) word;
			present |= ((uint8) word != 0) << i;
			next += (uint8) word != 0;
		}
		*mask = present;
	}
	squeezed->len = (int) ((char *) next - squeezed->data);
}

static void
expand(StringInfo squeezed, StringInfo bytes)
{
	const uint8 *next = (uint8 *) squeezed->data + sizeof(int);
	const uint8 *end = (uint8 *) squeezed->data + squeezed->len;
	int size;

	require_sound(next <= end);
	memcpy(&size, squeezed->data, sizeof(int));
	require_sound(size >= 0 && (Size) size <= ARCHIVE_BLOCK_BYTES);
	resetStringInfo(bytes);
	enlargeStringInfo(bytes, size + 8);
	for (int done = 0; done < size; done += 8)
	{
		uint64 word = 0;

		require_sound(next < end && pg_number_of_ones[*next] < end - next);
		for (uint32 present = *next++; present != 0; present &= present - 1)
			word |= (uint64) *next++ << 8 * pg_rightmost_one_pos32(present);
		memcpy(bytes->data + done, &word, sizeof(word));
	}
	bytes->len = size;
}

static void
next_block(Archive *archive)
{
	CHECK_FOR_INTERRUPTS();
	if (archive->loading)
	{
		archive->transfer(&archive->block, archive->arg);
		archive_split_block(&archive->block, &archive->values);
		expand(&archive->block, &archive->bytes);
		return;
	}
	squeeze(&archive->bytes, &archive->block);
	archive_join_block(&archive->block, &archive->values);
	archive->transfer(&archive->block, archive->arg);
	resetStringInfo(&archive->bytes);
	resetStringInfo(&archive->values);
	archive->filled = 0;
}

void
archive_close(Archive *archive)
{
	if (archive->filled > 0)
		next_block(archive);
	pfree(archive->bytes.data);
	pfree(archive->values.data);
	pfree(archive->block.data);
}

void
archive_bytes_slowly(Archive *archive, void *data, Size size)
{
	StringInfo bytes = &archive->bytes;
	char *next = data;

	while (size > 0)
	{
		Size room = archive->loading
						? bytes->len - bytes->cursor
						: ARCHIVE_BLOCK_BYTES - Min(archive->filled, ARCHIVE_BLOCK_BYTES);
		int step = (int) Min(size, room);

		if (step == 0)
			next_block(archive);
		else if (archive->loading)
		{
			memcpy(next, bytes->data + bytes->cursor, step);
			bytes->cursor += step;
		}
		else
		{
			appendBinaryStringInfoNT(bytes, next, step);
			archive->filled += step;
		}
		next += step;
		size -= step;
	}
}

/* Bytes whose number is stored with them. Returns "data", or what was loaded. */
void *
archive_sized(Archive *archive, void *data, Size *size)
{
	archive_field(archive, *size);
	if (archive->loading)
		data = palloc(*size);
	archive_bytes(archive, data, *size);
	return data;
}

/* A value is never split between blocks. */
static void
make_room(Archive *archive, Size size)
{
	if (archive->filled > 0 && archive->filled + size > ARCHIVE_BLOCK_BYTES)
		next_block(archive);
	archive->filled += size + VALUE_HEADER_BYTES;
}

static void *
load_value(Archive *archive, Oid type)
{
	if (archive->values.cursor == archive->values.len)
		next_block(archive);

	ArchivedValue value = archive_take_value(&archive->values);

	if (OidIsValid(value.type) != OidIsValid(type))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("checkpoint does not match the query's values")));
	return value.data;
}

void
archive_datum(Archive *archive, Form_pg_attribute attribute, Datum *value)
{
	if (type_is_plain_bytes(attribute->atttypid, attribute->attbyval))
	{
		Datum image = 0;

		if (!archive->loading)
			store_att_byval(&image, *value, attribute->attlen);
		archive_bytes(archive, &image, attribute->attlen);
		if (archive->loading)
			*value = plain_value(attribute, fetch_att(&image, true, attribute->attlen));
	}
	else if (archive->loading)
	{
		Datum *data = load_value(archive, attribute->atttypid);

		*value = attribute->attbyval ? *data : PointerGetDatum(data);
		if (attribute->attbyval)
			pfree(data);
	}
	else
	{
		make_room(archive, datum_size(attribute, *value));
		archive_put_datum(&archive->values, attribute, *value);
	}
}

void *
archive_kept_bytes(Archive *archive, void *data, Size *size)
{
	data = archive_sized(archive, data, size);
	return archive->loading ? pool_adopt(CurrentMemoryContext, data, *size) : data;
}

void
archive_kept_datum(Archive *archive, Form_pg_attribute attribute, Datum *value)
{
	archive_datum(archive, attribute, value);
	if (archive->loading && !attribute->attbyval)
		*value = PointerGetDatum(pool_adopt(CurrentMemoryContext, DatumGetPointer(*value),
											datum_size(attribute, *value)));
}

/* Saves "chunk", or loads and returns a new one. */
Chunk *
archive_chunk(Archive *archive, TupleDesc desc, Chunk *chunk)
{
	if (archive->loading)
	{
		pfree(load_value(archive, InvalidOid));
		return load_value(archive, InvalidOid);
	}
	make_room(archive, Max(VARSIZE(chunk), chunk_rows(chunk)));
	archive_put_chunk(&archive->values, desc, chunk);
	return chunk;
}

/* Loads into an empty batch. Large batches go in slices, as a chunk is at most 1 GB. */
void
archive_batch(Archive *archive, Batch *batch)
{
	int rows = batch->rows;
	Column *columns = palloc(sizeof(Column) * batch->desc->natts);

	archive_field(archive, rows);
	for (int from = 0; from < rows; from += BATCH_ROWS)
	{
		Chunk *chunk = NULL;

		if (!archive->loading)
		{
			Batch slice;

			batch_slice(&slice, columns, batch, from, Min(rows - from, BATCH_ROWS));
			chunk = chunk_pack(&slice, CHUNK_ALL_HEADERS);
		}
		chunk = archive_chunk(archive, batch->desc, chunk);
		if (archive->loading)
			batch_own_values(batch, chunk_unpack(chunk, batch, NULL));
		pfree(chunk);
	}
	pfree(columns);
}
