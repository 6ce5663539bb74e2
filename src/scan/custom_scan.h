/* What our plan nodes have in common. */
#ifndef STREAM_CUSTOM_SCAN_H
#define STREAM_CUSTOM_SCAN_H

#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "optimizer/restrictinfo.h"

/* It applies all of the clauses itself. */
static inline CustomScan *
custom_scan_create(const CustomScanMethods *methods, RelOptInfo *rel, CustomPath *path,
				   List *targets, List *clauses)
{
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.plan.targetlist = targets;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);
	scan->scan.scanrelid = rel->relid;
	scan->flags = path->flags;
	scan->methods = methods;
	return scan;
}

/* Nothing about a row needs a second look. */
static inline bool
recheck_nothing(ScanState *node, TupleTableSlot *slot)
{
	return true;
}

#endif
