#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "cql/window_clause.h"

#define WINDOW_HINT                                                                                \
	"Windows look like [Range 5 Minutes], [Range 1 Hour Slide 10 Minutes], [Rows 100], "           \
	"[Partition By k Rows 1] or [Now]."

typedef struct Parser
{
	const Tokens *tokens;
	int next;
	int end;
} Parser;

static _Noreturn void
malformed(const Parser *parser, int index, const char *problem)
{
	refuse_token(parser->tokens, index, psprintf("malformed window: %s", problem), WINDOW_HINT);
}

static _Noreturn void
expected(const Parser *parser, const char *what)
{
	malformed(parser, parser->next,
			  parser->next == parser->end ? psprintf("%s is missing", what)
										  : psprintf("expected %s, not \"%s\"", what,
													 parser->tokens->items[parser->next].text));
}

static bool
accept_word(Parser *parser, const char *word)
{
	if (parser->next == parser->end || !token_is(parser->tokens, parser->next, word))
		return false;
	parser->next++;
	return true;
}

static const char *
accept_kind(Parser *parser, TokenKind kind)
{
	if (parser->next == parser->end || parser->tokens->items[parser->next].kind != kind)
		return NULL;
	return parser->tokens->items[parser->next++].text;
}

static bool
accept_rows(Parser *parser)
{
	return accept_word(parser, "rows") || accept_word(parser, "row");
}

static int64
whole_number(const Parser *parser, int index)
{
	const char *text = parser->tokens->items[index].text;
	char *end;
	int64 number = strtoi64(text, &end, 10);

	if (*end != '\0' || number < 1 || number > MAX_SPAN)
		malformed(parser, index,
				  psprintf("%s is not a whole number from 1 to " INT64_FORMAT, text, MAX_SPAN));
	return number;
}

static int64
parse_count(Parser *parser)
{
	if (accept_kind(parser, TOKEN_NUMBER) == NULL)
		expected(parser, "a number of rows");

	int64 count = whole_number(parser, parser->next - 1);

	accept_rows(parser);
	accept_word(parser, "preceding");
	return count;
}

static bool
at_unit(const Parser *parser)
{
	static const char *const keywords[] = {"slide",	 "preceding", "rows", "row",
										   "linear", "previous",  NULL};

	return parser->next < parser->end && parser->tokens->items[parser->next].kind == TOKEN_NAME &&
		   !token_is_any(parser->tokens, parser->next, keywords);
}

static const char *
parse_unit(Parser *parser)
{
	char *unit = pstrdup(accept_kind(parser, TOKEN_NAME));
	int value;

	if (DecodeUnits(0, unit, &value) != UNITS || value == DTK_QUARTER || value == DTK_TZ ||
		value == DTK_TZ_HOUR || value == DTK_TZ_MINUTE)
		refuse_token(parser->tokens, parser->next - 1,
					 psprintf("malformed window: unknown unit \"%s\"", unit),
					 "The units are Microseconds, Milliseconds, Seconds, Minutes, Hours, Days, "
					 "Weeks, Months and Years.");
	return unit;
}

static void
point_at_length(void *parser)
{
	token_error_position(((Parser *) parser)->tokens, ((Parser *) parser)->next);
}

static Length
interval_length(Parser at, const char *text)
{
	ErrorContextCallback context = {error_context_stack, point_at_length, &at};

	error_context_stack = &context;

	Interval *interval = DatumGetIntervalP(DirectFunctionCall3(
		interval_in, CStringGetDatum(text), ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1)));
	Span span = {interval->month, interval->day, interval->time};
	double estimate =
		((double) span.months * DAYS_PER_MONTH + span.days) * USECS_PER_DAY + (double) span.ticks;

	error_context_stack = context.previous;
	if (span.months < 0 || span.days < 0 || span.ticks < 0 || span_is_zero(span))
		malformed(&at, at.next, "a length of time must be more than zero");
	if (estimate > 1000.0 * DAYS_PER_YEAR * USECS_PER_DAY)
		malformed(&at, at.next, "a length of time can be 1000 years at most");
	/* Of the units, only the spellings of "week" have this letter. */
	return (Length){span, true, strpbrk(text, "wW") != NULL && span.days % 7 == 0};
}

