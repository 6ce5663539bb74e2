/*
 * Measures what piles up in the log for a query that is halted or cannot deliver. Past the limit,
 * either its inputs refuse changes or, if its owner has no right to cause that, it loses its claim.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/snapmgr.h"

#include "catalog/change.h"
#include "catalog/internal.h"
#include "settings.h"
#include "worker/checkpoint.h"
#include "worker/runner.h"
#include "worker/transaction.h"

/* Adds the entries above "from" that have not been counted yet. */
static int64
count_entries(Kept *kept, Oid relation, LogKind kind, int64 from)
{
	if (from != kept->from)
		*kept = (Kept){from, from, 0};

	Log log = log_open(is_unlogged(relation), AccessShareLock, GetActiveSnapshot());
	LogScan scan = log_scan(&log, relation, kind, kept->counted_through + 1, PG_INT64_MAX);
	const LogEntry *entry;

	while ((entry = log_next(&scan)) != NULL)
	{
		kept->bytes += entry->byte_count + LOG_ENTRY_BYTES;
		kept->counted_through = entry->key;
	}
	log_scan_end(&scan);
	log_close(&log);
	return kept->bytes;
}

static bool
may_hold_up_writers(const QueryDefinition *definition)
{
	Oid owner = relation_owner(definition->query);
	ListCell *cell;

	foreach(cell, list_concat_copy(definition->streams, definition->inputs))
	{
		bool missing = false;

		if (!is_query(lfirst_oid(cell)) &&
			pg_class_aclcheck_ext(lfirst_oid(cell), owner, ACL_TRIGGER, &missing) != ACLCHECK_OK)
			return false;
	}
	return true;
}

/* If the query is being resumed, replaced or dropped, a later round decides. */
static void
forfeit(const QueryDefinition *known)
{
	QueryDefinition *definition = ConditionalLockRelationOid(known->query, ShareUpdateExclusiveLock)
									  ? definition_find(known->query)
									  : NULL;

	if (definition == NULL || definition->forfeited || definition->attempt != known->attempt)
		return;
	definition->paused = definition->forfeited = true;
	definition_update(definition);
	catalog_change_note(InvalidOid);
	ereport(LOG, (errmsg("continuous query %s has failed: " FORFEITED_MESSAGE,
						 qualified_name(definition->query))));
}

static bool
takes_no_input(const Runner *runner)
{
	return runner_is_halted(runner) || runner_is_stalled(runner);
}

static void
count_kept(void *arg)
{
	Runner *runner = arg;
	const QueryDefinition *definition = runner->definition;
	const Progress *progress = &runner->progress;
	int ninputs = list_length(definition->log_ids);
	int64 bytes = 0;

	if (runner->table.retry_at != 0 || runner->channel.retry_at != 0)
		bytes = count_entries(&runner->kept[ninputs], definition->query, LOG_OUTPUT,
							  runner->table.retry_at != 0 ? progress->table_seq
														  : progress->channel_seq);
	for (int i = 0; i < ninputs && takes_no_input(runner); i++)
	{
		Oid log_id = list_nth_oid(definition->log_ids, i);

		bytes += runner->upstreams[i] != NULL
					 ? count_entries(&runner->kept[i], log_id, LOG_OUTPUT,
									 checkpoint_read_start(definition, i, NULL).seq)
					 : count_entries(&runner->kept[i], log_id, LOG_COMMIT, progress->position);
	}
	if (bytes <= KILOBYTES(max_retained_kb))
		return;
	runner->overflowing = may_hold_up_writers(definition);
	if (!runner->overflowing)
		forfeit(definition);
}

void
measure_kept(Runner *runner)
{
	runner->overflowing = false;
	if (takes_no_input(runner) || runner->table.retry_at != 0 || runner->channel.retry_at != 0)
		run_transaction(count_kept, runner);
}
