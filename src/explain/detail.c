#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "catalog/internal.h"
#include "explain/detail.h"

typedef struct Detail
{
	const PlanColumns *columns;
	List *inputs; /* the columns of the step's first input */
	StringInfoData text;
} Detail;

const char *
step_kind_name(StepKind kind)
{
	switch (kind)
	{
		case STEP_SOURCE:
			return "source";
		case STEP_UNIT:
			return "unit";
		case STEP_SAMPLE:
			return "sample";
		case STEP_WINDOW:
			return "window";
		case STEP_FILTER:
			return "filter";
		case STEP_PROJECT:
			return "project";
		case STEP_EXPAND:
			return "expand";
		case STEP_NET:
			return "net";
		case STEP_KEEP:
			return "keep";
		case STEP_JOIN:
			return "join";
		case STEP_UNION:
			return "union";
		case STEP_INTERSECT_ALL:
			return "intersect all";
		case STEP_EXCEPT_ALL:
			return "except all";
		case STEP_AGGREGATE:
			return "aggregate";
		case STEP_TOP:
			return "top";
		case STEP_WINDOW_FUNCTIONS:
			return "window functions";
		case STEP_ISTREAM:
			return "istream";
		case STEP_DSTREAM:
			return "dstream";
		case STEP_RSTREAM:
			return "rstream";
	}
	pg_unreachable();
}

const char *
join_type_name(JoinType type)
{
	return type == JOIN_INNER ? "inner" : type == JOIN_LEFT ? "left" : "full";
}

const char *
numbering_name(Numbering numbering)
{
	static const char *const names[] = {[NUMBER_BY_ROW] = "rows",
										[NUMBER_BY_RANK] = "ranks",
										[NUMBER_BY_DENSE_RANK] = "dense ranks"};

	return names[numbering];
}

static const PlanInput *
input_read_by(const QueryPlan *plan, const Step *step)
{
	ListCell *cell;

	foreach(cell, plan->inputs)
		if (((PlanInput *) lfirst(cell))->source == step)
			return lfirst(cell);
	return NULL;
}

/* Invalid unless it is a source. */
Oid
step_relation(const QueryPlan *plan, const Step *step)
{
	return step->kind == STEP_SOURCE ? input_read_by(plan, step)->relation : InvalidOid;
}

char *
source_column_name(const QueryPlan *plan, const Step *source, int position)
{
	const PlanInput *input = input_read_by(plan, source);

	return get_attname(input->relation, (AttrNumber) list_nth_int(input->columns, position), false);
}

static void
add_words(Detail *detail, const char *words)
{
	appendStringInfo(&detail->text, "%s%s", detail->text.len > 0 ? " " : "", words);
}

/* Adds nothing, not even the heading, for an empty list. */
static void
add_list(Detail *detail, const char *heading, List *expressions)
{
	ListCell *cell;

	if (heading != NULL && expressions != NIL)
		add_words(detail, heading);
	foreach(cell, expressions)
	{
		add_words(detail, traced_text(detail->columns, lfirst(cell)));
		if (lnext(expressions, cell) != NULL)
			appendStringInfoChar(&detail->text, ',');
	}
}

static void
add_positions(Detail *detail, const char *heading, List *positions)
{
	List *expressions = NIL;
	ListCell *cell;

	foreach(cell, positions)
		expressions = lappend(expressions, list_nth(detail->inputs, lfirst_int(cell)));
	add_list(detail, heading, expressions);
}

static void
add_span(Detail *detail, const char *heading, Span span)
{
	Interval interval = {.time = span.ticks, .day = span.days, .month = span.months};

	if (span_is_zero(span))
		return;
	add_words(detail, heading);
	if (detail->columns->plan->time_type == INT8OID)
		add_words(detail, psprintf(INT64_FORMAT, span.ticks));
	else
		add_words(detail,
				  DatumGetCString(DirectFunctionCall1(interval_out, IntervalPGetDatum(&interval))));
}

