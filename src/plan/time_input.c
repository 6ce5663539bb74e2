#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "plan/stability.h"
#include "plan/time_input.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool
is_time_type(Oid type)
{
	return type == DATEOID || type == TIMEOID || type == TIMETZOID || type == TIMESTAMPOID ||
		   type == TIMESTAMPTZOID;
}

bool
type_holds_time(Oid type, int32 typmod)
{
	ListCell *cell;

	foreach(cell, type_parts(type, typmod))
		if (is_time_type(lfirst_oid(cell)))
			return true;
	return false;
}

static _Noreturn void
refuse_time(const char *input, const char *hint)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_DATETIME_FORMAT),
		 errmsg("a continuous query cannot read \"%s\" as a time, as it depends on when it is read",
				input),
		 errhint("%s", hint)));
}

static void
check_time(const char *input, Oid type)
{
	static const char *const relative[] = {"now", "today", "tomorrow", "yesterday"};
	bool has_offset = false;

	for (const char *next = input; *next != '\0';)
	{
		Size length = isalpha((unsigned char) *next) ? strspn(next, LETTERS) : 0;

		for (int i = 0; length > 0 && i < lengthof(relative); i++)
			if (length == strlen(relative[i]) && pg_strncasecmp(next, relative[i], length) == 0)
				refuse_time(input,
							"Convert the text before it enters the stream, or use Instant().");
		has_offset |= (*next == '+' || *next == '-') && isdigit((unsigned char) next[1]);
		next += Max(length, 1);
	}
	if (type == TIMETZOID && !has_offset)
		refuse_time(input, "Give its offset from UTC in digits, as in 12:00+01.");
}

/* In a range's bounds, quotes and backslashes can stand inside a word. */
static void
check_bounds(const char *input, Oid type)
{
	char *bound = palloc(strlen(input) + 1);
	Oid range = type_is_multirange(type) ? get_multirange_range(type) : type;
	Oid subtype = getBaseType(get_range_subtype(range));
	int length = 0;

	for (const char *next = input; *next != '\0'; next++)
	{
		if (strchr(",])", *next) != NULL)
		{
			bound[length] = '\0';
			if (length > 0)
				check_time(bound, subtype);
			length = 0;
		}
		else if (strchr("\"\\[({", *next) == NULL && (length > 0 || *next != ' '))
			bound[length++] = *next;
	}
}

static void
check_elements(char *input, Oid type)
{
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(DatumGetArrayTypeP(OidInputFunctionCall(F_ARRAY_IN, input, TEXTOID, -1)),
					  TEXTOID, -1, false, TYPALIGN_INT, &elements, &nulls, &count);
	for (int i = 0; i < count; i++)
		if (!nulls[i])
			check_times_in_text(TextDatumGetCString(elements[i]), type, -1);
}

/* PostgreSQL splits the text, as a row whose fields are all text. */
static void
check_fields(char *input, TupleDesc desc)
{
	List *types = NIL;

	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped)
			types = lappend_oid(types, TupleDescAttr(desc, i)->atttypid);

	TupleDesc texts = CreateTemplateTupleDesc(list_length(types));

	for (int i = 1; i <= texts->natts; i++)
		TupleDescInitEntry(texts, (AttrNumber) i, "field", TEXTOID, -1, 0);

	HeapTupleHeader row = DatumGetHeapTupleHeader(
		OidInputFunctionCall(F_RECORD_IN, input, RECORDOID, BlessTupleDesc(texts)->tdtypmod));

	for (int i = 1; i <= texts->natts; i++)
	{
		bool isnull;
		Datum field = GetAttributeByNum(row, (AttrNumber) i, &isnull);

		if (!isnull)
			check_times_in_text(TextDatumGetCString(field), list_nth_oid(types, i - 1), -1);
	}
}

void
check_times_in_text(char *input, Oid type, int32 typmod)
{
	check_stack_depth();
	if (is_time_type(type))
		check_time(input, type);
	else if (!type_holds_time(type, typmod))
		return;
	else if (get_typtype(type) == TYPTYPE_DOMAIN)
		check_times_in_text(input, getBaseType(type), -1);
	else if (type_is_array(type))
		check_elements(input, get_element_type(type));
	else if (type_is_rowtype(type))
		check_fields(input, lookup_rowtype_tupdesc_copy(type, typmod));
	else
		check_bounds(input, type);
}

static void
check_json_value(const JsonbValue *value, Oid type, int32 typmod)
{
	if (value != NULL && value->type == jbvString)
		check_times_in_text(pnstrdup(value->val.string.val, value->val.string.len), type, typmod);
	else if (value != NULL && value->type == jbvBinary)
		check_times_in_json(value->val.binary.data, type, typmod);
}

/* An array holds the elements of an array type at any depth, or else a set of the type. */
void
check_times_in_json(JsonbContainer *json, Oid type, int32 typmod)
{
	check_stack_depth();
	type = getBaseType(type);
	if (JsonContainerIsArray(json))
	{
		for (uint32 i = 0; i < JsonContainerSize(json); i++)
			check_json_value(getIthJsonbValueFromContainer(json, i),
							 type_is_array(type) ? get_element_type(type) : type, typmod);
		return;
	}
	if (!type_is_rowtype(type))
		return;

	TupleDesc desc = lookup_rowtype_tupdesc(type, typmod);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);
		const char *name = NameStr(field->attname);

		if (!field->attisdropped)
			check_json_value(getKeyJsonValueFromContainer(json, name, (int) strlen(name), NULL),
							 field->atttypid, -1);
	}
	ReleaseTupleDesc(desc);
}
