/* What a plan shows of stream.approximate(). */
#include "postgres.h"

#include "utils/builtins.h"

#include "explain/approximation.h"
#include "plan/approximable.h"

static const char *
with_note(const char *detail, const char *note)
{
	return detail != NULL ? psprintf("%s, %s", detail, note) : note;
}

const char *
approximated_detail(const QueryPlan *plan, const Step *step, const char *detail,
					Approximation approximation)
{
	double scale = approximation_window_scale(approximation);
	Datum budget = Int64GetDatum(approximation.memory);

	if (approximation.sample < 100 && step_can_be_sampled(step))
		detail = with_note(detail, psprintf("sampled at %g%%", approximation.sample));
	if (scale < 1 && step_can_shrink(step))
		detail = with_note(detail, psprintf("scaled by %g", scale));
	if (approximation.synopsis_halvings > 0 && step_can_be_compressed(step))
		detail =
			with_note(detail, psprintf("compressed to 1/%d", 1 << approximation.synopsis_halvings));
	if (approximation.memory > 0 && step == plan->root)
		detail = with_note(
			detail, psprintf("query's memory budget %s",
							 TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, budget))));
	return detail;
}
