/* How a window function is computed, and which rows of the partition its value depends on. */
#ifndef STREAM_WINDOW_CALL_H
#define STREAM_WINDOW_CALL_H

#include "nodes/parsenodes.h"

#include "engine/cumulation.h"
#include "engine/peer_reach.h"

/* More rows than any partition has, yet safe to add to a position. */
#define REACH_ALL (PG_INT64_MAX / 4)

typedef enum WindowCallKind
{
	CALL_ROW_NUMBER,
	CALL_RANK,
	CALL_DENSE_RANK,
	CALL_NEIGHBOUR, /* lag or lead of a column, with a constant offset and default */
	CALL_CUMULATIVE,
	CALL_BY_EXECUTOR
} WindowCallKind;

/* How many rows before and after its own a value is computed from. */
typedef struct Reach
{
	int64 before;
	int64 after;
} Reach;

typedef struct WindowCall
{
	WindowCallKind kind;
	Reach reach;
	PeerReach *peer_reach; /* further to that; or NULL */
	Cumulation *cumulation;
	int column;	  /* where a neighbour's value, the executor's result or a partial is */
	int64 offset; /* of the neighbour's position */
	NullableDatum fallback;
} WindowCall;

extern WindowCall window_call_describe(const WindowFunc *function, const WindowClause *frame,
									   TupleDesc input);

#endif
