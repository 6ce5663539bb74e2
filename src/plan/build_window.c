/* Makes a window's operators. */
#include "postgres.h"

#include "plan/plan.h"

/* An unbounded window needs none, and is its input. */
Operator *
build_window(const Window *window, Operator *input)
{
	if (window->until)
		return until_window_create(input, linitial_int(window->partition),
								   lsecond_int(window->partition));
	if (window->max_gap > 0)
		return resample_create(
			input, window->partition,
			(Resampling){window->lifetime.slide, window->linear, window->max_gap});
	if (window->session)
		return session_window_create(input, window->partition, window->lifetime);
	if (window->rows > 0 && (window->timed || window->partition != NIL))
		return partition_window_create(input, window->partition, window->rows, window->lifetime);
	if (window->row_slide > 1)
		input = row_slide_create(input, window->row_slide);
	if (window->rows > 0)
		return rows_window_create(input, window->rows);
	if (!span_is_zero(window->lifetime.slide.step))
		input = time_slide_create(input, window->lifetime.slide, window->lifetime.range);
	return window->timed ? range_window_create(input, window->lifetime) : input;
}

/* Under stream.each(), only windows that overlap or leave gaps need their rows kept. */
Operator *
build_aggregate(const Step *step, Operator *input)
{
	const Window *window = &step->window;
	Cadence cadence = {window->row_slide, window->rows > 0 && window->rows == window->row_slide};
	Removal removal = step->input->removal;

	if (window->rows > 0 && !cadence.restarts)
	{
		/* It retracts a row just before the one that takes its place. */
		input = partition_window_create(input, step->key, window->rows, (Lifetime){0});
		removal = REMOVAL_ANY;
	}
	return aggregate_create(input, list_length(step->key), step->expressions, step->desc, removal,
							cadence);
}
