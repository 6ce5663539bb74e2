/* The plan node that reads just those retained chunks of a stream that can match. */
#ifndef STREAM_LOOKUP_SCAN_H
#define STREAM_LOOKUP_SCAN_H

#include "access/stratnum.h"
#include "nodes/extensible.h"

/*
 * For each of its custom_exprs, custom_private has one of these, or the B-tree strategy by which
 * that bounds the range column.
 */
typedef enum LookupUse
{
	LOOKUP_KEY = BTMaxStrategyNumber + 1,
	LOOKUP_ANY_KEY
} LookupUse;

extern const CustomScanMethods lookup_scan_methods;

#endif
