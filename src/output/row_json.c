#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "output/row_json.h"

typedef struct Field Field;

struct Field
{
	StringInfoData label; /* all that stands between the previous value and this */
	void (*append)(Field *field, Datum value, StringInfo out);
	Oid type;
	FmgrInfo function;
};

struct RowJson
{
	int nfields;
	Field fields[FLEXIBLE_ARRAY_MEMBER];
};

void
append_integer(StringInfo out, int64 value)
{
	enlargeStringInfo(out, MAXINT8LEN + 1);
	out->len += pg_lltoa(value, out->data + out->len);
}

static void
append_whole(Field *field, Datum value, StringInfo out)
{
	append_integer(out, DatumGetInt64(value));
}

static void
append_boolean(Field *field, Datum value, StringInfo out)
{
	appendStringInfoString(out, DatumGetBool(value) ? "true" : "false");
}

static void
append_verbatim(Field *field, Datum value, StringInfo out)
{
	appendStringInfoString(out, OutputFunctionCall(&field->function, value));
}

static void
append_string(Field *field, Datum value, StringInfo out)
{
	escape_json(out, OutputFunctionCall(&field->function, value));
}

/* NaN and the infinities are strings. */
static void
append_number(Field *field, Datum value, StringInfo out)
{
	const char *number = OutputFunctionCall(&field->function, value);

	if (isdigit((unsigned char) number[number[0] == '-']))
		appendStringInfoString(out, number);
	else
		escape_json(out, number);
}

static void
append_time(Field *field, Datum value, StringInfo out)
{
	char buffer[MAXDATELEN + 1];

	appendStringInfoCharMacro(out, '"');
	appendStringInfoString(out, JsonEncodeDateTime(buffer, value, field->type, NULL));
	appendStringInfoCharMacro(out, '"');
}

static void
append_any(Field *field, Datum value, StringInfo out)
{
	text *json = DatumGetTextPP(FunctionCall1(&field->function, value));

	appendBinaryStringInfo(out, VARDATA_ANY(json), (int) VARSIZE_ANY_EXHDR(json));
}

static void
choose_method(Field *field)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(field->type, &output, &is_varlena);
	fmgr_info(output, &field->function);
	switch (field->type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			field->append = append_whole;
			break;
		case BOOLOID:
			field->append = append_boolean;
			break;
		case JSONOID:
		case JSONBOID:
			field->append = append_verbatim;
			break;
		case TEXTOID:
		case VARCHAROID:
		case UUIDOID:
			field->append = append_string;
			break;
		case NUMERICOID:
		case FLOAT4OID:
		case FLOAT8OID:
			field->append = append_number;
			break;
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			field->append = append_time;
			break;
		default:
			field->append = append_any;
			fmgr_info(F_TO_JSON, &field->function);
			field->function.fn_expr = (Node *) makeFuncExpr(
				F_TO_JSON, JSONOID, list_make1(makeNullConst(field->type, -1, InvalidOid)),
				InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
	}
}

RowJson *
row_json_create(TupleDesc desc)
{
	RowJson *json = palloc0(offsetof(RowJson, fields) + sizeof(Field) * desc->natts);

	json->nfields = desc->natts;
	for (int i = 0; i < desc->natts; i++)
	{
		Field *field = &json->fields[i];

		initStringInfo(&field->label);
		appendStringInfoString(&field->label, i > 0 ? "," : "");
		escape_json(&field->label, NameStr(TupleDescAttr(desc, i)->attname));
		appendStringInfoChar(&field->label, ':');
		field->type = getBaseType(TupleDescAttr(desc, i)->atttypid);
		choose_method(field);
	}
	return json;
}

void
row_json_append(RowJson *json, const Batch *batch, int row, StringInfo out)
{
	appendStringInfoCharMacro(out, '{');
	for (int i = 0; i < json->nfields; i++)
	{
		Field *field = &json->fields[i];

		appendBinaryStringInfo(out, field->label.data, field->label.len);
		if (batch->columns[i].nulls[row])
			appendStringInfoString(out, "null");
		else
			field->append(field, batch->columns[i].values[row], out);
	}
	appendStringInfoCharMacro(out, '}');
}
