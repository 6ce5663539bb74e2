/* Plans a window: puts its size in terms of the stream's time, and adds its steps. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "cql/window_clause.h"
#include "plan/planner.h"

#define EPOCH_DAYS_AFTER_MONDAY 3

typedef struct Resolver
{
	const StreamOptions *options;
	ParseState *pstate;
	int location;
} Resolver;

static _Noreturn void
malformed(const Resolver *resolver, const char *problem, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("malformed window: %s", problem),
					errhint("%s", hint), parser_errposition(resolver->pstate, resolver->location)));
}

static Span
with_fixed_days(Span span)
{
	return (Span){span.months, 0, span.days * USECS_PER_DAY + span.ticks};
}

static Span
resolve_length(const Resolver *resolver, Length length)
{
	int64 unit = resolver->options->time_unit;
	int64 microseconds = with_fixed_days(length.span).ticks;

	if (span_is_zero(length.span) || length.has_unit != (resolver->options->time_type == INT8OID))
		return length.span;
	if (!length.has_unit)
		malformed(resolver, "a length of time needs a unit",
				  "Write [Range 5 Minutes], or [Rows 5] to count rows.");
	if (length.span.months != 0 || microseconds % unit != 0)
		malformed(resolver, "the length is not a whole number of the stream's time_unit",
				  "Over an integer time column, a bare number counts ticks.");
	return (Span){.ticks = microseconds / unit};
}

/* Days count as 24 hours unless the slide follows the calendar. */
static Lifetime
resolve_lifetime(const Resolver *resolver, const WindowSize *size)
{
	Oid type = resolver->options->time_type;
	Span range = resolve_length(resolver, size->range);
	Span step = resolve_length(resolver, size->slide);
	int64 origin = type == INT8OID ? 0 : UNIX_EPOCH;

	if (step.months != 0 && (step.days != 0 || step.ticks != 0))
		malformed(resolver, "a slide in months cannot have smaller units too",
				  "Slide by whole months, or by days.");
	if (step.ticks != 0)
		step = with_fixed_days(step);
	if (step.ticks != 0 && range.months != 0)
		malformed(resolver, "a range in months must slide by days, weeks or months",
				  "Give the range in days.");
	if (step.months == 0 && step.days == 0)
		range = with_fixed_days(range);
	if (size->slide.in_weeks && step.days != 0)
		origin -= EPOCH_DAYS_AFTER_MONDAY * USECS_PER_DAY;
	return (Lifetime){type, range, {step, origin, type}};
}

/* Leaves the partition to the caller. "pstate" and "location" place errors. */
Window
resolve_window(const WindowSize *size, const StreamOptions *options, ParseState *pstate,
			   int location)
{
	return (Window){.timed = size->now || !span_is_zero(size->range.span),
					.session = size->session,
					.until = size->until,
					.linear = size->linear,
					.max_gap = size->max_gap,
					.lifetime = resolve_lifetime(&(Resolver){options, pstate, location}, size),
					.rows = size->rows,
					.row_slide = size->row_slide};
}

static Datum
constant_argument(const Planner *planner, const FuncExpr *marker, int position)
{
	Node *argument = eval_const_expressions(NULL, list_nth(marker->args, position));

	if (!IsA(argument, Const) || ((Const *) argument)->constisnull)
		refuse(planner, marker->location, "a window that is not constant",
			   "Write the window in brackets after the stream's name.");
	return ((Const *) argument)->constvalue;
}

static Stage
add_sample_and_condition(const Planner *planner, Stage stage, const FuncExpr *marker, int seed)
{
	double percent = DatumGetFloat8(constant_argument(planner, marker, 1));
	BooleanTest *test = lthird(marker->args);

	if (!IsA(test, BooleanTest))
		refuse(planner, marker->location, "a call of stream.in_window()",
			   "Write the window in brackets after the stream's name.");
	if (percent < 100)
	{
		stage.step = step_create(STEP_SAMPLE, stage.step);
		stage.step->percent = percent;
		stage.step->seed = seed;
	}
	if (equal(test->arg, makeBoolConst(true, false)))
		return stage;
	return add_filter(planner, stage, (Node *) test->arg);
}

