/* SELECT on a stream or a derived stream: its retained rows, oldest commit first. */
#ifndef STREAM_STREAM_SCAN_H
#define STREAM_STREAM_SCAN_H

#include "access/skey.h"
#include "access/tableam.h"

#include "engine/view_store.h"
#include "log/lookup.h"

/* Set by scan/view_access.c, which knows how to wait for a view. */
extern ViewReader *(*window_view_opener)(Relation view);

extern TableScanDesc stream_scan_begin(Relation relation, Snapshot snapshot, int nkeys,
									   ScanKey keys, ParallelTableScanDesc parallel, uint32 flags);
extern void stream_scan_restart(TableScanDesc base, ScanKey keys, bool set_params, bool allow_strat,
								bool allow_sync, bool allow_pagemode);

/* Before the first row, or after a restart. It may still give rows that do not match. */
extern void stream_scan_narrow(TableScanDesc base, const IndexShape *shape, Criteria criteria);
extern int64 stream_scan_chunks_read(TableScanDesc base);
extern bool stream_scan_next(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot);
extern void stream_scan_end(TableScanDesc base);

#endif
