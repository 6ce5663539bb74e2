/* The worker's main loop. */
#ifndef STREAM_SCHEDULER_H
#define STREAM_SCHEDULER_H

extern void scheduler_run(void) pg_attribute_noreturn();

#endif
