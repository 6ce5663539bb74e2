/* Each gives the very bytes that the server's function does, and calls that for the hard cases. */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "common/int.h"
#include "utils/builtins.h"

#include "compat.h"
#include "engine/aggregates/decimal.h"
#include "engine/pattern.h"
#include "engine/shortcuts.h"

static bool
is_in_place(Datum value)
{
	return !VARATT_IS_EXTERNAL(DatumGetPointer(value)) &&
		   !VARATT_IS_COMPRESSED(DatumGetPointer(value));
}

static bool
read_decimals(FunctionCallInfo fcinfo, Decimal *a, Decimal *b)
{
	return is_in_place(PG_GETARG_DATUM(0)) && is_in_place(PG_GETARG_DATUM(1)) &&
		   decimal_from_numeric(PG_GETARG_DATUM(0), a) &&
		   decimal_from_numeric(PG_GETARG_DATUM(1), b);
}

static Datum
quick_int8_numeric(PG_FUNCTION_ARGS)
{
	PG_RETURN_NUMERIC(decimal_to_numeric((Decimal){PG_GETARG_INT64(0)}));
}

static Datum
quick_int4_numeric(PG_FUNCTION_ARGS)
{
	PG_RETURN_NUMERIC(decimal_to_numeric((Decimal){PG_GETARG_INT32(0)}));
}

static Datum
quick_numeric_mul(PG_FUNCTION_ARGS)
{
	Decimal a;
	Decimal b;
	int64 units;

	if (!read_decimals(fcinfo, &a, &b) || a.scale + b.scale > MAX_DECIMAL_SCALE ||
		pg_mul_s64_overflow(a.units, b.units, &units))
		return numeric_mul(fcinfo);
	PG_RETURN_NUMERIC(decimal_to_numeric((Decimal){units, a.scale + b.scale}));
}

static bool
is_ascii(const text *string)
{
	const char *bytes = VARDATA_ANY(string);
	int size = (int) VARSIZE_ANY_EXHDR(string);
	uint64 seen = 0;
	int i = 0;

	for (uint64 word; i + (int) sizeof(word) <= size; i += sizeof(word))
	{
		memcpy(&word, bytes + i, sizeof(word));
		seen |= word;
	}
	for (; i < size; i++)
		seen |= (uint8) bytes[i];
	return (seen & UINT64CONST(0x8080808080808080)) == 0;
}

static Datum
quick_textlen(PG_FUNCTION_ARGS)
{
	const text *string = (text *) PG_GETARG_POINTER(0);

	if (!is_in_place(PG_GETARG_DATUM(0)) || !is_ascii(string))
		return textlen(fcinfo);
	PG_RETURN_INT32(VARSIZE_ANY_EXHDR(string));
}

/*
 * Whether the call searches its first argument for one byte, its second. No server encoding has
 * such a byte inside a longer character, and the default collation is always deterministic.
 */
static bool
seeks_byte(FunctionCallInfo fcinfo, char *byte)
{
	const text *sought = (text *) PG_GETARG_POINTER(1);

	if (PG_GET_COLLATION() != DEFAULT_COLLATION_OID || !is_in_place(PG_GETARG_DATUM(0)) ||
		!is_in_place(PG_GETARG_DATUM(1)) || VARSIZE_ANY_EXHDR(sought) != 1)
		return false;
	*byte = *VARDATA_ANY(sought);
	return true;
}

static Datum
quick_split_part(PG_FUNCTION_ARGS)
{
	int field = PG_GETARG_INT32(2);
	char separator;

	if (field < 1 || !seeks_byte(fcinfo, &separator))
		return split_part(fcinfo);

	const char *start = VARDATA_ANY(PG_GETARG_POINTER(0));
	const char *end = start + VARSIZE_ANY_EXHDR(PG_GETARG_POINTER(0));
	const char *next = memchr(start, separator, end - start);

	for (; field > 1 && next != NULL; field--)
	{
		start = next + 1;
		next = memchr(start, separator, end - start);
	}
	PG_RETURN_TEXT_P(
		cstring_to_text_with_len(start, field > 1 ? 0 : (int) ((next ? next : end) - start)));
}

/* Where one character gives way to another, or to nothing. */
static Datum
quick_replace(PG_FUNCTION_ARGS)
{
	const text *substitute = (text *) PG_GETARG_POINTER(2);
	char sought;

	if (!seeks_byte(fcinfo, &sought) || !is_in_place(PG_GETARG_DATUM(2)) ||
		VARSIZE_ANY_EXHDR(substitute) > 1)
		return replace_text(fcinfo);

	const char *start = VARDATA_ANY(PG_GETARG_POINTER(0));
	const char *end = start + VARSIZE_ANY_EXHDR(PG_GETARG_POINTER(0));
	char *result = palloc(VARHDRSZ + (end - start));
	char *target = VARDATA(result);

	for (const char *next; (next = memchr(start, sought, end - start)) != NULL; start = next + 1)
	{
		memcpy(target, start, next - start);
		target += next - start;
		if (VARSIZE_ANY_EXHDR(substitute) == 1)
			*target++ = *VARDATA_ANY(substitute);
	}
	memcpy(target, start, end - start);
	SET_VARSIZE(result, target + (end - start) - result);
	PG_RETURN_TEXT_P(result);
}

