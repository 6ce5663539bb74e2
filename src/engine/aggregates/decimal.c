/*
 * This knows numeric's short form on disk, which pg_upgrade keeps the server from changing: a
 * 16-bit header, then digits in base 10,000 with no zero at either end.
 */
#include "postgres.h"

#include "compat.h"
#include "engine/aggregates/decimal.h"

#define BASE 10000
#define PLACES_PER_DIGIT 4
#define FORM_MASK 0xC000
#define FORM_SHORT 0x8000
#define NEGATIVE 0x2000
#define SCALE_SHIFT 7
#define SCALE_MASK 0x3F
#define WEIGHT_MASK 0x7F /* in two's complement */

#define WHOLE_DIGITS 5 /* of an int64 */
#define MAX_FRACTION_DIGITS 8
#define QUOTIENT_PLACES 16 /* the significant ones that a division gives at least */

static const int64 POWERS_OF_TEN[MAX_DECIMAL_SCALE + 1] = {
	1,		  10,		 100,		 1000,		  10000,		100000,		  1000000,
	10000000, 100000000, 1000000000, 10000000000, 100000000000, 1000000000000};

bool
decimal_from_numeric(Datum value, Decimal *decimal)
{
	const char *data = VARDATA_ANY(DatumGetPointer(value));
	int ndigits = (int) (VARSIZE_ANY_EXHDR(DatumGetPointer(value)) / sizeof(uint16)) - 1;
	uint16 header;
	int64 units = 0;

	memcpy(&header, data, sizeof(uint16));

	int scale = header >> SCALE_SHIFT & SCALE_MASK;
	int weight = (int8) (header << 1) / 2;
	int fraction_digits = (scale + PLACES_PER_DIGIT - 1) / PLACES_PER_DIGIT;
	int length = weight + 1 + fraction_digits;

	if ((header & FORM_MASK) != FORM_SHORT || scale > MAX_DECIMAL_SCALE || length >= WHOLE_DIGITS ||
		ndigits > length)
		return false;
	for (int i = 0; i < length; i++)
	{
		uint16 digit = 0;

		if (i < ndigits)
			memcpy(&digit, data + sizeof(uint16) * (i + 1), sizeof(uint16));
		units = units * BASE + digit;
	}
	if (scale % PLACES_PER_DIGIT != 0)
		units /= POWERS_OF_TEN[fraction_digits * PLACES_PER_DIGIT - scale];
	*decimal = (Decimal){header & NEGATIVE ? -units : units, scale};
	return true;
}

static inline uint64
magnitude(int64 value)
{
	return value < 0 ? -(uint64) value : (uint64) value;
}

/* The point comes after WHOLE_DIGITS of the digits. */
static inline Numeric
pack_digits(const uint16 *digits, int first, int end, bool negative, int scale)
{
	while (first < end && digits[first] == 0)
		first++;
	while (end > first && digits[end - 1] == 0)
		end--;

	Size size = VARHDRSZ + sizeof(uint16) * (1 + end - first);
	char *numeric = palloc(size);
	uint16 *header = (uint16 *) VARDATA(numeric);

	SET_VARSIZE(numeric, size);
	*header = FORM_SHORT | scale << SCALE_SHIFT;
	if (first < end)
		*header |= (negative ? NEGATIVE : 0) | ((WHOLE_DIGITS - 1 - first) & WEIGHT_MASK);
	for (int i = first; i < end; i++)
		header[1 + i - first] = digits[i];
	return (Numeric) numeric;
}

/* Rounds half away from zero, at the end of the digit that holds the last place. */
static Numeric
divide(int64 dividend, uint64 divisor, int scale)
{
	uint16 digits[WHOLE_DIGITS + MAX_FRACTION_DIGITS];
	int first = WHOLE_DIGITS;
	int end = WHOLE_DIGITS;
	uint64 rest = magnitude(dividend) % divisor;

	memset(digits, 0, sizeof(digits));
	for (uint64 whole = magnitude(dividend) / divisor; whole > 0; whole /= BASE)
		digits[--first] = whole % BASE;
	for (int places = 0; places < scale && rest > 0; places += PLACES_PER_DIGIT)
	{
		digits[end++] = rest * BASE / divisor;
		rest = rest * BASE % divisor;
	}
	for (int i = end - 1; rest * 2 >= divisor && ++digits[i] == BASE; i--)
		digits[i] = 0;
	return pack_digits(digits, 0, end, dividend < 0, scale);
}

Numeric
decimal_to_numeric(Decimal decimal)
{
	uint16 digits[WHOLE_DIGITS + MAX_FRACTION_DIGITS];
	int end = WHOLE_DIGITS + (decimal.scale + PLACES_PER_DIGIT - 1) / PLACES_PER_DIGIT;
	int padding = (end - WHOLE_DIGITS) * PLACES_PER_DIGIT - decimal.scale;
	int first = end;
	uint64 rest = magnitude(decimal.units);

	if (padding > 0)
	{
		digits[--first] = rest % POWERS_OF_TEN[PLACES_PER_DIGIT - padding] * POWERS_OF_TEN[padding];
		rest /= POWERS_OF_TEN[PLACES_PER_DIGIT - padding];
	}
	for (; rest > 0; rest /= BASE)
		digits[--first] = rest % BASE;
	return pack_digits(digits, first, end, decimal.units < 0, decimal.scale);
}

/* Leaves just the first digit, and returns how many followed it. */
static inline int
drop_digits(uint64 *value)
{
	int dropped = 0;

	for (; *value >= BASE; dropped++)
		*value /= BASE;
	return dropped;
}

/* The server picks the scale by the operands' first digits. */
Numeric
decimal_quotient(int64 dividend, int64 divisor)
{
	uint64 top = magnitude(dividend);
	uint64 bottom = divisor;
	int weight = drop_digits(&top) - drop_digits(&bottom);

	weight -= top <= bottom;
	return divide(dividend, divisor, QUOTIENT_PLACES - weight * PLACES_PER_DIGIT);
}
