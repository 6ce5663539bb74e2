/*
 * The chunk format: a header, a directory of columns, and each column's data on an 8-byte
 * boundary. A column with NULLs starts with a bitmap of them. By-value data is the least value
 * and then each row's distance from it, in as few bytes as the largest needs. By-reference data
 * is laid out as in a heap tuple. Where values repeat, it is preceded by how many rows back each
 * row's value was last seen, and has only those of the rows for which that is 0.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "engine/chunk.h"
#include "engine/format.h"
#include "engine/repeats.h"

#define CHUNK_VERSION 1
#define BY_REFERENCE 0xFF
#define WITH_REPEATS 0xFE

/* Far more than any writer packs. Rows that are all alike take no room, so size is no bound. */
#define MAX_ROWS (16 * 1024 * 1024)

typedef struct PackedColumn
{
	int16 attnum; /* or the negated flag of a row header */
	uint8 width;  /* bytes for each row, BY_REFERENCE or WITH_REPEATS */
	uint8 has_nulls;
	uint32 offset;
} PackedColumn;

struct Chunk
{
	int32 vl_len_;
	uint16 version;
	uint16 ncolumns;
	uint32 rows;
	PackedColumn columns[FLEXIBLE_ARRAY_MEMBER];
};

/* A column on its way into a chunk. */
typedef struct Source
{
	PackedColumn packed;
	Form_pg_attribute attribute; /* NULL for a row header */
	const int64 *values;
	const bool *nulls;
	int64 least;
	uint16 *repeats; /* or NULL */
} Source;

static Size
data_start(int ncolumns)
{
	return MAXALIGN(offsetof(Chunk, columns) + ncolumns * sizeof(PackedColumn));
}

static Size
bitmap_size(int rows)
{
	return MAXALIGN(BITMAPLEN(rows));
}

static Size
repeats_size(int rows)
{
	return MAXALIGN(rows * sizeof(uint16));
}

static bool
holds_references(const PackedColumn *column)
{
	return column->width >= WITH_REPEATS;
}

/* Returns the end of the data. With no "target" it only measures. */
static pg_attribute_always_inline Size
write_references(const Source *source, int rows, char *target, Size offset)
{
	/* In variables, as any store through "target" could have changed the source. */
	const int64 *values = source->values;
	const bool *nulls = source->packed.has_nulls ? source->nulls : NULL;
	const uint16 *repeats = source->repeats;
	int length = source->attribute->attlen;
	char alignment = source->attribute->attalign;
	bool may_shorten = length == -1 && source->attribute->attstorage != TYPSTORAGE_PLAIN;

	if (repeats != NULL)
	{
		if (target != NULL)
			memcpy(target + offset, repeats, rows * sizeof(uint16));
		offset += repeats_size(rows);
	}
	for (int row = 0; row < rows; row++)
	{
		if ((nulls != NULL && nulls[row]) || (repeats != NULL && repeats[row] > 0))
			continue;

		Pointer value = DatumGetPointer(values[row]);
		Size size;

		if (may_shorten && VARATT_CAN_MAKE_SHORT(value))
		{
			size = VARATT_CONVERTED_SHORT_SIZE(value);
			if (target != NULL)
			{
				SET_VARSIZE_SHORT(target + offset, size);
				memcpy(target + offset + 1, VARDATA(value), size - 1);
			}
		}
		else
		{
			offset = att_align_datum(offset, alignment, length, PointerGetDatum(value));
			size = att_addlength_pointer(0, length, value);
			if (target != NULL)
				memcpy(target + offset, value, size);
		}
		offset += size;
	}
	return offset;
}

/* Does it hold one value throughout? Weights and instants often do, and this is quick to see. */
static bool
is_constant(const Source *source, int rows)
{
	return !source->packed.has_nulls && rows > 0 &&
		   memcmp(source->values, source->values + 1, (rows - 1) * sizeof(int64)) == 0;
}

static void
choose_width(Source *source, int rows)
{
	const int64 *values = source->values;
	int64 least = PG_INT64_MAX;
	int64 greatest = PG_INT64_MIN;

	if (is_constant(source, rows))
		rows = 1;
	for (int row = 0; row < rows; row++)
	{
		if (source->packed.has_nulls && source->nulls[row])
			continue;
		least = Min(least, values[row]);
		greatest = Max(greatest, values[row]);
	}
	source->least = least;
	source->packed.width =
		least < greatest ? pg_leftmost_one_pos64((uint64) greatest - (uint64) least) / 8 + 1 : 0;
}

/* Distances are moved a whole word at a time, so the last one needs room for a word. */
static Size
integers_size(int rows, int width)
{
	return sizeof(int64) + (width > 0 ? (Size) (rows - 1) * width + sizeof(uint64) : 0);
}

