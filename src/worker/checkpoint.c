#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "catalog/activity.h"
#include "catalog/fault.h"
#include "catalog/query_settings.h"
#include "engine/format.h"
#include "worker/checkpoint.h"

#define CHECKPOINT_VERSION 1

typedef struct Saver
{
	Log log;
	LogEntry block;
	int64 bytes;
} Saver;

typedef struct Loader
{
	LogScan blocks;
	Graph *graph;
} Loader;

void
checkpoint_write_start(const QueryDefinition *definition, int input, InputState start)
{
	Log log = log_open(definition->unlogged, RowExclusiveLock, NULL);

	log_append(&log,
			   &(LogEntry){definition->query, LOG_START, .key = definition->version, .part = input,
						   .written_at = start.position, .spill = start.seq},
			   NULL);
	log_close(&log);
}

/* If there is none, the query needs all of the input. */
InputState
checkpoint_read_start(const QueryDefinition *definition, int input, bool *found)
{
	Log log = log_open(definition->unlogged, AccessShareLock, SnapshotSelf);
	LogScan scan =
		log_scan(&log, definition->query, LOG_START, definition->version, definition->version);
	InputState start = {.clock = STREAM_CLOCK_BEGINNING};
	const LogEntry *entry;

	while ((entry = log_next(&scan)) != NULL && entry->part != input)
		continue;
	if (entry != NULL)
	{
		start.position = entry->written_at;
		start.seq = entry->spill;
	}
	if (found != NULL)
		*found = entry != NULL;
	log_scan_end(&scan);
	log_close(&log);
	return start;
}

/* Or -1 if there is none. */
int64
checkpoint_position(const QueryDefinition *definition, Snapshot snapshot)
{
	Log log = log_open(definition->unlogged, AccessShareLock, snapshot);
	LogScan scan =
		log_scan(&log, definition->query, LOG_CHECKPOINT, definition->version, definition->version);
	const LogEntry *block = log_next(&scan);
	int64 position = block != NULL ? block->written_at : -1;

	log_scan_end(&scan);
	log_close(&log);
	return position;
}

bool
checkpoint_exists(const QueryDefinition *definition)
{
	return checkpoint_position(definition, SnapshotSelf) >= 0;
}

static void
persist(Feed *feed, List *meters, bool loading, ArchiveTransfer transfer, void *arg)
{
	Archive archive;

	archive_open(&archive, loading, transfer, arg);
	archive_field(&archive, feed->state);
	for (int i = 0; i < feed->ninputs; i++)
		input_persist(&feed->inputs[i], &archive);
	shedder_persist(feed->shedder, &archive);
	steps_persist(meters, &archive);
	archive_close(&archive);
}

static void
save_block(StringInfo block, void *arg)
{
	Saver *saver = arg;
	text *data = cstring_to_text_with_len(block->data, block->len);

	saver->block.byte_count = block->len;
	log_append(&saver->log, &saver->block, data);
	fault_point(FAULT_CHECKPOINT_WRITTEN);
	saver->block.part++;
	saver->bytes += block->len;
	pfree(data);
}

/* Replaces the previous one, and returns its size. The graph must have been flushed. */
int64
checkpoint_write(const QueryDefinition *definition, Feed *feed, List *meters)
{
	int64 position = feed->state.position;

	CommandCounterIncrement();

	Saver saver = {log_open(definition->unlogged, RowExclusiveLock, SnapshotSelf),
				   {definition->query, LOG_CHECKPOINT, .key = definition->version,
					.written_at = position, .clock = CHECKPOINT_VERSION}};

	log_delete(&saver.log, definition->query, LOG_CHECKPOINT, 0, definition->version, PG_INT64_MAX);
	log_delete(&saver.log, definition->query, LOG_START, 0, definition->version, PG_INT64_MAX);
	if (feed->shedder != NULL)
		shedder_prune(feed->shedder, position);
	if (feed->approximated != NULL)
		approximation_forget_before(definition, feed->state.approximation.ticket);
	fault_point(FAULT_CHECKPOINT_DELETED);
	for (int i = 0; i < feed->ninputs; i++)
	{
		InputState start = feed->inputs[i].state;

		start.position = Max(start.position, position);
		checkpoint_write_start(definition, i, start);
	}

	/* Saving an aggregate's state calls its functions. */
	Caller caller = become_query_owner(definition);

	persist(feed, meters, false, save_block, &saver);
	return_to_caller(caller);
	log_close(&saver.log);
	return saver.bytes;
}

static void
load_block(StringInfo block, void *arg)
{
	Loader *loader = arg;

	loader->graph->watchdog(loader->graph->supervisor);

	const LogEntry *entry = log_next(&loader->blocks);

	if (entry == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("checkpoint ends too soon")));
	check_format("checkpoint", entry->clock, CHECKPOINT_VERSION);

	text *data = log_data(&loader->blocks);

	activity_advance(VARSIZE(data) - VARHDRSZ);
	resetStringInfo(block);
	fault_point(FAULT_CHECKPOINT_READ);
	appendBinaryStringInfo(block, VARDATA(data), (int) (VARSIZE(data) - VARHDRSZ));
	pfree(data);
}

/* Loads into a new graph. */
void
checkpoint_load(const QueryDefinition *definition, Feed *feed, List *meters)
{
	Log log = log_open(definition->unlogged, AccessShareLock, GetActiveSnapshot());
	Loader loader = {
		log_scan(&log, definition->query, LOG_CHECKPOINT, definition->version, definition->version),
		feed->graph};

	persist(feed, meters, true, load_block, &loader);
	log_scan_end(&loader.blocks);
	log_close(&log);
}
