#include "postgres.h"

#include "catalog/pg_type.h"
#include "port/pg_bitutils.h"

#include "engine/compact_row.h"

/* A tag from 1 to 8 is the number of bytes of a value that goes by value. */
#define TAG_NULL 0
#define TAG_SHORT 9	   /* a varlena with a one-byte header */
#define TAG_ALIGNED 10 /* any other that goes by reference */

/* In the first byte, this says that an int64 follows. That keeps the image's alignment. */
#define MANY_COPIES PG_UINT8_MAX

static inline Size
tag_bytes(TupleDesc desc)
{
	return (desc->natts + 1) / 2;
}

static inline Size
copies_size(int64 copies)
{
	return copies < MANY_COPIES ? 1 : 1 + sizeof(int64);
}

static inline int64
copies_of(const CompactRow *row)
{
	int64 copies = *(const uint8 *) row;

	if (unlikely(copies == MANY_COPIES))
		memcpy(&copies, (const char *) row + 1, sizeof(int64));
	return copies;
}

/* These two advance "*next" past what they write, and return its tag. */
static inline int
put_word(char **next, int16 length, Datum value)
{
	int64 word = (int64) sign_extend(length, value);
	int bytes = (pg_leftmost_one_pos64((word ^ (word >> 63)) | 1) + 9) / 8;

	memcpy(*next, &word, sizeof(int64));
	*next += bytes;
	return bytes;
}

static inline int
put_reference(char **next, Form_pg_attribute attribute, Pointer value)
{
	if (attribute->attlen == -1 &&
		(VARATT_IS_SHORT(value) ||
		 (attribute->attstorage != TYPSTORAGE_PLAIN && VARATT_CAN_MAKE_SHORT(value))))
	{
		Size size = VARSIZE_ANY_EXHDR(value);

		SET_VARSIZE_SHORT(*next, size + VARHDRSZ_SHORT);
		/* Knowing that it is short, GCC would make a memcpy() a slow string instruction. */
		memmove(*next + VARHDRSZ_SHORT, VARDATA_ANY(value), size);
		*next += size + VARHDRSZ_SHORT;
		return TAG_SHORT;
	}

	Size size = att_addlength_pointer(0, attribute->attlen, value);
	char *start = (char *) att_align_nominal(*next, attribute->attalign);

	memset(*next, 0, start - *next);
	*next = (char *) memcpy(start, value, size) + size;
	return TAG_ALIGNED;
}

/* Gives each image its place, and returns the size of them all. Until then "size" is its offset. */
static Size
plan_images(const Batch *batch, int from, int count, RowImage *images)
{
	TupleDesc desc = batch->desc;
	Size least = 1 + tag_bytes(desc) + desc->natts * sizeof(int64);
	Size total = 0;

	for (int row = 0; row < count; row++)
		images[row].size = least;
	for (int i = 0; i < desc->natts; i++)
	{
		Column column = batch->columns[i];
		int16 length = TupleDescAttr(desc, i)->attlen;

		for (int row = 0; !TupleDescAttr(desc, i)->attbyval && row < count; row++)
			if (!column.nulls[from + row])
				images[row].size =
					att_addlength_datum(images[row].size, length, column.values[from + row]);
	}
	for (int row = 0; row < count; row++)
	{
		Size room = MAXALIGN(images[row].size);

		images[row].size = total;
		total += room;
	}
	return total;
}

static void
put_column(const Batch *batch, int number, int from, int count, RowImage *images)
{
	Form_pg_attribute attribute = TupleDescAttr(batch->desc, number);
	const Datum *values = batch->columns[number].values + from;
	const bool *nulls = batch->columns[number].nulls + from;
	int16 length = attribute->attlen;
	bool by_value = attribute->attbyval;

	for (int row = 0; row < count; row++)
	{
		char *tags = (char *) images[row].bytes;
		char *next = tags + images[row].size;
		int tag = nulls[row] ? TAG_NULL
				  : by_value ? put_word(&next, length, values[row])
							 : put_reference(&next, attribute, DatumGetPointer(values[row]));

		images[row].size = next - tags;
		tags[number / 2] = (char) (number % 2 == 0 ? tag : tags[number / 2] | tag << 4);
	}
}

