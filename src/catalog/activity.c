#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "storage/spin.h"

#include "catalog/activity.h"
#include "catalog/internal.h"
#include "catalog/shared.h"

const char *
task_name(Task task)
{
	static const char *const names[] = {"idle",		  "loading",  "processing", "checkpointing",
										"delivering", "trimming", "indexing"};

	return names[task];
}

static void
set_activity(Activity activity)
{
	Database *database = my_database();

	SpinLockAcquire(&database->mutex);
	database->activity = activity;
	SpinLockRelease(&database->mutex);
}

void
activity_begin(Task task, Oid query)
{
	set_activity((Activity){task, query, GetCurrentStatementStartTimestamp()});
	pgstat_report_activity(
		STATE_RUNNING, is_query(query) ? psprintf("%s %s", task_name(task), qualified_name(query))
									   : task_name(task));
}

/* Only the worker writes it, and a 64-bit store cannot be torn. */
void
activity_advance(int64 amount)
{
	my_database()->activity.done += amount;
}

void
activity_end(void)
{
	if (my_database()->activity.task == TASK_NONE)
		return;
	set_activity((Activity){TASK_NONE});
	pgstat_report_activity(STATE_IDLE, NULL);
}

Activity
activity_read(void)
{
	Database *database = my_database();

	SpinLockAcquire(&database->mutex);

	Activity activity = database->activity;

	SpinLockRelease(&database->mutex);
	return activity;
}
