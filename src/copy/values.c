#include "postgres.h"

#include "catalog/pg_type.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/datetime.h"

#include "compat.h"
#include "copy/values.h"

/* No number of this many digits overflows. */
#define SAFE_DIGITS 18

static bool
no_shortcut(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	return false;
}

static bool
binary_int4(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	uint32 word;

	if (length != sizeof(word))
		return false;
	memcpy(&word, data, sizeof(word));
	*value = Int32GetDatum((int32) pg_ntoh32(word));
	return true;
}

static bool
binary_int8(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	uint64 word;

	if (length != sizeof(word))
		return false;
	memcpy(&word, data, sizeof(word));
	*value = pg_ntoh64(word);
	return true;
}

static bool
needs_no_rounding(Timestamp time, int32 precision)
{
	static const int units[] = {1000000, 100000, 10000, 1000, 100, 10};

	return precision < 0 || precision >= lengthof(units) || time % units[precision] == 0;
}

static bool
binary_timestamp(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	return binary_int8(data, length, attribute, value) &&
		   IS_VALID_TIMESTAMP(DatumGetTimestamp(*value)) &&
		   needs_no_rounding(DatumGetTimestamp(*value), attribute->atttypmod);
}

/* A string has no more characters than bytes. */
static bool
text_string(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	if (attribute->atttypmod >= 0 && length > attribute->atttypmod - VARHDRSZ)
		return false;
	*value = PointerGetDatum(cstring_to_text_with_len(data, length));
	return true;
}

/* Bytes from 1 to 127 are valid, and the same, in every encoding. */
static bool
is_ascii(const char *data, int length)
{
	const uint64 ones = PG_UINT64_MAX / 0xFF;
	uint64 flaws = 0;
	uint64 word;

	if (length < (int) sizeof(word))
	{
		for (int i = 0; i < length; i++)
			flaws |= (uint8) (data[i] | (data[i] - 1));
		return flaws < 0x80;
	}
	for (int i = 0; i < length; i += sizeof(word))
	{
		memcpy(&word, data + Min(i, length - (int) sizeof(word)), sizeof(word));
		flaws |= word | (word - ones);
	}
	return (flaws & ones * 0x80) == 0;
}

static bool
binary_string(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	return is_ascii(data, length) && text_string(data, length, attribute, value);
}

/* The number that "count" digits make, or -1 if they are not all digits. */
static inline int64
read_digits(const char *data, int count)
{
	int64 number = 0;

	for (int i = 0; i < count; i++)
	{
		if (data[i] < '0' || data[i] > '9')
			return -1;
		number = number * 10 + (data[i] - '0');
	}
	return number;
}

static bool
text_integer(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	bool negative = data[0] == '-';
	int digits = length - negative;
	int64 size = digits > 0 && digits <= SAFE_DIGITS ? read_digits(data + negative, digits) : -1;

	*value = Int64GetDatum(negative ? -size : size);
	return size >= 0 && size <= PG_INT64_MAX >> (64 - 8 * attribute->attlen);
}

static inline bool
read_part(const char *data, int digits, int least, int greatest, int *part)
{
	*part = (int) read_digits(data, digits);
	return *part >= least && *part <= greatest;
}

/* 2001-02-03 04:05:06, with up to six decimals. Returns what follows, or NULL. */
static const char *
read_iso_time(const char *data, Timestamp *time)
{
	int year, month, day, hour, minute, second;

	if (!(read_part(data, 4, 1, 9999, &year) && data[4] == '-' &&
		  read_part(data + 5, 2, 1, MONTHS_PER_YEAR, &month) && data[7] == '-' &&
		  read_part(data + 8, 2, 1, day_tab[isleap(year)][month - 1], &day) &&
		  (data[10] == ' ' || data[10] == 'T') && read_part(data + 11, 2, 0, 23, &hour) &&
		  data[13] == ':' && read_part(data + 14, 2, 0, 59, &minute) && data[16] == ':' &&
		  read_part(data + 17, 2, 0, 59, &second)))
		return NULL;
	*time = (date2j(year, month, day) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY +
			hour * USECS_PER_HOUR + minute * USECS_PER_MINUTE + second * USECS_PER_SEC;
	data += 19;
	if (data[0] != '.' || read_digits(data + 1, 1) < 0)
		return data;
	data++;
	for (int64 unit = USECS_PER_SEC / 10; unit > 0 && read_digits(data, 1) >= 0; unit /= 10)
		*time += (*data++ - '0') * unit;
	return data;
}

/* +01 or +01:30, and nothing after it. What a letter means depends on a setting. */
static bool
apply_iso_zone(const char *data, Timestamp *time)
{
	int hours;
	int minutes = 0;

	if ((data[0] != '+' && data[0] != '-') || !read_part(data + 1, 2, 0, MAX_TZDISP_HOUR, &hours))
		return false;
	if (data[3] != '\0' &&
		!(data[3] == ':' && read_part(data + 4, 2, 0, 59, &minutes) && data[6] == '\0'))
		return false;
	*time += (data[0] == '+' ? -1 : 1) * (hours * USECS_PER_HOUR + minutes * USECS_PER_MINUTE);
	return true;
}

static bool
text_timestamp(const char *data, int length, Form_pg_attribute attribute, Datum *value)
{
	Timestamp time;
	const char *rest = read_iso_time(data, &time);

	if (rest == NULL ||
		!(attribute->atttypid == TIMESTAMPTZOID ? apply_iso_zone(rest, &time) : *rest == '\0'))
		return false;
	*value = TimestampGetDatum(time);
	return needs_no_rounding(time, attribute->atttypmod);
}

Shortcut
find_shortcut(Form_pg_attribute attribute, bool binary)
{
	switch (attribute->atttypid)
	{
		case INT2OID:
			return binary ? no_shortcut : text_integer;
		case INT4OID:
			return binary ? binary_int4 : text_integer;
		case INT8OID:
			return binary ? binary_int8 : text_integer;
		case FLOAT4OID:
			return binary ? binary_int4 : no_shortcut;
		case FLOAT8OID:
			return binary ? binary_int8 : no_shortcut;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return binary ? binary_timestamp : text_timestamp;
		case TEXTOID:
		case VARCHAROID:
			return binary ? binary_string : text_string;
		default:
			return no_shortcut;
	}
}
