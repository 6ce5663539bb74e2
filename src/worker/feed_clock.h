/* A query's clock, as it follows from those of its inputs. For the feed's own use. */
#ifndef STREAM_FEED_CLOCK_H
#define STREAM_FEED_CLOCK_H

#include "worker/feed.h"

// NOLINTBEGIN(bugprone-macro-parentheses): "input" is a name to declare
#define foreach_input(input, feed)                                                                 \
	for (Input *input = (feed)->inputs; input < (feed)->inputs + (feed)->ninputs; input++)
// NOLINTEND(bugprone-macro-parentheses)

extern Clock feed_clock(const Feed *feed);
extern int64 feed_next_timed_event(const Feed *feed);

/* Has an input a max_delay? */
static inline bool
feed_follows_server(const Feed *feed)
{
	foreach_input(input, feed)
		if (input->state.clock.max_delay != 0)
			return true;
	return false;
}

#endif
