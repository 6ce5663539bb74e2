#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "port/pg_crc32c.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "catalog/internal.h"
#include "catalog/record.h"
#include "compat.h"
#include "log/log.h"

#define COLUMN_RELATION 1
#define COLUMN_KIND 2
#define COLUMN_KEY 4
#define COLUMN_DATA 15

/* The OIDs of the logged and the unlogged table, one of which every commit needs. */
static Oid known_tables[2];

static void
forget_table(Datum arg, Oid relid)
{
	for (int i = 0; i < lengthof(known_tables); i++)
		if (!OidIsValid(relid) || relid == known_tables[i])
			known_tables[i] = InvalidOid;
}

void
log_install(void)
{
	CacheRegisterRelcacheCallback(forget_table, 0);
}

/* Only a log that is read needs a snapshot. */
Log
log_open(bool unlogged, LOCKMODE lock, Snapshot snapshot)
{
	Relation table = OidIsValid(known_tables[unlogged])
						 ? table_open(known_tables[unlogged], lock)
						 : internal_table_open(unlogged ? "unlogged_log" : "log", lock);

	known_tables[unlogged] = RelationGetRelid(table);
	return (Log){table, index_open(RelationGetPrimaryKeyIndex(table), lock), snapshot};
}

void
log_close(Log *log)
{
	index_close(log->index, NoLock);
	table_close(log->table, NoLock);
}

/* Values are used in place, so a damaged one could crash whatever reads it. */
static uint32
checksum_of(const void *data)
{
	pg_crc32c crc;

	if (data == NULL)
		return 0;
	INIT_CRC32C(crc);
	COMP_CRC32C(crc, VARDATA_ANY(data), VARSIZE_ANY_EXHDR(data));
	return crc;
}

/* "data" is a varlena value, or NULL. */
void
log_append(Log *log, const LogEntry *entry, const void *data)
{
	Datum varlena = PointerGetDatum(data);
	HeapTuple tuple = record_form(log->table, entry, &varlena);
	Datum keys[] = {ObjectIdGetDatum(entry->relation), CharGetDatum(entry->kind),
					Int64GetDatum(entry->key), Int64GetDatum(entry->part)};

	((LogEntry *) GETSTRUCT(tuple))->checksum = checksum_of(data);
	/* CatalogTupleInsert() would set up the index anew, at a cost that small commits feel. */
	heap_insert(log->table, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
	index_insert(log->index, keys, (bool[lengthof(keys)]){false}, &tuple->t_self, log->table,
				 UNIQUE_CHECK_NO, false, NULL);
	heap_freetuple(tuple);
}

LogScan
log_scan(Log *log, Oid relation, LogKind kind, int64 first_key, int64 last_key)
{
	ScanKeyData keys[4];

	ScanKeyInit(&keys[0], COLUMN_RELATION, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relation));
	ScanKeyInit(&keys[1], COLUMN_KIND, BTEqualStrategyNumber, F_CHAREQ, CharGetDatum(kind));
	ScanKeyInit(&keys[2], COLUMN_KEY, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum(first_key));
	ScanKeyInit(&keys[3], COLUMN_KEY, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(last_key));
	return (LogScan){log, systable_beginscan_ordered(log->table, log->index, log->snapshot,
													 lengthof(keys), keys)};
}

/* By kind, and then by key. */
LogScan
log_scan_all(Log *log, Oid relation)
{
	ScanKeyData key;

	ScanKeyInit(&key, COLUMN_RELATION, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relation));
	return (LogScan){log,
					 systable_beginscan_ordered(log->table, log->index, log->snapshot, 1, &key)};
}

static const LogEntry *
step(LogScan *scan, ScanDirection direction)
{
	CHECK_FOR_INTERRUPTS();
	/* An index scan that has ended would start again. */
	if (scan->ended)
		return NULL;

	/* The index scan allocates as it goes, and needs that memory until it ends. */
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(scan->scan));

	scan->tuple = systable_getnext_ordered(scan->scan, direction);
	scan->ended = scan->tuple == NULL;
	MemoryContextSwitchTo(caller);
	return scan->tuple ? (const LogEntry *) GETSTRUCT(scan->tuple) : NULL;
}

/* The entry lasts until the scan moves. */
const LogEntry *
log_next(LogScan *scan)
{
	return step(scan, ForwardScanDirection);
}

const LogEntry *
log_previous(LogScan *scan)
{
	return step(scan, BackwardScanDirection);
}

