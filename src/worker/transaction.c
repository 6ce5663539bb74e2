#include "postgres.h"

#include "access/xact.h"
#include "catalog/activity.h"
#include "catalog/pg_extension.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "catalog/fault.h"
#include "catalog/internal.h"
#include "engine/spill_file.h"
#include "worker/transaction.h"

/*
 * DROP EXTENSION locks the extension before its tables, so this cannot deadlock with it. It
 * drops the access method too, which is quicker to look for.
 */
static void
lock_extension(void)
{
	static Oid extension;
	static Oid access_method;

	if (!OidIsValid(extension))
	{
		extension = get_extension_oid(EXTENSION_NAME, true);
		access_method = get_am_oid(ACCESS_METHOD_NAME, true);
	}
	LockDatabaseObject(ExtensionRelationId, extension, 0, AccessShareLock);
	if (!is_stream_method(access_method))
		proc_exit(0);
}

void
run_transaction(TransactionBody body, void *arg)
{
	MemoryContext caller = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	lock_extension();
	PushActiveSnapshot(GetTransactionSnapshot());
	spill_begin_work();
	body(arg);
	spill_end_work();
	PopActiveSnapshot();
	CommitTransactionCommand();
	activity_end();
	fault_point(FAULT_WORKER_COMMITTED);
	MemoryContextSwitchTo(caller);
}

ErrorData *
try_transaction(TransactionBody body, void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		run_transaction(body, arg);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		spill_end_work();
		AbortOutOfAnyTransaction();
		activity_end();
		MemoryContextSwitchTo(caller);
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	return error;
}

void
set_for_transaction(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* So that a user's lock holds up one query, which is tried again, and not all of them. */
void
limit_lock_waits(void)
{
	set_for_transaction("lock_timeout", "5ms");
}

bool
error_is_lock_conflict(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}