/* Settles the column's encoding and returns its end. */
static Size
lay_out(Source *source, int rows, Size offset)
{
	source->packed.offset = offset;
	source->packed.has_nulls = source->nulls != NULL && memchr(source->nulls, true, rows) != NULL;
	if (source->packed.has_nulls)
		offset += bitmap_size(rows);
	if (source->attribute != NULL && !source->attribute->attbyval)
	{
		source->repeats =
			find_repeats(source->attribute, (const Datum *) source->values, source->nulls, rows);
		source->packed.width = source->repeats != NULL ? WITH_REPEATS : BY_REFERENCE;
		return MAXALIGN(write_references(source, rows, NULL, offset));
	}
	choose_width(source, rows);
	return MAXALIGN(offset + integers_size(rows, source->packed.width));
}

static void
write_column(const Source *source, int rows, char *chunk)
{
	Size offset = source->packed.offset;
	int width = source->packed.width;

	if (source->packed.has_nulls)
	{
		for (int row = 0; row < rows; row++)
			((uint8 *) chunk)[offset + row / 8] |= source->nulls[row] << (row % 8);
		offset += bitmap_size(rows);
	}
	if (holds_references(&source->packed))
	{
		write_references(source, rows, chunk, offset);
		return;
	}

	char *target = chunk + offset + sizeof(int64);
	const int64 *values = source->values;
	const bool *nulls = source->packed.has_nulls ? source->nulls : NULL;
	uint64 least = source->least;

	memcpy(chunk + offset, &least, sizeof(int64));
	for (int row = 0; width > 0 && row < rows; row++, target += width)
	{
		uint64 distance = nulls != NULL && nulls[row] ? 0 : values[row] - least;

		memcpy(target, &distance, sizeof(uint64));
	}
}

static int64 *
header_array(const Batch *batch, int flag)
{
	if (flag == CHUNK_INSTANTS)
		return batch->instants;
	return flag == CHUNK_WEIGHTS ? batch->weights : batch->ranks;
}

Chunk *
chunk_pack(const Batch *batch, int headers)
{
	Source *sources = palloc0(sizeof(Source) * (batch->desc->natts + 3));
	int count = 0;

	if (batch->rows > MAX_ROWS)
		elog(ERROR, "too many rows for a stream chunk: %d", batch->rows);
	for (int flag = CHUNK_RANKS; flag > 0; flag >>= 1)
		if (headers & flag)
			sources[count++] =
				(Source){.packed.attnum = (int16) -flag, .values = header_array(batch, flag)};
	for (int i = 0; i < batch->desc->natts; i++)
		if (!TupleDescAttr(batch->desc, i)->attisdropped)
			sources[count++] = (Source){.packed.attnum = (int16) (i + 1),
										.attribute = TupleDescAttr(batch->desc, i),
										.values = (int64 *) batch->columns[i].values,
										.nulls = batch->columns[i].nulls};

	Size size = data_start(count);

	for (int i = 0; i < count; i++)
		size = lay_out(&sources[i], batch->rows, size);
	if (!AllocSizeIsValid(size))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("row is too big for a stream: %zu bytes, maximum 1 GB", size)));

	Chunk *chunk = palloc0(size);

	SET_VARSIZE(chunk, size);
	chunk->version = CHUNK_VERSION;
	chunk->ncolumns = count;
	chunk->rows = batch->rows;
	for (int i = 0; i < count; i++)
	{
		chunk->columns[i] = sources[i].packed;
		write_column(&sources[i], batch->rows, (char *) chunk);
		if (sources[i].repeats != NULL)
			pfree(sources[i].repeats);
	}
	pfree(sources);
	return chunk;
}

static void
require_sound(bool condition)
{
	if (unlikely(!condition))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("stream chunk is malformed")));
}

/* Every reader starts here, so it also checks the header. */
int
chunk_rows(const Chunk *chunk)
{
	require_sound(chunk != NULL && VARSIZE(chunk) >= offsetof(Chunk, columns));
	check_format("stream chunk", chunk->version, CHUNK_VERSION);
	require_sound(chunk->rows <= MAX_ROWS && VARSIZE(chunk) >= data_start(chunk->ncolumns));
	require_sound(chunk->ncolumns > 0 ? chunk->columns[0].offset == data_start(chunk->ncolumns)
									  : VARSIZE(chunk) == data_start(0));
	return (int) chunk->rows;
}

/* Those that it was packed with. */
int
chunk_headers(const Chunk *chunk)
{
	int headers = 0;

	for (int i = 0; i < chunk->ncolumns && chunk->columns[i].attnum < 0; i++)
		headers |= -chunk->columns[i].attnum;
	return headers;
}

static int
compare_attnums(const void *a, const void *b)
{
	return ((const PackedColumn *) a)->attnum - ((const PackedColumn *) b)->attnum;
}

static const PackedColumn *
find_column(const Chunk *chunk, int attnum)
{
	PackedColumn wanted = {.attnum = (int16) attnum};

	return bsearch(&wanted, chunk->columns, chunk->ncolumns, sizeof(PackedColumn), compare_attnums);
}

static Size
data_offset(const Chunk *chunk, const PackedColumn *column)
{
	Size offset = column->offset + (column->has_nulls ? bitmap_size((int) chunk->rows) : 0);

	require_sound(offset == MAXALIGN(offset) && offset <= VARSIZE(chunk));
	return offset;
}

