/*
 * A row is plain if all of it is in COPY's buffer, with the right number of fields and nothing
 * quoted or escaped. It is split there. Any other is left for NextCopyFrom(), which also fills the
 * buffer, so no rule of the formats and no error is repeated here.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/rel.h"

#include "copy/rows.h"
#include "copy/values.h"

typedef struct Field
{
	int column;
	Form_pg_attribute attribute;
	Shortcut shortcut;
	char *data; /* in the current row, or NULL */
	int length;
} Field;

struct RowReader
{
	CopyFromState input;
	char stops[5];		 /* the characters that end or spoil a text field */
	bool has_usual_null; /* \N */
	int nfields;
	Field fields[FLEXIBLE_ARRAY_MEMBER];
};

RowReader *
row_reader_create(CopyFromState input)
{
	const CopyFormatOptions *options = &input->opts;
	RowReader *reader =
		palloc0(offsetof(RowReader, fields) + sizeof(Field) * list_length(input->attnumlist));
	ListCell *cell;

	reader->input = input;
	snprintf(reader->stops, sizeof(reader->stops), "\r\\%s%s", options->delim,
			 options->csv_mode ? options->quote : "");
	reader->has_usual_null = strcmp(options->null_print, "\\N") == 0;
	foreach(cell, input->attnumlist)
	{
		int column = lfirst_int(cell) - 1;
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(input->rel), column);

		reader->fields[reader->nfields++] =
			(Field){column, attribute, find_shortcut(attribute, options->binary)};
	}
	return reader;
}

/* Returns the row's end, or NULL if it is not plain. */
static char *
split_binary(RowReader *reader, char *next, const char *end)
{
	uint16 count;
	uint32 length;

	if (end - next < (int) sizeof(count))
		return NULL;
	memcpy(&count, next, sizeof(count));
	next += sizeof(count);
	if (pg_ntoh16(count) != reader->nfields)
		return NULL;
	for (Field *field = reader->fields; field < reader->fields + reader->nfields; field++)
	{
		if (end - next < (int) sizeof(length))
			return NULL;
		memcpy(&length, next, sizeof(length));
		next += sizeof(length);
		field->length = (int32) pg_ntoh32(length);
		field->data = field->length == -1 ? NULL : next;
		if (field->length < -1 || field->length > end - next)
			return NULL;
		next += Max(field->length, 0);
	}
	return next;
}

/* Returns whether the type's function took all of the field. */
static bool
receive_field(CopyFromState input, const Field *field, Datum *value)
{
	StringInfo buffer = &input->attribute_buf;

	resetStringInfo(buffer);
	if (field->data != NULL)
		appendBinaryStringInfo(buffer, field->data, field->length);
	input->cur_attname = NameStr(field->attribute->attname);
	*value = ReceiveFunctionCall(&input->in_functions[field->column], field->data ? buffer : NULL,
								 input->typioparams[field->column], field->attribute->atttypmod);
	input->cur_attname = NULL;
	return buffer->cursor == buffer->len;
}

static bool
parse_field(CopyFromState input, const Field *field, Datum *value)
{
	input->cur_attname = NameStr(field->attribute->attname);
	input->cur_attval = field->data;
	*value = InputFunctionCall(&input->in_functions[field->column], field->data,
							   input->typioparams[field->column], field->attribute->atttypmod);
	input->cur_attname = input->cur_attval = NULL;
	return true;
}

/* A NULL goes to the type's function too, which for a domain may refuse it. */
static inline bool
convert_fields(const RowReader *reader, TupleTableSlot *slot,
			   bool (*convert)(CopyFromState, const Field *, Datum *))
{
	reader->input->cur_lineno++;
	for (const Field *field = reader->fields; field < reader->fields + reader->nfields; field++)
	{
		Datum *value = &slot->tts_values[field->column];

		slot->tts_isnull[field->column] = field->data == NULL;
		if (field->data != NULL &&
			field->shortcut(field->data, field->length, field->attribute, value))
			continue;
		if (!convert(reader->input, field, value))
		{
			reader->input->cur_lineno--;
			return false;
		}
	}
	return true;
}

static bool
read_plain_binary(RowReader *reader, TupleTableSlot *slot)
{
	CopyFromState input = reader->input;
	const char *end = split_binary(reader, input->raw_buf + input->raw_buf_index,
								   input->raw_buf + input->raw_buf_len);

	if (end == NULL || !convert_fields(reader, slot, receive_field))
		return false;
	input->raw_buf_index = (int) (end - input->raw_buf);
	return true;
}

/* Ends each field with a zero byte. Returns whether the line is plain. */
static bool
split_line(RowReader *reader, StringInfo line)
{
	const CopyFormatOptions *options = &reader->input->opts;
	char *next = line->data;

	/* In CSV these could pass for a delimiter and a field. */
	if (next[0] == '\\' && next[1] == '.')
		return false;
	for (int i = 0; i < reader->nfields; i++)
	{
		int length = reader->has_usual_null && next[0] == '\\' && next[1] == 'N'
						 ? 2
						 : (int) strcspn(next, reader->stops);
		bool isnull =
			length == options->null_print_len && memcmp(next, options->null_print, length) == 0;

		reader->fields[i].data = isnull ? NULL : next;
		reader->fields[i].length = length;
		next += length;
		if (i == reader->nfields - 1)
			return next == line->data + line->len;
		if (*next != options->delim[0])
			return false;
		*next++ = '\0';
	}
	return false;
}

static void
set_string(StringInfo string, const char *data, int length)
{
	resetStringInfo(string);
	appendBinaryStringInfo(string, data, length);
}

/* How lines end is known once PostgreSQL has read the first, which may be a header. */
static bool
read_plain_line(RowReader *reader, TupleTableSlot *slot)
{
	CopyFromState input = reader->input;

	/* Each line would search the whole buffer in vain. */
	if (input->eol_type == EOL_CR)
		return false;

	const char *line = input->input_buf + input->input_buf_index;
	const char *end = memchr(line, '\n', INPUT_BUF_BYTES(input));
	bool has_return = end != NULL && end > line && end[-1] == '\r';

	if (end == NULL || input->eol_type != (has_return ? EOL_CRNL : EOL_NL))
		return false;

	int length = (int) (end - line) - has_return;

	set_string(&input->attribute_buf, line, length);
	if (!split_line(reader, &input->attribute_buf))
		return false;
	/* Errors quote it. */
	set_string(&input->line_buf, line, length);
	input->line_buf_valid = true;
	input->input_buf_index = (int) (end + 1 - input->input_buf);
	return convert_fields(reader, slot, parse_field);
}

bool
row_reader_next(RowReader *reader, TupleTableSlot *slot)
{
	return (reader->input->opts.binary ? read_plain_binary(reader, slot)
									   : read_plain_line(reader, slot)) ||
		   NextCopyFrom(reader->input, NULL, slot->tts_values, slot->tts_isnull);
}
