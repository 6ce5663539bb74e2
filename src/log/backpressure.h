/* Holds writers back when the log has more than the worker can answer for. */
#ifndef STREAM_BACKPRESSURE_H
#define STREAM_BACKPRESSURE_H

extern void wait_for_log_space(Oid stream);

#endif