/* 30, or 5 Minutes, or 1 Hour 30 Minutes, or [INTERVAL] '90 min'. */
static Length
parse_length(Parser *parser)
{
	Parser start = *parser;
	StringInfoData text;
	const char *amount;

	initStringInfo(&text);
	accept_word(parser, "interval");
	while ((amount = accept_kind(parser, TOKEN_NUMBER)) != NULL ||
		   (text.len == 0 && (amount = accept_kind(parser, TOKEN_STRING)) != NULL))
	{
		bool is_number = parser->tokens->items[parser->next - 1].kind == TOKEN_NUMBER;

		if (is_number && !at_unit(parser) && text.len == 0)
		{
			Length ticks = {.span.ticks = whole_number(parser, parser->next - 1)};

			accept_word(parser, "preceding");
			return ticks;
		}
		if (is_number && !at_unit(parser))
			expected(parser, "a unit");
		appendStringInfo(&text, "%s %s ", amount, at_unit(parser) ? parse_unit(parser) : "");
	}
	if (text.len == 0)
		expected(parser, "a length of time");
	accept_word(parser, "preceding");
	return interval_length(start, text.data);
}

static bool
accept_unbounded(Parser *parser)
{
	if (!accept_word(parser, "unbounded"))
		return false;
	accept_word(parser, "preceding");
	return true;
}

static void
parse_slide(Parser *parser, WindowSize *size, bool has_rows, bool partitioned)
{
	bool has_range = !span_is_zero(size->range.span);
	bool counts_rows = size->rows > 0 || (has_rows && !has_range);

	if (counts_rows && (has_range || partitioned))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("Slide is not supported in a window that has Rows with %s",
							   has_range ? "Range" : "Partition By"),
						errhint("Use [Range T Slide L] or [Rows N Slide M]."),
						token_error_position(parser->tokens, parser->next - 1)));
	if (counts_rows)
		size->row_slide = parse_count(parser);
	else if (!size->now)
		size->slide = parse_length(parser);
	else
		malformed(parser, parser->next - 1, "Slide needs Range or Rows before it");
}

static void
expect_end(const Parser *parser)
{
	if (parser->next != parser->end)
		expected(parser, "the end of the window");
}

/* What follows the word Resample. */
static WindowSize
parse_resampling(Parser *parser)
{
	WindowSize size = {.slide = parse_length(parser)};

	size.linear = accept_word(parser, "linear");
	if (!size.linear && !accept_word(parser, "previous"))
		expected(parser, "Linear or Previous");
	size.max_gap = accept_word(parser, "limit") ? parse_count(parser) : DEFAULT_MAX_GAP;
	expect_end(parser);
	return size;
}

static WindowSize
parse_size(Parser *parser, bool partitioned)
{
	if (accept_word(parser, "resample"))
		return parse_resampling(parser);

	WindowSize size = {.now = accept_word(parser, "now")};
	bool has_rows = false;
	bool has_range = false;

	if (!size.now && accept_word(parser, "session"))
	{
		size.session = true;
		size.range = parse_length(parser);
	}
	while (!size.now && !size.session)
	{
		if (!has_rows && accept_rows(parser))
		{
			has_rows = true;
			size.rows = accept_unbounded(parser) ? 0 : parse_count(parser);
		}
		else if (!has_range && accept_word(parser, "range"))
		{
			has_range = true;
			size.range = accept_unbounded(parser) ? (Length){0} : parse_length(parser);
		}
		else if (!has_rows && !has_range)
			expected(parser, "Range, Rows or Now");
		else
			break;
	}
	if (!size.session && accept_word(parser, "slide"))
		parse_slide(parser, &size, has_rows, partitioned);
	expect_end(parser);
	return size;
}

/* The first of these words in [from, end) that does not stand where a column's name would. */
static int
find_word(const Tokens *tokens, int from, int end, const char *const *words)
{
	static const char *const before_name[] = {"by", ",", ".", NULL};

	while (from < end &&
		   !(token_is_any(tokens, from, words) && !token_is_any(tokens, from - 1, before_name)))
		from = token_after(tokens, from);
	return from;
}

