/* The worker's main loop. */
#ifndef STREAM_SCHEDULER_H
#define STREAM_SCHEDULER_H

extern _Noreturn void scheduler_run(void);

#endif