static void
add_window(Detail *detail, const Window *window)
{
	if (window->until)
	{
		add_positions(detail, "Until", list_make1_int(linitial_int(window->partition)));
		add_positions(detail, "Passes", list_make1_int(lsecond_int(window->partition)));
		return;
	}
	add_positions(detail, "Partition By", window->partition);
	if (window->max_gap > 0)
	{
		add_span(detail, "Resample", window->lifetime.slide.step);
		add_words(detail, psprintf("%s Limit " INT64_FORMAT, window->linear ? "Linear" : "Previous",
								   window->max_gap));
		return;
	}
	if (window->rows > 0)
		add_words(detail, psprintf("Rows " INT64_FORMAT, window->rows));
	else if (!window->timed && window->row_slide > 0)
		add_words(detail, "Rows Unbounded");
	else if (!window->timed && !span_is_zero(window->lifetime.slide.step))
		add_words(detail, "Range Unbounded");
	if (window->row_slide > 1)
		add_words(detail, psprintf("Slide " INT64_FORMAT, window->row_slide));
	if (window->timed && span_is_zero(window->lifetime.range))
		add_words(detail, "Now");
	add_span(detail, window->session ? "Session" : "Range", window->lifetime.range);
	add_span(detail, "Slide", window->lifetime.slide.step);
	/* The planner leaves the same of a [Now] whose rows need never be removed. */
	if (detail->text.len == 0)
		add_words(detail, "passes rows on and holds none");
}

static void
add_key_column(Detail *detail, const Step *join, const JoinKey *key, int end)
{
	const Step *input = list_nth(step_inputs(join), key->inputs[end]);

	add_words(detail, traced_text(detail->columns, list_nth(detail->columns->of_step[input->number],
															key->columns[end])));
}

static void
add_join(Detail *detail, const Step *step)
{
	const JoinSpec *join = &step->join;
	const char *conjunction = "on";
	ListCell *cell;

	add_words(detail, join_type_name(join->type));
	if (list_length(join->widths) > 2)
		add_words(detail, "multiway");
	if (join->inequalities != NIL)
		add_words(detail, "band");
	foreach(cell, join->keys)
	{
		add_words(detail, conjunction);
		add_key_column(detail, step, lfirst(cell), 0);
		add_words(detail, ((JoinKey *) lfirst(cell))->nulls_match ? "is not distinct from" : "=");
		add_key_column(detail, step, lfirst(cell), 1);
		conjunction = "and";
	}
	foreach(cell, traced_expressions(detail->columns, step))
	{
		add_list(detail, conjunction, list_make1(lfirst(cell)));
		conjunction = "and";
	}
}

static bool
is_descending(const SortGroupClause *key)
{
	bool reverse;

	return OidIsValid(get_equality_op_for_ordering_op(key->sortop, &reverse)) && reverse;
}

static void
add_ordering(Detail *detail, const Ordering *ordering)
{
	ListCell *cell;

	add_positions(detail, "partition by", ordering->partition);
	foreach(cell, ordering->keys)
	{
		SortGroupClause *key = lfirst(cell);
		bool is_first = foreach_current_index(cell) == 0;

		if (!is_first)
			appendStringInfoChar(&detail->text, ',');
		add_positions(detail, is_first ? "order by" : NULL,
					  list_make1_int((int) key->tleSortGroupRef - 1));
		if (is_descending(key))
			add_words(detail, "desc");
		if (key->nulls_first != is_descending(key))
			add_words(detail, key->nulls_first ? "nulls first" : "nulls last");
	}
}

static void
add_limit(Detail *detail, RowLimit limit)
{
	if (limit.last != NO_LIMIT)
		add_words(detail, psprintf("first " INT64_FORMAT " %s", limit.last,
								   numbering_name(limit.numbering)));
	if (limit.skipped > 0)
		add_words(detail, psprintf("skipping " INT64_FORMAT, limit.skipped));
}

/* NULL if its kind says it all. */
char *
step_detail(const PlanColumns *columns, const Step *step)
{
	Detail detail = {columns, step->input ? columns->of_step[step->input->number] : NIL};

	initStringInfo(&detail.text);
	switch (step->kind)
	{
		case STEP_SOURCE:
			return qualified_name(step_relation(columns->plan, step));
		case STEP_SAMPLE:
			return psprintf("%g%%", step->percent);
		case STEP_WINDOW:
			add_window(&detail, &step->window);
			break;
		case STEP_JOIN:
			add_join(&detail, step);
			break;
		case STEP_AGGREGATE:
			add_list(&detail, NULL, traced_expressions(columns, step));
			add_positions(&detail, "group by", step->key);
			if (step->window.row_slide > 0)
			{
				add_words(&detail, "each");
				add_window(&detail, &step->window);
			}
			break;
		case STEP_TOP:
			add_limit(&detail, step->limit);
			add_ordering(&detail, &step->ordering);
			break;
		case STEP_WINDOW_FUNCTIONS:
			add_list(&detail, NULL, traced_expressions(columns, step));
			if (step->limit.last > 0)
				add_limit(&detail, step->limit);
			add_ordering(&detail, &step->ordering);
			break;
		default:
			add_list(&detail, NULL, traced_expressions(columns, step));
	}
	return detail.text.len > 0 ? detail.text.data : NULL;
}