/* The mark and the expiry of an Until, in one type that has an order. */
static List *
until_operands(const Planner *planner, const FuncExpr *marker)
{
	List *operands = list_copy_tail(marker->args, 3);
	ListCell *cell;

	if (list_length(operands) != 2)
		refuse(planner, marker->location, "Until with a list of expressions",
			   "Write one on each side of Passes.");

	Oid type = select_common_type(planner->pstate, operands, "Until", NULL);

	if (!OidIsValid(lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr))
		refuse(planner, marker->location, psprintf("Until over type %s", format_type_be(type)),
			   "Use a type that can be sorted.");
	foreach(cell, operands)
		lfirst(cell) = coerce_to_common_type(planner->pstate, lfirst(cell), type, "Until");
	return operands;
}

/* For stream.passes(), which has a seed where stream.in_window() has a size. */
Stage
add_passing(const Planner *planner, Stage stage, const FuncExpr *marker)
{
	return add_sample_and_condition(planner, stage, marker,
									DatumGetInt32(constant_argument(planner, marker, 0)));
}

/* The window holds only "outputs" and its partition key. */
Stage
add_window(const Planner *planner, Stage stage, const FuncExpr *marker, List *outputs)
{
	WindowSize size = parse_window_size(TextDatumGetCString(constant_argument(planner, marker, 0)));
	StreamOptions time = {.time_type = planner->plan->time_type,
						  .time_unit = planner->plan->time_unit};
	Window window = resolve_window(&size, &time, planner->pstate, marker->location);
	bool has_partitions = window.rows > 0 || window.session || window.max_gap > 0;
	List *keys = window.until	  ? until_operands(planner, marker)
				 : has_partitions ? list_copy_tail(marker->args, 3)
								  : NIL;
	List *held = list_concat_unique(list_copy(outputs), keys);
	ListCell *cell;

	foreach(cell, keys)
		window.partition = lappend_int(window.partition, position_of(held, lfirst(cell)));
	stage = add_projection(
		planner, add_sample_and_condition(planner, stage, marker, marker->location), held);
	stage.step = as_relation(stage.step);
	stage.step->window = window;
	if (window.session || window.until || (window.rows > 0 && (window.timed || keys != NIL)))
		stage.step->removal = REMOVAL_ANY;
	else if (window.rows > 0 || window.timed)
		stage.step->removal = REMOVAL_RANKED;
	stage.step->has_key = window.rows == 1;
	stage.step->key = window.rows == 1 ? window.partition : NIL;
	return stage;
}

/* HAVING stream.each(size): a row is added whenever a group's own window of rows moves. */
Stage
add_counted_groups(const Planner *planner, Stage stage, const FuncExpr *marker, List *keys,
				   List *aggregates)
{
	WindowSize size = parse_window_size(TextDatumGetCString(constant_argument(planner, marker, 0)));

	if (size.rows + size.row_slide == 0 || !span_is_zero(size.range.span))
		refuse(planner, marker->location, "stream.each() of this window",
			   "Use 'Rows N Slide M' or 'Rows Unbounded Slide M'.");
	if (stage.step->removal != REMOVAL_NONE)
		refuse(planner, marker->location, "stream.each() over rows that can leave",
			   "Give the stream no window.");
	stage = add_aggregates(planner, stage, keys, aggregates);
	stage.step->window = (Window){.rows = size.rows, .row_slide = Max(size.row_slide, 1)};
	stage.step->removal = REMOVAL_NONE;
	stage.step->revises = stage.step->has_key = false;
	return stage;
}

/* Even one that no row leaves can hold some back. */
bool
window_holds_rows(const Step *step)
{
	return step->removal != REMOVAL_NONE || step->window.row_slide > 1 ||
		   !span_is_zero(step->window.lifetime.slide.step);
}

bool
window_is_now(const Window *window)
{
	return window->timed && span_is_zero(window->lifetime.range);
}