/* Column by column, as that keeps the branches predictable. */
void
compact_row_images(const Batch *batch, int from, int count, RowImage *images)
{
	char *room =
		MemoryContextAllocHuge(CurrentMemoryContext, plan_images(batch, from, count, images));

	for (int row = 0; row < count; row++)
		images[row] = (RowImage){room + images[row].size + 1, tag_bytes(batch->desc)};
	for (int i = 0; i < batch->desc->natts; i++)
		put_column(batch, i, from, count, images);
}

RowImage
compact_row_image(const Batch *batch, int row)
{
	RowImage image;

	compact_row_images(batch, row, 1, &image);
	return image;
}

void
compact_row_free_image(RowImage image)
{
	pfree((char *) image.bytes - 1);
}

Size
compact_row_size(RowImage image, int64 copies)
{
	return copies_size(copies) + image.size;
}

void
compact_row_write(CompactRow *row, RowImage image, int64 copies)
{
	*(uint8 *) row = (uint8) Min(copies, MANY_COPIES);
	if (copies >= MANY_COPIES)
		memcpy((char *) row + 1, &copies, sizeof(int64));
	memcpy((char *) row + copies_size(copies), image.bytes, image.size);
}

int64
compact_row_match(const CompactRow *row, Size room, RowImage image)
{
	int64 copies = copies_of(row);
	bool same = compact_row_size(image, copies) <= room &&
				memcmp((const char *) row + copies_size(copies), image.bytes, image.size) == 0;

	return same ? copies : 0;
}

static inline const uint8 *
tags_of(const CompactRow *row)
{
	return (const uint8 *) row + copies_size(copies_of(row));
}

/* Advances "*next" past the column's value. */
static inline NullableDatum
take_value(const char **next, const uint8 *tags, TupleDesc desc, int number)
{
	int tag = tags[number / 2] >> number % 2 * 4 & 0xF;
	const char *start = *next;
	int64 word;

	if (tag == TAG_NULL)
		return (NullableDatum){.isnull = true};
	if (tag == TAG_SHORT)
		*next += VARSIZE_SHORT(start);
	else if (tag == TAG_ALIGNED)
	{
		start = (const char *) att_align_nominal(start, TupleDescAttr(desc, number)->attalign);
		*next = att_addlength_pointer(start, TupleDescAttr(desc, number)->attlen, start);
	}
	else
	{
		*next += tag;
		memcpy(&word, *next - sizeof(int64), sizeof(int64));
		return (NullableDatum){(Datum) (word >> (64 - 8 * tag))};
	}
	return (NullableDatum){PointerGetDatum(start)};
}

int64
compact_row_read(const CompactRow *row, TupleTableSlot *slot)
{
	TupleDesc desc = ExecClearTuple(slot)->tts_tupleDescriptor;
	const uint8 *tags = tags_of(row);
	const char *next = (const char *) tags + tag_bytes(desc);

	for (int i = 0; i < desc->natts; i++)
	{
		NullableDatum value = take_value(&next, tags, desc, i);

		slot->tts_values[i] = value.value;
		slot->tts_isnull[i] = value.isnull;
	}
	ExecStoreVirtualTuple(slot);
	return copies_of(row);
}

Size
compact_row_lend(const CompactRow *row, Batch *batch, int position)
{
	TupleDesc desc = batch->desc;
	const uint8 *tags = tags_of(row);
	const char *next = (const char *) tags + tag_bytes(desc);

	for (int i = 0; i < desc->natts; i++)
	{
		NullableDatum value = take_value(&next, tags, desc, i);

		batch->columns[i].values[position] = value.value;
		batch->columns[i].nulls[position] = value.isnull;
	}
	batch->weights[position] = copies_of(row);
	return next - (const char *) row;
}
