/* Places at which a test can make the server fail. A database has at most one armed. */
#ifndef STREAM_FAULT_H
#define STREAM_FAULT_H

#include "catalog/shared.h"

/* fault.c says where each one is. */
typedef enum FaultPoint
{
	FAULT_NONE,
	FAULT_LOG_SPILLED,
	FAULT_LOG_TICKETED,
	FAULT_LOG_WRITTEN,
	FAULT_LOG_COMMITTED,
	FAULT_OUTPUT_WRITTEN,
	FAULT_OUTPUT_RECORDED,
	FAULT_CHECKPOINT_DELETED,
	FAULT_CHECKPOINT_WRITTEN,
	FAULT_CHECKPOINT_READ,
	FAULT_TRIM_DELETED,
	FAULT_TRIM_FINISHED,
	FAULT_MIRROR_EMPTIED,
	FAULT_MIRROR_HALF_UPDATED,
	FAULT_CHANNEL_NOTIFIED,
	FAULT_DELIVERY_RECORDED,
	FAULT_DELIVERY_COMMITTED,
	FAULT_WORKER_COMMITTED,
	FAULT_POINT_COUNT
} FaultPoint;

/* From the mildest to the worst. */
typedef enum FaultAction
{
	FAULT_ERROR,
	FAULT_EXIT,
	FAULT_CRASH,
	FAULT_ACTION_COUNT
} FaultAction;

typedef struct FaultSite
{
	const char *name;
	FaultAction mildest; /* that could really happen there */
	const char *place;
} FaultSite;

extern const FaultSite fault_sites[FAULT_POINT_COUNT];

extern void fault_arm(FaultPoint point, FaultAction action, int passes, int times);
extern void fault_reach_armed(FaultPoint point);

static inline void
fault_point(FaultPoint point)
{
	if (unlikely(my_database()->fault_point == (int) point))
		fault_reach_armed(point);
}

#endif
