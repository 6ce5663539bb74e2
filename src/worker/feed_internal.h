/* What the files of the feed share. */
#ifndef STREAM_FEED_INTERNAL_H
#define STREAM_FEED_INTERNAL_H

#include "worker/feed.h"

// NOLINTBEGIN(bugprone-macro-parentheses): "input" is a name to declare
#define foreach_input(input, feed)                                                                 \
	for (Input *input = (feed)->inputs; input < (feed)->inputs + (feed)->ninputs; input++)
// NOLINTEND(bugprone-macro-parentheses)

/* In feed_push.c */
extern void feed_open_instant(Feed *feed, int64 time);
extern void feed_send_batch(Feed *feed, Input *input);
extern void feed_settle(Feed *feed);
extern void feed_clear(Feed *feed);

/* In feed_clock.c */
extern bool feed_follows_arrival(const Feed *feed);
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
