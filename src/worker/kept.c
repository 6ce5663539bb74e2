/* Measures what piles up in the log for a query that is halted or cannot deliver. */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "settings.h"
#include "worker/runner.h"
#include "worker/transaction.h"

typedef struct Survey
{
	Kept *kept;
	Oid relation;
	LogKind kind;
	int64 through;
} Survey;

static void
count_entries(void *arg)
{
	Survey *survey = arg;
	Kept *kept = survey->kept;
	Log log = log_open(log_is_unlogged(survey->relation), AccessShareLock, GetActiveSnapshot());
	LogScan scan =
		log_scan(&log, survey->relation, survey->kind, kept->counted_through + 1, survey->through);
	const LogEntry *entry;

	while ((entry = log_next(&scan)) != NULL)
		kept->bytes += entry->byte_count + LOG_ENTRY_BYTES;
	kept->counted_through = survey->through;
	log_scan_end(&scan);
	log_close(&log);
}

void
measure_kept(Runner *runner, const Round *round)
{
	const QueryDefinition *definition = runner->definition;
	const Progress *progress = &runner->progress;
	Survey survey = {&runner->kept, definition->query, LOG_OUTPUT, progress->last_seq};
	int64 from = progress->last_seq;

	if (runner_is_halted(runner))
	{
		survey = (Survey){&runner->kept, definition->input, LOG_COMMIT,
						  Min(round->frontier, runner->last_input)};
		from = progress->position;
	}
	else if (runner->table.retry_at != 0 || runner->channel.retry_at != 0)
		from = runner->table.retry_at != 0 ? progress->table_seq : progress->channel_seq;
	if (from != runner->kept.from)
		runner->kept = (Kept){from, from, 0};
	if (runner->kept.counted_through < survey.through)
		run_transaction(count_entries, &survey);
	runner->overflowing = runner->kept.bytes > KILOBYTES(max_retained_kb);
}
