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
put_word(char **next, Form_pg_attribute attribute, Datum value)
{
	int unused_bits = 64 - 8 * attribute->attlen;
	int64 word = (int64) (value << unused_bits) >> unused_bits;
	int bytes = (pg_leftmost_one_pos64((word ^ (word >> 63)) | 1) + 9) / 8;

	memcpy(*next, &word, sizeof(int64));
	*next += bytes;
	return bytes;
}

static int
put_reference(char **next, Form_pg_attribute attribute, Pointer value)
{
	if (attribute->attlen == -1 &&
		(VARATT_IS_SHORT(value) ||
		 (attribute->attstorage != TYPSTORAGE_PLAIN && VARATT_CAN_MAKE_SHORT(value))))
	{
		Size size = VARSIZE_ANY_EXHDR(value);

		SET_VARSIZE_SHORT(*next, size + VARHDRSZ_SHORT);
		memcpy(*next + VARHDRSZ_SHORT, VARDATA_ANY(value), size);
		*next += size + VARHDRSZ_SHORT;
		return TAG_SHORT;
	}

	Size size = att_addlength_pointer(0, attribute->attlen, value);
	char *start = (char *) att_align_nominal(*next, attribute->attalign);

	memset(*next, 0, start - *next);
	*next = (char *) memcpy(start, value, size) + size;
	return TAG_ALIGNED;
}

RowImage
compact_row_image(const Batch *batch, int row)
{
	TupleDesc desc = batch->desc;
	Size room = 1 + tag_bytes(desc) + desc->natts * sizeof(int64);

	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attbyval && !batch->columns[i].nulls[row])
			room = att_addlength_datum(room, TupleDescAttr(desc, i)->attlen,
									   batch->columns[i].values[row]);

	char *tags = (char *) palloc(room) + 1;
	char *next = tags + tag_bytes(desc);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Datum value = batch->columns[i].values[row];
		int tag = batch->columns[i].nulls[row] ? TAG_NULL
				  : attribute->attbyval		   ? put_word(&next, attribute, value)
										: put_reference(&next, attribute, DatumGetPointer(value));

		tags[i / 2] = (char) (i % 2 == 0 ? tag : tags[i / 2] | tag << 4);
	}
	return (RowImage){tags, next - tags};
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

int64
compact_row_read(const CompactRow *row, TupleTableSlot *slot)
{
	TupleDesc desc = ExecClearTuple(slot)->tts_tupleDescriptor;
	int64 copies = copies_of(row);
	const uint8 *tags = (const uint8 *) row + copies_size(copies);
	const char *next = (const char *) tags + tag_bytes(desc);

	for (int i = 0; i < desc->natts; i++)
	{
		int tag = tags[i / 2] >> i % 2 * 4 & 0xF;
		int64 word = 0;

		if (tag == TAG_SHORT)
		{
			word = (int64) PointerGetDatum(next);
			next += VARSIZE_SHORT(next);
		}
		else if (tag == TAG_ALIGNED)
		{
			next = (const char *) att_align_nominal(next, TupleDescAttr(desc, i)->attalign);
			word = (int64) PointerGetDatum(next);
			next = att_addlength_pointer(next, TupleDescAttr(desc, i)->attlen, next);
		}
		else if (tag != TAG_NULL)
		{
			next += tag;
			memcpy(&word, next - sizeof(int64), sizeof(int64));
			word >>= 64 - 8 * tag;
		}
		slot->tts_values[i] = (Datum) word;
		slot->tts_isnull[i] = tag == TAG_NULL;
	}
	ExecStoreVirtualTuple(slot);
	return copies;
}
