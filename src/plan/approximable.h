/* What stream.approximate() can do to a plan. */
#ifndef STREAM_APPROXIMABLE_H
#define STREAM_APPROXIMABLE_H

#include "plan/plan.h"

extern bool step_can_shrink(const Step *step);
extern bool step_can_be_sampled(const Step *step);
extern bool step_can_be_compressed(const Step *step);
extern bool plan_has_step(const QueryPlan *plan, bool (*test)(const Step *step));

/* Where such a step stands in the plan so that giving it fewer rows would add some; or NULL. */
extern const char *plan_hazard(const QueryPlan *plan, bool (*test)(const Step *step));

extern bool plan_can_shrink(const QueryPlan *plan);

extern Operator *window_operator(const Step *step, Operator *last);

/* Returns the instant by which the rows that it no longer holds have left. */
extern int64 shrink_window(const Step *step, Operator *op, double scale, int64 instant);

#endif
