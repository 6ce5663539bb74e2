#include "postgres.h"

#include "access/htup_details.h"

#include "engine/repeats.h"

/* Repeats are looked for in this many rows or more, and after this many only if they pay so far. */
#define MIN_REPEAT_ROWS 16
#define TRIAL_ROWS 192
#define SEEN_BITS 12

/* A value's bytes, less its header. */
static inline const char *
contents(Form_pg_attribute attribute, Datum value, Size *size)
{
	Pointer data = DatumGetPointer(value);

	if (attribute->attlen == -1)
	{
		*size = VARSIZE_ANY_EXHDR(data);
		return VARDATA_ANY(data);
	}
	*size = att_addlength_pointer(0, attribute->attlen, data);
	return data;
}

/* Quick rather than strong, as a collision only misses a repeat. */
static inline uint32
seen_slot(const char *data, Size size)
{
	const uint64 odd = UINT64CONST(0x9E3779B97F4A7C15);
	uint64 hash = size;
	uint64 word = 0;

	for (Size i = 0; i + sizeof(word) < size; i += sizeof(word))
	{
		memcpy(&word, data + i, sizeof(word));
		hash = (hash << 7 | hash >> 57) + word;
	}
	if (size >= sizeof(word))
		memcpy(&word, data + size - sizeof(word), sizeof(word));
	else
		for (Size i = 0; i < size; i++)
			word = word << 8 | (uint8) data[i];
	return (hash * odd ^ word) * odd >> (64 - SEEN_BITS);
}

uint16 *
find_repeats(Form_pg_attribute attribute, const Datum *values, const bool *nulls, int rows)
{
	if (rows < MIN_REPEAT_ROWS)
		return NULL;

	uint16 seen[1 << SEEN_BITS] = {0}; /* the low bits of a row's number */
	uint16 *repeats = palloc0(rows * sizeof(uint16));
	Size saved = 0;

	for (int row = 0; row < rows && (row != TRIAL_ROWS || saved >= row * sizeof(uint16)); row++)
	{
		if (nulls[row])
			continue;

		Size size, earlier_size;
		const char *data = contents(attribute, values[row], &size);
		uint16 *last = &seen[seen_slot(data, size)];
		uint16 back = (uint16) (row - *last);

		*last = (uint16) row;
		if (back == 0 || nulls[row - back])
			continue;

		const char *earlier = contents(attribute, values[row - back], &earlier_size);

		if (data == earlier || (size == earlier_size && memcmp(data, earlier, size) == 0))
		{
			repeats[row] = back;
			saved += size + 1;
		}
	}
	if (saved >= rows * sizeof(uint16) * 2)
		return repeats;
	pfree(repeats);
	return NULL;
}
