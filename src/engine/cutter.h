/*
 * Chooses where a sequence of rows is cut into chunks. It goes by the rows' instants, so queries
 * soon cut alike wherever they started, whichever columns they keep and however they were batched.
 */
#ifndef STREAM_CUTTER_H
#define STREAM_CUTTER_H

#include "engine/batch.h"

/* Zeroes are a valid start. It holds no pointers, so it can be stored as it stands. */
typedef struct Cutter
{
	int64 instant;	/* of the last row */
	int64 run_rows; /* how many have had that instant */
	int64 rows;		/* since the last cut, not counting cuts for size in bytes */
	int64 bytes;	/* of by-reference values, since the last cut */
} Cutter;

/* Takes up to "*count" rows and sets it to how many. Returns whether a cut follows them. */
extern bool cutter_take(Cutter *cutter, const Batch *batch, int from, int *count);

#endif
