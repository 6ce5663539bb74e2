/* The plan node for TABLESAMPLE stream.window(...). */
#ifndef STREAM_WINDOW_SCAN_H
#define STREAM_WINDOW_SCAN_H

#include "nodes/extensible.h"

/* In its CustomScan, custom_exprs is the window's text and then the row security conditions. */
extern const CustomScanMethods window_scan_methods;

#endif
