/*
 * stream.box_join(): the IStream of a join of two windows, which hold a row for just as long as a
 * partner can come. Each row carries its time, or else a pair that leaves could cancel an equal
 * one that enters.
 */
#include "postgres.h"

#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "api/box.h"
#include "catalog/internal.h"
#include "compat.h"
#include "engine/expression.h"

#define STAMP "\"box instant\""
#define MARK "\"box mark\""

typedef struct Side
{
	BoxInput input;
	const char *alias;	/* in quotes */
	const char *column; /* that the distance is on, in quotes */
	Oid type;			/* of that column */
} Side;

typedef struct Reach
{
	bool is_whole;
	char *literal;
} Reach;

static bool
qualifies_by(const Tokens *tokens, const char *name)
{
	for (int i = 0; i < tokens->count; i++)
		if (tokens->items[i].kind == TOKEN_NAME && strcmp(tokens->items[i].text, name) == 0 &&
			token_is(tokens, i + 1, ".") && !token_is(tokens, i - 1, "."))
			return true;
	return false;
}

/* A side goes by its own name, or by that of its argument if the predicate uses that. */
static void
choose_alias(Side *side, const Side *partner, const Tokens *predicate)
{
	const char *role = side->input.argument.name;
	bool by_role = strcmp(side->input.name, partner->input.name) == 0 ||
				   (qualifies_by(predicate, role) && strcmp(partner->input.name, role) != 0);

	side->alias = quoted_list(list_make1((char *) (by_role ? role : side->input.name)));
}

/* No window has a length of zero, so such a text is checked with another digit. */
static Length
read_length(TextArgument within)
{
	bool is_zero = strchr(within.text, '0') != NULL && strpbrk(within.text, "123456789") == NULL;

	if (is_zero)
	{
		char *nonzero = pstrdup(within.text);

		*strchr(nonzero, '0') = '1';
		within.text = nonzero;
	}

	WindowSize size = check_amount(within, false);

	if (size.rows > 0)
		refuse_argument(within, "it is not a length of time",
						"Write '30 Seconds', or name a column that counts in distance_on.");
	return is_zero ? (Length){.has_unit = size.range.has_unit} : size.range;
}

/* A row leaves a window at exactly its range, which is one tick too soon. */
static char *
range_for(const BoxInput *input, TextArgument within)
{
	Window window = box_window(input, (WindowSize){.range = read_length(within)}, within);
	Length range = {window.lifetime.range, input->time.time_type != INT8OID};

	range.span.ticks++;
	return length_text(range);
}

static void
write_side_in_time(Draft *draft, const Side *side, TextArgument within)
{
	bool has_time = side->input.time.time_column != InvalidAttrNumber;

	draft_write(draft, "%s", has_time ? "" : "IStream(SELECT Instant() AS " STAMP ", * FROM ");
	box_write_input(draft, &side->input);
	draft_write(draft, "%s AS %s ", has_time ? "" : ")", side->alias);
	draft_render(draft, within, psprintf("[Range %s]", range_for(&side->input, within)));
}

static bool
is_time(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

static void
read_distance_column(Side *side, char *name, TextArgument argument)
{
	AttrNumber number = box_column(&side->input, name, argument);
	Oid type = getBaseType(get_atttype(side->input.relation, number));

	if (!is_time(type) && !is_plain_integer(type) && type != NUMERICOID && type != FLOAT4OID &&
		type != FLOAT8OID)
		refuse_argument(argument, psprintf("\"%s\" has type %s", name, format_type_be(type)),
						"A distance is between numbers, dates or timestamps.");
	side->column = quoted_list(list_make1(name));
	side->type = type;
}

static void
read_distance_columns(Side *sides, TextArgument argument)
{
	List *names = check_column_names(argument);

	if (list_length(names) > 2)
		refuse_argument(argument, "it has more than two names",
						"Name a column of both inputs, or one of each.");
	read_distance_column(&sides[0], linitial(names), argument);
	read_distance_column(&sides[1], llast(names), argument);
	if (is_time(sides[0].type) != is_time(sides[1].type))
		refuse_argument(argument, "one column is a number and the other a time",
						"Convert one in a map before this box.");
}

static void
parse_reach(const char *text, void *arg)
{
	Reach *reach = arg;
	Tokens *tokens = tokenize(text);
	int first = token_is(tokens, 0, "range");

	if (tokens->items[first].kind != TOKEN_NUMBER || tokens->count != first + 1)
		refuse_token(tokens, first, "expected just a number, of 0 or more",
					 "The column in distance_on is a number.");

	Datum number = DirectFunctionCall3(numeric_in, CStringGetDatum(tokens->items[first].text),
									   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));

	reach->literal =
		reach->is_whole
			? psprintf(INT64_FORMAT "::bigint",
					   DatumGetInt64(DirectFunctionCall1(
						   numeric_int8, DirectFunctionCall1(numeric_floor, number))))
			: psprintf("%s::numeric", DatumGetCString(DirectFunctionCall1(numeric_out, number)));
}

