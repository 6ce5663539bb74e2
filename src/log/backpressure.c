#include "postgres.h"

#include "miscadmin.h"
#include "storage/spin.h"

#include "catalog/definition.h"
#include "catalog/internal.h"
#include "catalog/shared.h"
#include "catalog/status.h"
#include "log/backpressure.h"
#include "settings.h"

static void
refuse_if_overflowing(Oid stream)
{
	ListCell *cell;

	foreach(cell, status_list())
	{
		QueryStatus *status = lfirst(cell);
		QueryDefinition *definition = status->overflowing ? definition_find(status->query) : NULL;

		if (definition != NULL && (list_member_oid(definition->streams, stream) ||
								   list_member_oid(definition->log_ids, stream)))
			ereport(ERROR,
					(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					 errmsg("the rows kept for continuous query %s have passed stream.max_retained",
							qualified_name(status->query)),
					 errdetail("Its inputs take no more changes while it %s.",
							   status->halted || OidIsValid(status->stalled_by)
								   ? "is stopped"
								   : "cannot deliver its output"),
					 errhint("Resume or drop the query, or raise stream.max_retained.")));
	}
}

static bool
is_backlogged(Database *database)
{
	SpinLockAcquire(&database->mutex);

	int64 backlog = database_pressing_backlog(database);

	SpinLockRelease(&database->mutex);
	return backlog > KILOBYTES(max_backlog_kb);
}

/* The worker itself writes when a trigger on an output table does, and must not wait. */
void
wait_for_log_space(Oid stream)
{
	Database *database = my_database();

	if (database->overflowing_queries > 0)
		refuse_if_overflowing(stream);
	if (database->worker_pid == MyProcPid || !is_backlogged(database))
		return;
	database_wake_worker(database);
	while (is_backlogged(database))
		database_wait(database, -1, "StreamBacklog");
	ConditionVariableCancelSleep();
}