/* An aligned copy of the current entry's data, or NULL. */
void *
log_data(const LogScan *scan)
{
	bool isnull;
	Datum data =
		heap_getattr(scan->tuple, COLUMN_DATA, RelationGetDescr(scan->log->table), &isnull);
	void *copy = isnull ? NULL : PG_DETOAST_DATUM_COPY(data);
	const LogEntry *entry = (const LogEntry *) GETSTRUCT(scan->tuple);

	if (checksum_of(copy) != entry->checksum)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("an entry of the stream log is damaged"),
				 errdetail("The checksum is wrong for relation %u, kind '%c', key %lld.",
						   entry->relation, entry->kind, (long long) entry->key)));
	return copy;
}

void
log_delete_current(LogScan *scan)
{
	CatalogTupleDelete(scan->log->table, &scan->tuple->t_self);
}

void
log_scan_end(LogScan *scan)
{
	if (scan->scan != NULL)
		systable_endscan_ordered(scan->scan);
	scan->scan = NULL;
}

/* The least key from "from" on, or the greatest integer. */
int64
log_first_key(Log *log, Oid relation, LogKind kind, int64 from)
{
	LogScan scan = log_scan(log, relation, kind, from, PG_INT64_MAX);
	const LogEntry *entry = log_next(&scan);
	int64 key = entry != NULL ? entry->key : PG_INT64_MAX;

	log_scan_end(&scan);
	return key;
}

/* Zeroes the entry if there is none. */
bool
log_last(Log *log, Oid relation, LogKind kind, LogEntry *entry)
{
	LogScan scan = log_scan(log, relation, kind, PG_INT64_MIN, PG_INT64_MAX);
	const LogEntry *last = log_previous(&scan);

	*entry = last ? *last : (LogEntry){0};
	log_scan_end(&scan);
	return last != NULL;
}

/* Stops once it has deleted "max_bytes", and returns how many it has. */
int64
log_delete(Log *log, Oid relation, LogKind kind, int64 first_key, int64 last_key, int64 max_bytes)
{
	LogScan scan = log_scan(log, relation, kind, first_key, last_key);
	const LogEntry *entry;
	int64 bytes = 0;

	while (bytes < max_bytes && (entry = log_next(&scan)) != NULL)
	{
		bytes += entry->byte_count + LOG_ENTRY_BYTES;
		log_delete_current(&scan);
	}
	log_scan_end(&scan);
	return bytes;
}

/* The OIDs that have entries, found by skipping through the index. */
List *
log_relations(Log *log)
{
	List *relations = NIL;

	for (Oid previous = InvalidOid;;)
	{
		ScanKeyData key;

		ScanKeyInit(&key, COLUMN_RELATION, BTGreaterStrategyNumber, F_OIDGT,
					ObjectIdGetDatum(previous));

		LogScan scan = {log,
						systable_beginscan_ordered(log->table, log->index, log->snapshot, 1, &key)};
		const LogEntry *entry = log_next(&scan);

		if (entry != NULL)
			previous = entry->relation;
		log_scan_end(&scan);
		if (entry == NULL)
			return relations;
		relations = lappend_oid(relations, previous);
	}
}

/* Starts on the current entry of a scan, which must then stay where it is. */
ChunkScan
chunk_scan(LogScan *entries)
{
	const LogEntry *entry = (const LogEntry *) GETSTRUCT(entries->tuple);
	ChunkScan scan = {.entries = entries, .first_part = entry->part};

	if (entry->spill != 0)
		scan.parts = log_scan(entries->log, entry->relation, LOG_PART, entry->spill, entry->spill);
	return scan;
}

/* An entry with no rows has no data, so readers count on a row in each chunk. */
static Chunk *
filled_chunk(const LogScan *scan)
{
	Chunk *chunk = log_data(scan);

	if (chunk != NULL && chunk_rows(chunk) == 0)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("stream chunk is empty")));
	return chunk;
}

/* A copy of the next chunk, or NULL at the end. */
Chunk *
chunk_scan_next(ChunkScan *scan)
{
	const LogEntry *part;

	if (scan->finished)
		return NULL;
	while (scan->parts.scan != NULL && (part = log_next(&scan->parts)) != NULL)
		if (part->part >= scan->first_part)
			return filled_chunk(&scan->parts);
	chunk_scan_end(scan);
	return filled_chunk(scan->entries);
}

void
chunk_scan_end(ChunkScan *scan)
{
	log_scan_end(&scan->parts);
	scan->finished = true;
}
