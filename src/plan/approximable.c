#include "postgres.h"

#include <math.h>

#include "datatype/timestamp.h"

#include "plan/approximable.h"
#include "plan/ceilings.h"

#define NEGATION "negation (NOT EXISTS, NOT IN, EXCEPT, an outer join or the like)"
#define DEDUPLICATION "duplicate elimination (DISTINCT, UNION, EXISTS, IN or the like)"
#define CEILING "a count or sum that has to be small (HAVING count(*) < 3 or the like)"
#define SESSIONS "a Session window, whose sessions would split"

#define SHORTEST_MONTH_DAYS 28

/* Under stream.each(), only windows that overlap or leave gaps keep their rows. */
static bool
counts_kept_rows(const Step *step)
{
	return step->kind == STEP_AGGREGATE && step->window.rows > 0 &&
		   step->window.rows != step->window.row_slide;
}

/* A shorter gap would only make more sessions. */
bool
step_can_shrink(const Step *step)
{
	return (step->kind == STEP_WINDOW || counts_kept_rows(step)) && !step->window.session &&
		   (step->window.rows > 1 || !span_is_zero(step->window.lifetime.range));
}

bool
step_can_be_sampled(const Step *step)
{
	return step->kind == STEP_SOURCE && step->is_stream;
}

bool
step_can_be_compressed(const Step *step)
{
	ListCell *cell;

	/* Those rows leave in any order. */
	if (step->kind != STEP_AGGREGATE || counts_kept_rows(step))
		return false;
	foreach(cell, step->expressions)
		if (aggregate_can_be_compressed(lfirst(cell), step->input->removal))
			return true;
	return false;
}

bool
plan_has_step(const QueryPlan *plan, bool (*test)(const Step *step))
{
	ListCell *cell;

	foreach(cell, plan->steps)
		if (test(lfirst(cell)))
			return true;
	return false;
}

/* As an aggregate with no groups does. */
static bool
always_has_a_row(const Step *step)
{
	while (step->kind == STEP_PROJECT || step->kind == STEP_NET)
		step = step->input;
	return step->kind == STEP_AGGREGATE && step->key == NIL;
}

/* Where rows never leave, a value cannot go and come again. */
static bool
eliminates_duplicates(const Step *step)
{
	if (step->kind == STEP_AGGREGATE)
		return step->expressions == NIL && step->input->removal != REMOVAL_NONE;
	return step->kind == STEP_TOP && step->ordering.partition != NIL && step->limit.last == 1 &&
		   step->limit.numbering == NUMBER_BY_ROW;
}

/* That which the step is to one of its inputs. */
static const char *
hazard_of(const Step *step, int position, const Step *input)
{
	if (step->kind == STEP_JOIN && !always_has_a_row(input) &&
		(step->join.type == JOIN_FULL || (step->join.type == JOIN_LEFT && position > 0)))
		return NEGATION;
	if (step->kind == STEP_WINDOW && step->window.session)
		return SESSIONS;
	return eliminates_duplicates(step) ? DEDUPLICATION : NULL;
}

/* Both operands of EXCEPT reach it through one union. */
static const Step *
subtracted_by(const Step *except)
{
	const Step *step = except;

	while (step->kind != STEP_UNION)
		step = step->input;
	return linitial(step->more_inputs);
}

const char *
plan_hazard(const QueryPlan *plan, bool (*test)(const Step *step))
{
	const char **hazards = palloc0(sizeof(char *) * list_length(plan->steps));
	ListCell *cell;

	for (int i = list_length(plan->steps) - 1; i >= 0; i--)
	{
		const Step *step = list_nth(plan->steps, i);

		if (hazards[i] != NULL && test(step))
			return hazards[i];
		if (step->kind == STEP_EXCEPT_ALL)
			hazards[subtracted_by(step)->number] = NEGATION;
		foreach(cell, totals_capped_by(step))
			hazards[((Step *) lfirst(cell))->number] = CEILING;
		foreach(cell, step_inputs(step))
		{
			const Step *input = lfirst(cell);

			if (hazards[input->number] == NULL)
				hazards[input->number] =
					hazards[i] ? hazards[i] : hazard_of(step, foreach_current_index(cell), input);
		}
	}
	return NULL;
}

bool
plan_can_shrink(const QueryPlan *plan)
{
	return plan_has_step(plan, step_can_shrink) && plan_hazard(plan, step_can_shrink) == NULL;
}

/* The ticks that are taken off a range. At least one stays, even in February. */
static int64
cut_of(Span range, double scale)
{
	int64 ticks = span_estimate(range);
	int64 shortest = ticks - range.months * USECS_PER_DAY * (DAYS_PER_MONTH - SHORTEST_MONTH_DAYS);

	return span_is_zero(range) ? 0 : Min(llround((double) ticks * (1 - scale)), shortest - 1);
}

/* "last" is the last operator of a step that can shrink. */
Operator *
window_operator(const Step *step, Operator *last)
{
	return step->kind == STEP_AGGREGATE ? last->input : last;
}

int64
shrink_window(const Step *step, Operator *op, double scale, int64 instant)
{
	const Window *window = &step->window;
	int64 cut = cut_of(window->lifetime.range, scale);
	int64 rows = scale < 1 ? Max(llround((double) window->rows * scale), 1) : window->rows;

	if (window->rows > 0 && (window->timed || window->partition != NIL || counts_kept_rows(step)))
		partition_window_shrink(op, rows, cut, instant);
	else if (window->rows > 0)
		rows_window_resize(op, rows, instant);
	else
	{
		if (!span_is_zero(window->lifetime.slide.step))
			time_slide_shrink(op->input, cut);
		instant = range_window_shrink(op, cut, instant);
	}
	operator_send(op);
	return instant;
}
