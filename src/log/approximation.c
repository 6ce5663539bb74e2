/*
 * A user's change waits in the log under no ticket, so that a savepoint can undo it, and gets one
 * as its transaction commits. The worker records its own for the tick after its position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/internal.h"
#include "log/approximation.h"
#include "log/prepared.h"
#include "log/sequencer.h"

#define NO_TICKET 0

/* At one ticket, the later of these counts. */
typedef enum Author
{
	BY_WORKER,
	BY_USER
} Author;

typedef union Number
{
	double value;
	int64 bits;
} Number;

static List *requested; /* queries */

static LogEntry
to_entry(const QueryDefinition *definition, Approximation approximation, Author author)
{
	return (LogEntry){definition->query,
					  LOG_APPROXIMATION,
					  .key = approximation.ticket,
					  .part = author,
					  .written_at = approximation.ticket,
					  .spill = definition->version,
					  .clock = (Number){approximation.window_scale}.bits,
					  .idle = (Number){approximation.sample}.bits,
					  .lead = approximation.memory,
					  .max_delay = approximation.window_halvings,
					  .flags = (int16) approximation.synopsis_halvings};
}

static Approximation
from_entry(const LogEntry *entry)
{
	return (Approximation){entry->key,
						   (Number){.bits = entry->clock}.value,
						   (Number){.bits = entry->idle}.value,
						   entry->lead,
						   (int32) entry->max_delay,
						   entry->flags};
}

/* The first or last with a ticket in the range. Those from before a replacement do not count. */
static bool
find(const QueryDefinition *definition, int64 first, int64 last, const LogEntry *(*step)(LogScan *),
	 Approximation *found)
{
	Log log = log_open(false, AccessShareLock, SnapshotSelf);
	LogScan scan = log_scan(&log, definition->query, LOG_APPROXIMATION, first, last);
	const LogEntry *entry;

	while ((entry = step(&scan)) != NULL && entry->spill != definition->version)
		continue;
	*found = entry != NULL ? from_entry(entry) : NO_APPROXIMATION;
	log_scan_end(&scan);
	log_close(&log);
	return entry != NULL;
}

/* Or PG_INT64_MAX. */
int64
approximation_next_ticket(const QueryDefinition *definition, int64 after)
{
	Approximation next;

	return find(definition, after + 1, PG_INT64_MAX, log_next, &next) ? next.ticket : PG_INT64_MAX;
}

Approximation
approximation_as_of(const QueryDefinition *definition, int64 ticket)
{
	Approximation found;

	find(definition, NO_TICKET, ticket, log_previous, &found);
	return found;
}

/* With this transaction's own request. */
Approximation
approximation_latest(const QueryDefinition *definition)
{
	Approximation own;

	return find(definition, NO_TICKET, NO_TICKET, log_next, &own)
			   ? own
			   : approximation_as_of(definition, PG_INT64_MAX);
}

void
approximation_forget_before(const QueryDefinition *definition, int64 ticket)
{
	Log log = log_open(false, RowExclusiveLock, SnapshotSelf);

	log_delete(&log, definition->query, LOG_APPROXIMATION, NO_TICKET + 1, ticket - 1, PG_INT64_MAX);
	log_close(&log);
}

void
approximation_record(const QueryDefinition *definition, Approximation approximation)
{
	Log log = log_open(false, RowExclusiveLock, NULL);
	LogEntry entry = to_entry(definition, approximation, BY_WORKER);

	log_append(&log, &entry, NULL);
	log_close(&log);
	sequencer_pass(approximation.ticket);
}

/* Takes the query's request out of the log. Returns whether there was one. */
static bool
withdraw(Log *log, Oid query, LogEntry *request)
{
	CommandCounterIncrement();

	LogScan scan = log_scan(log, query, LOG_APPROXIMATION, NO_TICKET, NO_TICKET);
	const LogEntry *entry = log_next(&scan);

	if (entry != NULL)
	{
		*request = *entry;
		log_delete_current(&scan);
	}
	log_scan_end(&scan);
	return entry != NULL;
}

static void
give_tickets(void)
{
	Log log = log_open(false, RowExclusiveLock, SnapshotSelf);
	LogEntry entry;
	ListCell *cell;

	if (prepared_may_exist())
		prepared_sequence();

	int64 ticket = sequencer_take_ticket();

	foreach(cell, requested)
		if (withdraw(&log, lfirst_oid(cell), &entry))
		{
			entry.key = entry.written_at = ticket;
			log_append(&log, &entry, NULL);
		}
	log_close(&log);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (requested != NIL && event == XACT_EVENT_PRE_PREPARE)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has called stream.approximate()"),
						errhint("Call it in a transaction of its own.")));
	if (requested != NIL && event == XACT_EVENT_PRE_COMMIT && is_installed())
		give_tickets();
	requested = NIL;
}

/* The caller has locked the query against others doing so. */
void
approximation_request(const QueryDefinition *definition, Approximation approximation)
{
	static bool is_registered;
	Log log = log_open(false, RowExclusiveLock, SnapshotSelf);
	LogEntry entry;

	if (!is_registered)
		RegisterXactCallback(on_transaction_event, NULL);
	is_registered = true;
	sequencer_prepare();
	withdraw(&log, definition->query, &entry);
	approximation.ticket = NO_TICKET;
	entry = to_entry(definition, approximation, BY_USER);
	log_append(&log, &entry, NULL);
	log_close(&log);

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	requested = list_append_unique_oid(requested, definition->query);
	MemoryContextSwitchTo(caller);
}
