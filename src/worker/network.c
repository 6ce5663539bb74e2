#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/internal.h"
#include "worker/network.h"
#include "worker/transaction.h"

List *runners;

/* Frees the queries' shared memory when the worker exits. */
void
network_release(void)
{
	ListCell *cell;

	foreach(cell, runners)
		runner_destroy(lfirst(cell));
	runners = NIL;
}

static Runner *
runner_in(List *list, Oid query)
{
	ListCell *cell;

	foreach(cell, list)
		if (((Runner *) lfirst(cell))->definition->query == query)
			return lfirst(cell);
	return NULL;
}

/* A replaced query goes on from where its old definition stopped. */
static void
retire_runners(List *definitions)
{
	ListCell *cell;
	ListCell *other;

	foreach(cell, runners)
	{
		Runner *runner = lfirst(cell);
		QueryDefinition *current = NULL;

		foreach(other, definitions)
			if (((QueryDefinition *) lfirst(other))->query == runner->definition->query)
				current = lfirst(other);
		if (current != NULL && current->version == runner->definition->version)
			continue;
		if (current != NULL)
			progress_store(&runner->progress);
		runners = foreach_delete_current(runners, cell);
		runner_destroy(runner);
	}
}

static void
place_after_inputs(Runner *runner, List **ordered)
{
	if (list_member_ptr(*ordered, runner))
		return;
	for (int i = 0; i < list_length(runner->definition->inputs); i++)
	{
		runner->upstreams[i] = runner_in(runners, list_nth_oid(runner->definition->inputs, i));
		if (runner->upstreams[i] != NULL)
			place_after_inputs(runner->upstreams[i], ordered);
	}
	*ordered = lappend(*ordered, runner);
}

static void
reload_body(void *arg)
{
	List *definitions = definition_list();
	List *read = NIL;
	List *ordered = NIL;
	ListCell *cell;
	ListCell *next;

	retire_runners(definitions);
	foreach(cell, definitions)
		read = list_concat_unique_oid(read, ((QueryDefinition *) lfirst(cell))->inputs);
	foreach(cell, definitions)
	{
		QueryDefinition *definition = lfirst(cell);
		Runner *runner = runner_in(runners, definition->query);

		definition->is_read = list_member_oid(read, definition->query);
		if (runner == NULL)
		{
			runner = runner_create(definition);

			MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

			runners = lappend(runners, runner);
			MemoryContextSwitchTo(caller);
		}
		runner_redefine(runner, definition);
	}
	foreach(cell, runners)
		place_after_inputs(lfirst(cell), &ordered);
	forboth(cell, runners, next, ordered)
		lfirst(cell) = lfirst(next);
}

void
network_reload(void)
{
	run_transaction(reload_body, NULL);
}

typedef struct LastCommit
{
	Oid log_id;
	int64 ticket;
} LastCommit;

static int64
last_commit(HTAB *known, Oid log_id)
{
	bool found;
	LastCommit *last = hash_search(known, &log_id, HASH_ENTER, &found);

	if (!found)
	{
		Log log = log_open(is_unlogged(log_id), AccessShareLock, GetActiveSnapshot());
		LogEntry entry;

		log_last(&log, log_id, LOG_COMMIT, &entry);
		log_close(&log);
		last->ticket = entry.key;
	}
	return last->ticket;
}

static void
survey_body(void *arg)
{
	HASHCTL shape = {
		.keysize = sizeof(Oid), .entrysize = sizeof(LastCommit), .hcxt = CurrentMemoryContext};
	HTAB *known = hash_create("stream commits", 16, &shape, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	ListCell *cell;
	ListCell *input;

	foreach(cell, runners)
	{
		Runner *runner = lfirst(cell);

		runner->last_input = 0;
		foreach(input, runner->definition->log_ids)
		{
			int64 ticket = last_commit(known, lfirst_oid(input));

			runner->last_input = Max(runner->last_input, ticket);
		}
	}
}

/* Finds each input's last commit, so that queries over quiet ones cost next to nothing. */
void
network_survey_inputs(void)
{
	run_transaction(survey_body, NULL);
}

/* A query that is about to take another's state as its start needs that to stand still. */
static bool
is_awaited(const Runner *upstream)
{
	ListCell *cell;

	if (!upstream->definition->is_read || upstream->progress.beyond > 0)
		return false;
	foreach(cell, runners)
	{
		Runner *runner = lfirst(cell);

		if (!runner->has_started && !runner_is_halted(runner) && runner->stalled_by == InvalidOid &&
			list_member_oid(runner->definition->inputs, upstream->definition->query))
			return true;
	}
	return false;
}

/* The round as it is for one query, which cannot get ahead of those that it reads. */
Round
network_round_for(Runner *runner, const Round *round)
{
	Round own = *round;

	runner->stalled_by = InvalidOid;
	if (is_awaited(runner))
		own.frontier = Min(own.frontier, runner->progress.position);
	for (int i = 0; i < list_length(runner->definition->inputs); i++)
	{
		const Runner *upstream = runner->upstreams[i];

		if (upstream == NULL)
			continue;
		own.frontier = Min(own.frontier, upstream->progress.position);
		runner->last_input = Max(runner->last_input, upstream->last_output);
		if (runner_is_halted(upstream) || OidIsValid(upstream->stalled_by))
			runner->stalled_by =
				runner_is_halted(upstream) ? upstream->definition->query : upstream->stalled_by;
	}
	runner->frontier = own.frontier;
	return own;
}

/* What held the query back at the start of the round may have moved on since. */
TimestampTz
network_next_work(Runner *runner, const Round *round)
{
	network_round_for(runner, round);
	return runner_next_work(runner);
}
