/* The plan node that reads a window view from shared memory. */
#ifndef STREAM_VIEW_SCAN_H
#define STREAM_VIEW_SCAN_H

#include "nodes/extensible.h"

/* In its CustomScan, custom_private lists the key's columns and custom_exprs their values. */
extern const CustomScanMethods view_scan_methods;

extern void planner_hooks_install(void);

#endif
