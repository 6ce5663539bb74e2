#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "worker/checkpoint.h"

#define CHECKPOINT_VERSION 1

typedef struct Saver
{
	Log log;
	LogEntry block;
	int64 bytes;
} Saver;

/* The state of a query that has yet to read the stream's retained history. */
void
checkpoint_write_empty(Oid query, bool unlogged, HistoryStart start)
{
	Log log = log_open(unlogged, RowExclusiveLock, NULL);

	log_append(&log,
			   &(LogEntry){query, LOG_CHECKPOINT, .key = start.position, .clock = start.clock},
			   NULL);
	log_close(&log);
}

static void
persist(Feed *feed, bool loading, ArchiveTransfer transfer, void *arg)
{
	Archive archive;
	int32 version = CHECKPOINT_VERSION;

	archive_open(&archive, loading, transfer, arg);
	archive_field(&archive, version);
	if (version != CHECKPOINT_VERSION)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("checkpoint has unknown format version %d", version)));
	archive_field(&archive, feed->state);
	graph_persist(feed->graph, &archive);
	archive_close(&archive);
}

static void
save_block(StringInfo block, void *arg)
{
	Saver *saver = arg;
	text *data = cstring_to_text_with_len(block->data, block->len);

	saver->block.byte_count = block->len;
	log_append(&saver->log, &saver->block, data);
	saver->block.part++;
	saver->bytes += block->len;
	pfree(data);
}

/* Replaces the previous one, and returns its size. The graph must have been flushed. */
int64
checkpoint_write(Oid query, Feed *feed)
{
	int64 position = feed->state.position;
	Saver saver = {log_open(feed->unlogged, RowExclusiveLock, GetActiveSnapshot()),
				   {query, LOG_CHECKPOINT, .key = position, .written_at = position}};

	log_delete(&saver.log, query, LOG_CHECKPOINT, 0, PG_INT64_MAX, PG_INT64_MAX);
	persist(feed, false, save_block, &saver);
	log_close(&saver.log);
	return saver.bytes;
}

static void
load_block(StringInfo block, void *blocks)
{
	if (log_next(blocks) == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("checkpoint ends too soon")));

	text *data = log_data(blocks);

	resetStringInfo(block);
	appendBinaryStringInfo(block, VARDATA(data), (int) (VARSIZE(data) - VARHDRSZ));
	pfree(data);
}

/* Loads into a new graph. Returns false if there is no checkpoint. */
bool
checkpoint_load(Oid query, Feed *feed)
{
	Log log = log_open(feed->unlogged, AccessShareLock, GetActiveSnapshot());
	LogEntry last;
	bool found = log_last(&log, query, LOG_CHECKPOINT, &last);

	if (found && last.byte_count == 0)
		feed->state = (FeedState){.position = last.key, .clock = {last.clock, true}};
	else if (found)
	{
		LogScan blocks = log_scan(&log, query, LOG_CHECKPOINT, last.key, last.key);

		persist(feed, true, load_block, &blocks);
		log_scan_end(&blocks);
	}
	log_close(&log);
	return found;
}
