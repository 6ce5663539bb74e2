/* The plan node for TABLESAMPLE stream.window(...). */
#ifndef STREAM_WINDOW_SCAN_H
#define STREAM_WINDOW_SCAN_H

#include "nodes/extensible.h"

/* In its CustomScan, custom_exprs is the window's text and then the row security conditions. */
/*
 * custom_exprs has the window's text, any value that the statement wants of the storage key, and
 * the row security. With such a value, custom_private has whether it is an array.
 */
extern const CustomScanMethods window_scan_methods;

#endif
