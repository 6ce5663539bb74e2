/* Makes a plan's operators. */
#include "postgres.h"

#include "miscadmin.h"

#include "plan/plan.h"

typedef struct Builder
{
	Graph *graph;
	Oid time_type;
	uint64 seed;
	Operator *pulse; /* the last one made */
} Builder;

/* What the steps above ask of a step. */
typedef struct Demand
{
	bool every_instant;
	bool pulse;
} Demand;

static Operator *
build_window(const Window *window, Operator *input)
{
	if (window->rows > 0 && (window->timed || window->partition != NIL))
		return partition_window_create(input, window->partition, window->rows, window->lifetime);
	if (window->rows > 0)
		return rows_window_create(window->row_slide > 1 ? row_slide_create(input, window->row_slide)
														: input,
								  window->rows);
	if (!window->timed)
		return input;
	if (!span_is_zero(window->lifetime.slide.step))
		input = time_slide_create(input, window->lifetime.slide);
	return range_window_create(input, window->lifetime);
}

static Operator *
build_operator(Builder *builder, const Step *step, Operator *input)
{
	switch (step->kind)
	{
		case STEP_SOURCE:
			return source_create(builder->graph, step->desc);
		case STEP_SAMPLE:
			return sample_create(input, step->percent, builder->seed++);
		case STEP_WINDOW:
			return build_window(&step->window, input);
		case STEP_FILTER:
			return filter_create(input, linitial(step->expressions), builder->time_type);
		case STEP_PROJECT:
			return project_create(input, step->expressions, step->desc, builder->time_type);
		case STEP_AGGREGATE:
			return aggregate_create(input, list_length(step->key), step->expressions, step->desc,
									step->input->removal);
		case STEP_TOP:
			return top_create(input, step->ordering, step->limit, step->input->removal);
		case STEP_WINDOW_FUNCTIONS:
			return window_functions_create(input, step->ordering, step->expressions, step->frames,
										   step->desc, step->input->removal);
		case STEP_ISTREAM:
			return step->input->removal == REMOVAL_NONE
					   ? restamp_create(input)
					   : difference_create(input, DIFFERENCE_INSERTED);
		case STEP_DSTREAM:
			return difference_create(input, DIFFERENCE_DELETED);
		case STEP_RSTREAM:
			return rstream_create(input, builder->pulse, step->input->removal);
	}
	pg_unreachable();
}

static Operator *
build_step(Builder *builder, const Step *step, Demand demand)
{
	Demand below = demand;

	check_stack_depth();
	if (step->kind >= STEP_ISTREAM)
		below = (Demand){.every_instant = true, .pulse = step->kind == STEP_RSTREAM};
	else if (step->kind == STEP_WINDOW)
		below.pulse = false;

	Operator *input = step->input ? build_step(builder, step->input, below) : NULL;
	Operator *op = build_operator(builder, step, input);

	op->every_instant |= demand.every_instant;
	if (step->kind == STEP_WINDOW && demand.pulse)
		op = builder->pulse = pulse_create(op, step->window.lifetime.slide);
	return op;
}

Operator *
plan_build(const QueryPlan *plan, Graph *graph, bool every_instant, uint64 seed)
{
	Builder builder = {graph, plan->options.time_type, seed};

	return build_step(&builder, plan->root, (Demand){every_instant});
}
