#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/spin.h"

#include "catalog/fault.h"

const FaultSite fault_sites[FAULT_POINT_COUNT] = {
	[FAULT_LOG_SPILLED] = {"log_spilled", FAULT_ERROR, "a writer has logged a full chunk"},
	[FAULT_LOG_TICKETED] = {"log_ticketed", FAULT_ERROR, "a writer has taken its ticket"},
	[FAULT_LOG_WRITTEN] = {"log_written", FAULT_ERROR, "a writer has logged a commit entry"},
	[FAULT_LOG_COMMITTED] = {"log_committed", FAULT_CRASH,
							 "a writer has committed, and still has its ticket"},
	[FAULT_OUTPUT_WRITTEN] = {"output_written", FAULT_ERROR, "a query has logged some output"},
	[FAULT_OUTPUT_RECORDED] = {"output_recorded", FAULT_ERROR,
							   "a query's progress has been stored, but not committed"},
	[FAULT_CHECKPOINT_DELETED] = {"checkpoint_deleted", FAULT_ERROR,
								  "the previous checkpoint has been deleted"},
	[FAULT_CHECKPOINT_WRITTEN] = {"checkpoint_written", FAULT_ERROR,
								  "a block of a checkpoint has been logged"},
	[FAULT_CHECKPOINT_READ] = {"checkpoint_read", FAULT_ERROR,
							   "recovery has read a block of a checkpoint"},
	[FAULT_TRIM_DELETED] = {"trim_deleted", FAULT_ERROR,
							"commits have been deleted, and the new start not yet logged"},
	[FAULT_TRIM_FINISHED] = {"trim_finished", FAULT_ERROR, "the trimmer is about to commit"},
	[FAULT_MIRROR_EMPTIED] = {"mirror_emptied", FAULT_ERROR, "a mirror is about to be refilled"},
	[FAULT_MIRROR_HALF_UPDATED] = {"mirror_half_updated", FAULT_ERROR,
								   "a mirror has had its deletes, but not its inserts"},
	[FAULT_CHANNEL_NOTIFIED] = {"channel_notified", FAULT_ERROR,
								"notifications are waiting for the commit"},
	[FAULT_DELIVERY_RECORDED] = {"delivery_recorded", FAULT_ERROR,
								 "a delivery's cursor has been stored, but not committed"},
	[FAULT_DELIVERY_COMMITTED] = {"delivery_committed", FAULT_EXIT, "a delivery has committed"},
	[FAULT_WORKER_COMMITTED] = {"worker_committed", FAULT_EXIT,
								"any transaction of the worker has committed"}};

void
fault_arm(FaultPoint point, FaultAction action, int passes, int times)
{
	Database *database = my_database();

	SpinLockAcquire(&database->mutex);
	database->fault_point = point;
	database->fault_action = action;
	database->fault_passes = passes;
	database->fault_times = times;
	SpinLockRelease(&database->mutex);
}

void
fault_reach_armed(FaultPoint point)
{
	Database *database = my_database();

	SpinLockAcquire(&database->mutex);

	FaultAction action = database->fault_action;
	bool armed = database->fault_point == (int) point;
	bool fires = armed && database->fault_passes == 0;

	if (armed && !fires)
		database->fault_passes--;
	if (fires && --database->fault_times == 0)
		database->fault_point = FAULT_NONE;
	SpinLockRelease(&database->mutex);
	if (!fires)
		return;

	int levels[] = {[FAULT_ERROR] = ERROR, [FAULT_EXIT] = FATAL, [FAULT_CRASH] = LOG};

	ereport(levels[action], (errcode(ERRCODE_SYSTEM_ERROR),
							 errmsg("injected fault at %s", fault_sites[point].name)));
	/* Unlike a PANIC, this leaves no core file. */
	kill(MyProcPid, SIGKILL);
}