/* What follows the word Until, which stands for the size. */
static void
split_until(Parser *parser, WindowClauseParts *parts)
{
	static const char *const passes[] = {"passes", NULL};

	if (parser->next == parser->end)
		expected(parser, "an expression");
	parts->size = (TokenRange){parser->next - 1, parser->next};
	parts->keys = (TokenRange){
		parser->next,
		find_word(parser->tokens, token_after(parser->tokens, parser->next), parser->end, passes)};
	parser->next = parts->keys.end;
	if (!accept_word(parser, "passes"))
		expected(parser, "Passes");
	if (parser->next == parser->end)
		expected(parser, "an expression");
	parts->expiry = (TokenRange){parser->next, parser->end};
}

/* Also checks the size. A clause with a condition alone is an unbounded window. */
WindowClauseParts
split_window_clause(const Tokens *tokens, TokenRange clause)
{
	static const char *const where[] = {"where", NULL};
	static const char *const sizes[] = {"rows", "row", "range", "now", "session", "resample", NULL};
	WindowClauseParts parts = {0};
	Parser parser = {tokens, clause.first, find_word(tokens, clause.first, clause.end, where)};
	bool partitioned = accept_word(&parser, "partition");

	if (parser.end < clause.end)
		parts.condition = (TokenRange){parser.end + 1, clause.end};
	if (parts.condition.first == clause.end)
		malformed(&parser, clause.end, "the condition after Where is missing");
	if (!partitioned && accept_word(&parser, "until"))
	{
		split_until(&parser, &parts);
		return parts;
	}
	if (partitioned)
	{
		if (!accept_word(&parser, "by"))
			expected(&parser, "By");
		parts.keys = (TokenRange){parser.next, find_word(tokens, parser.next, parser.end, sizes)};
		if (parts.keys.end == parser.end && token_is_any(tokens, parser.next, sizes))
			expected(&parser, "a column to partition by");
		parser.next = parts.keys.end;
	}
	parts.size = (TokenRange){parser.next, parser.end};
	if (parser.next < parser.end || partitioned || parser.end == clause.end)
		parse_size(&parser, partitioned);
	return parts;
}

/* The same for a window that is read once, whose expressions must be of the row alone. */
WindowClauseParts
split_one_off_window(const Tokens *tokens, TokenRange clause)
{
	static const char *const subquery_starts[] = {"select", "values", "table", NULL};

	if (clause.first == clause.end)
		expected(&(Parser){tokens, clause.first, clause.end}, "Range, Rows or Now");
	for (int i = clause.first; i < clause.end; i++)
		if (token_is_any(tokens, i, subquery_starts) && !token_is(tokens, i - 1, ".") &&
			(tokens->items[i].kind == TOKEN_RESERVED || token_is(tokens, i + 1, "(")))
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("a subquery is not supported in a one-off window"),
							errhint("Put it in the statement's WHERE clause, or in a function."),
							token_error_position(tokens, i)));

	WindowClauseParts parts = split_window_clause(tokens, clause);
	WindowSize size = parse_window_size(token_range_text(tokens, parts.size));

	if (size.until || (size.rows == 0 && span_is_zero(size.range.span) &&
					   (size.row_slide > 0 || !span_is_zero(size.slide.span))))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "Until, Resample and Unbounded with Slide are not supported in a one-off window"),
			 errhint("Run the query with stream.create_query()."),
			 token_error_position(tokens, parts.size.first)));
	return parts;
}

char *
token_range_text(const Tokens *tokens, TokenRange range)
{
	int start = tokens->items[range.first].start;

	return pnstrdup(tokens->source + start, tokens->items[range.end].start - start);
}

/* Reads back the size that a stored query holds. */
WindowSize
parse_window_size(const char *text)
{
	Tokens *tokens = tokenize(text);
	Parser parser = {tokens, 0, tokens->count};

	if (tokens->count == 1 && token_is(tokens, 0, "until"))
		return (WindowSize){.until = true};
	return tokens->count > 0 ? parse_size(&parser, false) : (WindowSize){0};
}