static void
read_integers(const Chunk *chunk, const PackedColumn *column, int64 *values)
{
	Size offset = data_offset(chunk, column);
	int width = column->width;
	int rows = (int) chunk->rows;

	require_sound(width <= sizeof(uint64) && offset + integers_size(rows, width) <= VARSIZE(chunk));

	const char *data = (const char *) chunk + offset;
	int64 least = *(const int64 *) data;

	if (width == 0)
	{
		fill_int64(values, rows, least);
		return;
	}

	uint64 mask = PG_UINT64_MAX >> (64 - 8 * width);

	data += sizeof(int64);
	for (int row = 0; row < rows; row++, data += width)
	{
		uint64 distance;

		memcpy(&distance, data, sizeof(uint64));
		values[row] = (int64) (least + (distance & mask));
	}
}

/* Of the value at "data", which must be whole within "room" bytes, and not toasted. */
static inline Size
value_size(Form_pg_attribute attribute, const char *data, int64 room)
{
	int64 size = attribute->attlen;

	require_sound(room > 0);
	if (size == -1 && VARATT_IS_SHORT(data))
		size = VARSIZE_SHORT(data); /* 0 for a toast pointer */
	else if (size == -1)
	{
		require_sound(room >= VARHDRSZ && data == (const char *) INTALIGN(data) &&
					  !VARATT_IS_COMPRESSED(data) && VARSIZE(data) >= VARHDRSZ);
		size = VARSIZE(data);
	}
	else if (size == -2)
		size = (int64) strnlen(data, room) + 1;
	require_sound(size > 0 && size <= room);
	return size;
}

static void
read_column(const Chunk *chunk, const PackedColumn *column, Form_pg_attribute attribute,
			Column target)
{
	const char *base = (const char *) chunk;
	int rows = (int) chunk->rows;
	Size offset = data_offset(chunk, column);
	Size end = VARSIZE(chunk);

	if (attribute->attbyval == holds_references(column))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("stream chunk does not match column %d", column->attnum)));
	memset(target.nulls, false, rows);
	for (int row = 0; column->has_nulls && row < rows; row++)
		target.nulls[row] = (base[column->offset + row / 8] >> (row % 8)) & 1;
	if (attribute->attbyval)
	{
		read_integers(chunk, column, (int64 *) target.values);
		return;
	}

	const uint16 *repeats = column->width == WITH_REPEATS ? (const uint16 *) (base + offset) : NULL;

	offset += repeats != NULL ? repeats_size(rows) : 0;
	require_sound(offset <= end);
	for (int row = 0; row < rows; row++)
	{
		target.values[row] = 0;
		if (target.nulls[row])
			continue;
		if (repeats != NULL && repeats[row] > 0)
		{
			require_sound(repeats[row] <= row && !target.nulls[row - repeats[row]]);
			target.values[row] = target.values[row - repeats[row]];
			continue;
		}
		require_sound(offset < end);
		offset = att_align_pointer(offset, attribute->attalign, attribute->attlen, base + offset);
		target.values[row] = PointerGetDatum(base + offset);
		offset += value_size(attribute, base + offset, (int64) (end - offset));
	}
}

/*
 * Appends the chunk's rows and returns the position of the first. "attnums" picks the chunk's
 * columns, or is NULL for all. A column added since takes the descriptor's missing value.
 */
int
chunk_unpack(const Chunk *chunk, Batch *batch, const AttrNumber *attnums)
{
	int rows = chunk_rows(chunk);
	int first = batch->rows;

	/* Even a chunk with no rows leaves the batch with its arrays. */
	batch_reserve(batch, Max(first + rows, 1));
	for (int i = 0; i < batch->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(batch->desc, i);
		const PackedColumn *column = find_column(chunk, attnums ? attnums[i] : i + 1);
		Column target = {batch->columns[i].values + first, batch->columns[i].nulls + first};

		if (column != NULL && !attribute->attisdropped)
			read_column(chunk, column, attribute, target);
		else
		{
			bool isnull;
			Datum missing = getmissingattr(batch->desc, i + 1, &isnull);

			fill_int64((int64 *) target.values, rows, (int64) missing);
			memset(target.nulls, isnull, rows);
		}
	}
	for (int i = 0; i < chunk->ncolumns && chunk->columns[i].attnum < 0; i++)
		read_integers(chunk, &chunk->columns[i],
					  header_array(batch, -chunk->columns[i].attnum) + first);
	batch->rows += rows;
	return first;
}

/* Reads one by-value column that has no NULLs. */
void
chunk_unpack_integers(const Chunk *chunk, AttrNumber attnum, int64 *values)
{
	const PackedColumn *column = find_column(chunk, attnum);

	if (column == NULL || holds_references(column))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("stream chunk lacks time column %d", attnum)));
	read_integers(chunk, column, values);
}

/* Of such a column in a chunk that has just been packed. */
int64
chunk_least_integer(const Chunk *chunk, AttrNumber attnum)
{
	return *(const int64 *) ((const char *) chunk + data_offset(chunk, find_column(chunk, attnum)));
}