/* What is added to the column to give the furthest partner's value. */
static char *
reach_literal(const Side *sides, TextArgument within)
{
	Reach reach = {is_plain_integer(sides[0].type) && is_plain_integer(sides[1].type)};

	if (!is_time(sides[0].type))
	{
		argument_check("", within, parse_reach, &reach);
		return reach.literal;
	}

	Length length = read_length(within);

	if (!length.has_unit && !span_is_zero(length.span))
		refuse_argument(within, "a length of time needs a unit", "Write '30 Seconds'.");
	return psprintf("interval '%s'", length_text(length));
}

/* The partner's rows come by only to show how far it has got. */
static void
write_side_by_distance(Draft *draft, const Side *side, const Side *partner, const char *reach)
{
	draft_write(draft,
				"IStream(SELECT Instant() AS " STAMP ", * FROM (SELECT *, NULL AS " MARK " FROM ");
	box_write_input(draft, &side->input);
	draft_write(draft, " UNION ALL SELECT ");
	for (int i = 0; i < list_length(side->input.columns); i++)
		draft_write(draft, "NULL, ");
	draft_write(draft, "%s FROM ", partner->column);
	box_write_input(draft, &partner->input);
	draft_write(draft, ") AS marked) AS %s [Until " MARK " Passes %s + %s]", side->alias,
				side->column, reach);
}

static void
write_join_by_distance(Draft *draft, Side *sides, TextArgument within, TextArgument distance_on)
{
	read_distance_columns(sides, distance_on);

	char *reach = reach_literal(sides, within);

	write_side_by_distance(draft, &sides[0], &sides[1], reach);
	draft_write(draft, ", ");
	write_side_by_distance(draft, &sides[1], &sides[0], reach);
	draft_write(draft, " WHERE ");
	for (int i = 0; i < 2; i++)
		draft_write(draft, "%s.%s <= %s.%s + %s AND ", sides[i].alias, sides[i].column,
					sides[!i].alias, sides[!i].column, reach);
}

/* The inner columns are numbered, as the two sides can share names. */
static void
write_outer_columns(Draft *draft, List *names)
{
	ListCell *cell;

	foreach(cell, names)
		draft_write(draft, "%s c%d AS %s", foreach_current_index(cell) == 0 ? "" : ",",
					foreach_current_index(cell), quoted_list(list_make1(lfirst(cell))));
}

static void
write_inner_columns(Draft *draft, const Side *sides, bool by_distance)
{
	int count = 0;
	ListCell *cell;

	for (int i = 0; i < 2; i++)
	{
		foreach(cell, sides[i].input.columns)
			draft_write(draft, "%s.%s AS c%d, ", sides[i].alias,
						quoted_list(list_make1(lfirst(cell))), count++);
		if (by_distance || sides[i].input.time.time_column == InvalidAttrNumber)
			draft_write(draft, "%s." STAMP ", ", sides[i].alias);
	}
	/* Each was followed by a comma. */
	draft->text.len -= (int) strlen(", ");
}

SQL_FUNCTION(stream_box_join)
{
	BoxInput input = box_input(box_argument(fcinfo, BOX_INPUT, "input"));
	BoxInput other = box_input(box_argument(fcinfo, 2, "other"));
	Side sides[2] = {{input}, {other}};
	TextArgument predicate = box_argument(fcinfo, 3, "predicate");
	TextArgument within = box_argument(fcinfo, 4, "within");
	TextArgument distance_on = box_optional_argument(fcinfo, 5, "distance_on");
	Draft *draft = draft_create();

	if (input.time.time_type != other.time.time_type)
		refuse_argument(other.argument, "its time has another type than that of input",
						"Give the streams time columns of one type and unit.");
	check_expression(predicate, FRAGMENT_PLAIN);
	for (int i = 0; i < 2; i++)
		choose_alias(&sides[i], &sides[!i], tokenize(predicate.text));
	draft_write(draft, "SELECT");
	write_outer_columns(draft, list_concat_copy(input.columns, other.columns));
	draft_write(draft, " FROM IStream(SELECT ");
	write_inner_columns(draft, sides, distance_on.text != NULL);
	draft_write(draft, " FROM ");
	if (distance_on.text != NULL)
		write_join_by_distance(draft, sides, within, distance_on);
	else
		for (int i = 0; i < 2; i++)
		{
			write_side_in_time(draft, &sides[i], within);
			draft_write(draft, "%s", i == 0 ? ", " : " WHERE ");
		}
	draft_write(draft, "(");
	draft_copy(draft, predicate);
	draft_write(draft, ")) AS pairs");
	PG_RETURN_OID(box_create(fcinfo, 6, draft));
}
