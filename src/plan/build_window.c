/* Makes a window's operators. */
#include "postgres.h"

#include "plan/plan.h"

/* An unbounded window needs none, and is its input. */
Operator *
build_window(const Window *window, Operator *input)
{
	if (window->session)
		return session_window_create(input, window->partition, window->lifetime);
	if (window->rows > 0 && (window->timed || window->partition != NIL))
		return partition_window_create(input, window->partition, window->rows, window->lifetime);
	if (window->rows > 0)
		return rows_window_create(window->row_slide > 1 ? row_slide_create(input, window->row_slide)
														: input,
								  window->rows);
	if (!window->timed)
		return input;
	if (!span_is_zero(window->lifetime.slide.step))
		input = time_slide_create(input, window->lifetime.slide, window->lifetime.range);
	return range_window_create(input, window->lifetime);
}