/* Other collations may call different bytes equal, and then refuse regular expressions. */
static bool
is_deterministic(FunctionCallInfo fcinfo)
{
	return PG_GET_COLLATION() == DEFAULT_COLLATION_OID || PG_GET_COLLATION() == C_COLLATION_OID;
}

static Datum
quick_texteq(PG_FUNCTION_ARGS)
{
	const text *a = (text *) PG_GETARG_POINTER(0);
	const text *b = (text *) PG_GETARG_POINTER(1);

	if (!is_deterministic(fcinfo) || !is_in_place(PG_GETARG_DATUM(0)) ||
		!is_in_place(PG_GETARG_DATUM(1)))
		return texteq(fcinfo);
	PG_RETURN_BOOL(VARSIZE_ANY_EXHDR(a) == VARSIZE_ANY_EXHDR(b) &&
				   memcmp(VARDATA_ANY(a), VARDATA_ANY(b), VARSIZE_ANY_EXHDR(a)) == 0);
}

/* What a function makes of each ASCII character. In Turkish, for one, "I" becomes no such. */
typedef struct CaseMap
{
	bool is_usable;
	char characters[HIGHBIT];
} CaseMap;

static CaseMap *
learn_case_map(FunctionCallInfo fcinfo, PGFunction function)
{
	CaseMap *map = MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(CaseMap));
	char *all = map->characters + 1;

	for (int i = 1; i < HIGHBIT; i++)
		map->characters[i] = (char) i;

	const text *mapped = DatumGetTextPP(DirectFunctionCall1Coll(
		function, PG_GET_COLLATION(), PointerGetDatum(cstring_to_text_with_len(all, HIGHBIT - 1))));

	map->is_usable = VARSIZE_ANY_EXHDR(mapped) == HIGHBIT - 1 && is_ascii(mapped);
	if (map->is_usable)
		memcpy(all, VARDATA_ANY(mapped), HIGHBIT - 1);
	return map;
}

static Datum
change_case(FunctionCallInfo fcinfo, PGFunction function)
{
	const text *string = (text *) PG_GETARG_POINTER(0);

	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = learn_case_map(fcinfo, function);

	const CaseMap *map = fcinfo->flinfo->fn_extra;

	if (!map->is_usable || !is_in_place(PG_GETARG_DATUM(0)) || !is_ascii(string))
		return function(fcinfo);

	const uint8 *source = (const uint8 *) VARDATA_ANY(string);
	Size size = VARSIZE_ANY_EXHDR(string);
	text *result = palloc(VARHDRSZ + size);

	SET_VARSIZE(result, VARHDRSZ + size);
	for (Size i = 0; i < size; i++)
		VARDATA(result)[i] = map->characters[source[i]];
	PG_RETURN_TEXT_P(result);
}

static Datum
quick_lower(PG_FUNCTION_ARGS)
{
	return change_case(fcinfo, lower);
}

static Datum
quick_upper(PG_FUNCTION_ARGS)
{
	return change_case(fcinfo, upper);
}

/* Matches the first argument against the second, if that is a constant and a simple pattern. */
static PatternVerdict
try_pattern(FunctionCallInfo fcinfo, PatternPart *part)
{
	FmgrInfo *info = fcinfo->flinfo;
	const text *string = (text *) PG_GETARG_POINTER(0);

	if (info->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(info->fn_mcxt);
		Pattern **known = palloc0(sizeof(Pattern *));

		if (is_deterministic(fcinfo) && get_fn_expr_arg_stable(info, 1))
			*known = pattern_compile(TextDatumGetCString(PG_GETARG_DATUM(1)));
		info->fn_extra = known;
		MemoryContextSwitchTo(caller);
	}

	const Pattern *pattern = *(Pattern **) info->fn_extra;

	if (pattern == NULL || !is_in_place(PG_GETARG_DATUM(0)) || !is_ascii(string))
		return PATTERN_UNSURE;
	return pattern_match(pattern, VARDATA_ANY(string), (int) VARSIZE_ANY_EXHDR(string), part);
}

static Datum
quick_textregexeq(PG_FUNCTION_ARGS)
{
	PatternVerdict verdict = try_pattern(fcinfo, NULL);

	return verdict == PATTERN_UNSURE ? textregexeq(fcinfo) : verdict == PATTERN_MATCHES;
}

static Datum
quick_textregexne(PG_FUNCTION_ARGS)
{
	return !DatumGetBool(quick_textregexeq(fcinfo));
}

static Datum
quick_textregexsubstr(PG_FUNCTION_ARGS)
{
	PatternPart part = {0};

	if (try_pattern(fcinfo, &part) == PATTERN_UNSURE)
		return textregexsubstr(fcinfo);
	if (part.start == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text_with_len(part.start, (int) (part.end - part.start)));
}

void
take_shortcut(FmgrInfo *info)
{
	static const PGFunction shortcuts[][2] = {{int8_numeric, quick_int8_numeric},
											  {int4_numeric, quick_int4_numeric},
											  {numeric_mul, quick_numeric_mul},
											  {textlen, quick_textlen},
											  {split_part, quick_split_part},
											  {replace_text, quick_replace},
											  {texteq, quick_texteq},
											  {lower, quick_lower},
											  {upper, quick_upper},
											  {textregexeq, quick_textregexeq},
											  {textregexne, quick_textregexne},
											  {textregexsubstr, quick_textregexsubstr}};

	for (int i = 0; i < lengthof(shortcuts); i++)
		if (info->fn_addr == shortcuts[i][0])
			info->fn_addr = shortcuts[i][1];
}
