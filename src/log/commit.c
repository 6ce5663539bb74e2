#include "postgres.h"

#include "access/xact.h"
#include "replication/logicalworker.h"

#include "catalog/change.h"
#include "catalog/internal.h"
#include "log/commit.h"
#include "log/event_time.h"
#include "log/prepared.h"
#include "log/sequencer.h"
#include "log/writer.h"

static void
check_truncations(List *commits)
{
	List *truncated = NIL;
	ListCell *cell;

	foreach(cell, commits)
		if (((PendingCommit *) lfirst(cell))->entry.flags & LOG_TRUNCATES)
			truncated = lappend_oid(truncated, ((PendingCommit *) lfirst(cell))->entry.relation);
	if (truncated != NIL)
		refuse_partial_truncation(truncated);
}

/* Locks are taken before the ticket, as waiting with a ticket would hold up the worker. */
static void
write_commits(List *commits)
{
	Log logs[2] = {0}; /* logged and unlogged */
	ListCell *cell;

	if (commits == NIL)
		return;
	check_truncations(commits);
	foreach(cell, commits)
	{
		bool unlogged = ((PendingCommit *) lfirst(cell))->unlogged;

		if (logs[unlogged].table == NULL)
			logs[unlogged] = log_open(unlogged, RowExclusiveLock, NULL);
	}
	/* Without an ID, this would pass for a transaction that has nothing of its own to flush. */
	GetTopTransactionId();
	if (prepared_may_exist())
		prepared_sequence();

	int64 ticket = sequencer_take_ticket();

	foreach(cell, commits)
	{
		const PendingCommit *commit = lfirst(cell);

		sequencer_append_commit(&logs[commit->unlogged], commit->entry, commit->chunk, ticket);
	}
	for (int i = 0; i < lengthof(logs); i++)
		if (logs[i].table != NULL)
			log_close(&logs[i]);
}

static void
prepare_commits(List *commits)
{
	ListCell *cell;

	check_truncations(commits);
	foreach(cell, commits)
	{
		const PendingCommit *commit = lfirst(cell);

		prepared_hold_commit(commit->entry, commit->unlogged);
	}
	prepared_hold_catalog_change();
}

/* The worker must know of a new query before it can take the rows committed with that. */
static void
finish(bool committed)
{
	catalog_change_finish(committed);
	sequencer_return_ticket(committed);
	writer_end_transaction();
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	/* A subscription's worker commits prepared transactions without a statement. */
	if (event == XACT_EVENT_PRE_COMMIT && !writer_is_in_use() && IsLogicalWorker())
		prepared_after_commit();
	else if (event == XACT_EVENT_PRE_COMMIT && writer_is_in_use() && is_installed())
		write_commits(writer_pending_commits(false));
	else if (event == XACT_EVENT_PRE_PREPARE && is_installed())
		prepare_commits(writer_pending_commits(true));
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		finish(event == XACT_EVENT_COMMIT);
}

void
commit_install(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
}
