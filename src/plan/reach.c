/* How much of a stream's history a query's result can depend on. */
#include "postgres.h"

#include "plan/plan.h"

static bool
window_reaches_beyond(const Step *step, int64 span, int64 rows)
{
	const Window *window = &step->window;
	const Step *source = step->input;

	while (source->kind == STEP_PROJECT)
		source = source->input;
	if (window->timed && !window->session &&
		span_estimate(window->lifetime.range) + span_estimate(window->lifetime.slide.step) <= span)
		return false;
	return window->rows == 0 || window->partition != NIL || source->kind != STEP_SOURCE ||
		   rows < window->rows + window->row_slide;
}

static bool
passes_rows_on(const Step *step)
{
	return step->kind <= STEP_NET || step->kind == STEP_UNION || step->kind == STEP_ISTREAM;
}

/* Could the result depend on more than the input's last "span" of time, with its "rows" rows? */
bool
plan_reaches_beyond(const QueryPlan *plan, const PlanInput *input, int64 span, int64 rows)
{
	bool *reads_input = palloc0(list_length(plan->steps));
	bool *holds_all = palloc0(list_length(plan->steps)); /* it is an unbounded window's rows */
	ListCell *cell;
	ListCell *below;

	foreach(cell, plan->steps)
	{
		Step *step = lfirst(cell);

		reads_input[step->number] = step == input->source;
		foreach(below, step_inputs(step))
		{
			int number = ((Step *) lfirst(below))->number;
			bool is_stored = step->kind == STEP_JOIN
								 ? step->join.probing_side != foreach_current_index(below)
								 : !passes_rows_on(step);

			if (holds_all[number] && is_stored)
				return true;
			reads_input[step->number] |= reads_input[number];
			holds_all[step->number] |= holds_all[number] && !step->is_stream;
		}
		if (step->kind != STEP_WINDOW || !reads_input[step->number])
			continue;
		holds_all[step->number] = step->removal == REMOVAL_NONE;
		if (window_holds_rows(step) && window_reaches_beyond(step, span, rows))
			return true;
	}
	return false;
}
