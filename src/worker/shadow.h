/* One window view on a standby, run as a silent replay of what the primary has done. */
#ifndef STREAM_SHADOW_H
#define STREAM_SHADOW_H

#include "worker/runner.h"

extern void shadow_load(Runner *runner);
extern bool shadow_advance(const Runner *runner);
extern void shadow_forget_failures(Runner *runner);

#endif
