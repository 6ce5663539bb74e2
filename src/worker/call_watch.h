/* Cancels a delivery whose triggers, or other functions of users, would hold up the worker. */
#ifndef STREAM_CALL_WATCH_H
#define STREAM_CALL_WATCH_H

typedef enum Overrun
{
	OVERRUN_NONE,
	OVERRUN_ONE_CALL,
	OVERRUN_ALL_CALLS
} Overrun;

typedef struct CallTimes
{
	Overrun overrun;
	int total_ms;
} CallTimes;

#define CALL_WATCH_TICK_MS 100

extern void call_watch_install(void);
extern void call_watch_begin(int one_call_ms, int all_calls_ms);
extern CallTimes call_watch_end(void);

#endif
