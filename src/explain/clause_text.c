#include "postgres.h"

#include "catalog/pg_type.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"

#include "explain/clause_text.h"

static void
append_ticks(StringInfo text, int64 ticks)
{
	static const struct
	{
		int64 ticks;
		const char *name;
	} units[] = {{USECS_PER_HOUR, "Hours"},
				 {USECS_PER_MINUTE, "Minutes"},
				 {USECS_PER_SEC, "Seconds"},
				 {1000, "Milliseconds"},
				 {1, "Microseconds"}};
	int unit = 0;

	while (ticks % units[unit].ticks != 0)
		unit++;
	appendStringInfo(text, " " INT64_FORMAT " %s", ticks / units[unit].ticks, units[unit].name);
}

static void
append_span(StringInfo text, const char *heading, Span span, Oid time_type, bool in_weeks)
{
	if (span_is_zero(span))
		return;
	appendStringInfo(text, " %s", heading);
	if (span.months != 0)
		appendStringInfo(text, " %d Months", span.months);
	if (span.days != 0)
		appendStringInfo(text, in_weeks ? " %d Weeks" : " %d Days", span.days / (in_weeks ? 7 : 1));
	if (time_type == INT8OID)
		appendStringInfo(text, " " INT64_FORMAT, span.ticks);
	else if (span.ticks != 0)
		append_ticks(text, span.ticks);
}

char *
window_size_text(const Window *window)
{
	const Lifetime *lifetime = &window->lifetime;
	bool in_weeks = lifetime->slide.origin != UNIX_EPOCH;
	StringInfo text = makeStringInfo();

	if (window->max_gap > 0)
	{
		append_span(text, "Resample", lifetime->slide.step, lifetime->time_type, in_weeks);
		return psprintf("%s %s Limit " INT64_FORMAT, text->data + 1,
						window->linear ? "Linear" : "Previous", window->max_gap);
	}
	if (!window->timed && window->rows == 0)
		appendStringInfoString(text,
							   window->row_slide > 0 ? " Rows Unbounded" : " Range Unbounded");
	if (window->rows > 0)
		appendStringInfo(text, " Rows " INT64_FORMAT, window->rows);
	if (window->row_slide > 0)
		appendStringInfo(text, " Slide " INT64_FORMAT, window->row_slide);
	append_span(text, window->session ? "Session" : "Range", lifetime->range, lifetime->time_type,
				false);
	append_span(text, "Slide", lifetime->slide.step, lifetime->time_type, in_weeks);
	return text->len > 0 ? text->data + 1 : "Now";
}

static const char *
bound_text(const Scope *scope, Node *offset, bool is_current, bool precedes)
{
	if (is_current)
		return "CURRENT ROW";
	return psprintf("%s %s", offset != NULL ? sql_text(scope, offset) : "UNBOUNDED",
					precedes ? "PRECEDING" : "FOLLOWING");
}

char *
frame_text(const Scope *scope, const WindowClause *frame)
{
	int options = frame->frameOptions;

	if (!(options & FRAMEOPTION_NONDEFAULT))
		return "w";
	return psprintf("(w %s BETWEEN %s AND %s%s)",
					options & FRAMEOPTION_ROWS	  ? "ROWS"
					: options & FRAMEOPTION_RANGE ? "RANGE"
												  : "GROUPS",
					bound_text(scope, frame->startOffset, options & FRAMEOPTION_START_CURRENT_ROW,
							   !(options & FRAMEOPTION_START_OFFSET_FOLLOWING)),
					bound_text(scope, frame->endOffset, options & FRAMEOPTION_END_CURRENT_ROW,
							   options & FRAMEOPTION_END_OFFSET_PRECEDING),
					options & FRAMEOPTION_EXCLUDE_CURRENT_ROW ? " EXCLUDE CURRENT ROW"
					: options & FRAMEOPTION_EXCLUDE_GROUP	  ? " EXCLUDE GROUP"
					: options & FRAMEOPTION_EXCLUDE_TIES	  ? " EXCLUDE TIES"
															  : "");
}
