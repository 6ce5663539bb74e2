#include "postgres.h"

#include "log/chunk_walk.h"
#include "log/stream_clock.h"

ChunkPlace
place_of_chunk(const ChunkScan *chunks, const LogScan *holder)
{
	const LogEntry *entry = log_current(chunks->entries);
	const LogEntry *own = log_current(holder);

	return (ChunkPlace){entry->key, own == entry ? OWN_CHUNK : own->part, entry->spill,
						own->earliest, commit_latest_time(own)};
}

ChunkWalk
chunk_walk(Log *log, Oid relation, LogKind kind, ChunkPlace after, int64 through)
{
	return (ChunkWalk){
		log_scan(log, relation, kind, after.entry + (after.part == OWN_CHUNK), through),
		{.finished = true},
		after};
}

const LogScan *
chunk_walk_next(ChunkWalk *walk)
{
	if (walk->chunks.finished)
	{
		const LogEntry *entry = log_next(&walk->entries);

		if (entry == NULL)
			return NULL;
		walk->chunks = chunk_scan_from(&walk->entries,
									   entry->key == walk->place.entry ? walk->place.part + 1 : 0);
	}

	const LogScan *holder = chunk_scan_step(&walk->chunks);

	walk->place = place_of_chunk(&walk->chunks, holder);
	return holder;
}

void
chunk_walk_end(ChunkWalk *walk)
{
	chunk_scan_end(&walk->chunks);
	log_scan_end(&walk->entries);
}

Chunk *
chunk_at(Log *log, Oid relation, LogKind kind, const ChunkPlace *place)
{
	bool is_own = place->part == OWN_CHUNK;
	LogScan scan = is_own ? log_scan(log, relation, kind, place->entry, place->entry)
						  : log_scan_parts(log, relation, LOG_PART, place->spill, place->part);
	const LogEntry *holder = log_next(&scan);

	if (holder == NULL || (!is_own && holder->part != place->part))
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("a chunk is missing from the stream log"),
				 errdetail("It is of relation %u, key %lld.", relation, (long long) place->entry)));

	Chunk *chunk = log_chunk(&scan);

	log_scan_end(&scan);
	return chunk;
}
