/* Quicker ways to the results of some built-in functions, for their common arguments. */
#ifndef STREAM_SHORTCUTS_H
#define STREAM_SHORTCUTS_H

#include "fmgr.h"

/* Points the call at its function's shortcut, if it has one. */
extern void take_shortcut(FmgrInfo *info);

#endif
