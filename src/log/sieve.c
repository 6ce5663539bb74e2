#include "postgres.h"

#include "log/sieve.h"
#include "log/stream_clock.h"

void
sieve_keep_keys(Sieve *sieve, Log *log, const IndexShape *shape, Criteria keys)
{
	Lookup *lookup = lookup_create(log, shape);
	const ChunkPlace *place;
	int64 capacity = 16;

	/* Then an old chunk can go whatever its keys. */
	if (sieve->drops_late_rows && shape->has_event_time)
		keys.earliest = sieve->since;
	sieve->origin = index_origin(log, shape);
	sieve->covered = lookup_covered(lookup);
	sieve->places = palloc(sizeof(ChunkPlace) * capacity);
	lookup_start(lookup, keys);
	while ((place = lookup_next_place(lookup)) != NULL && place->entry <= sieve->through)
	{
		if (sieve->count == capacity)
		{
			capacity *= 2;
			sieve->places = repalloc_huge(sieve->places, sizeof(ChunkPlace) * capacity);
		}
		sieve->places[sieve->count++] = *place;
	}
}

static bool
drops_old_rows(const Sieve *sieve, const LogEntry *commit, Clock clock)
{
	return commit->key <= sieve->through && (sieve->drops_late_rows || clock.time < sieve->since);
}

bool
sieve_drops_commit(const Sieve *sieve, const LogEntry *commit, Clock clock)
{
	return drops_old_rows(sieve, commit, clock) && commit_latest_time(commit) < sieve->since;
}

/* Parts have the greatest timestamp so far, which allows a binary search. */
int64
sieve_first_part(const Sieve *sieve, const LogScan *commits, Clock clock)
{
	const LogEntry *commit = log_current(commits);
	int64 low = commit->part;
	int64 high = commit->part + commit->row_count;

	if (commit->spill == 0 || sieve->since == TIME_BEGINNING ||
		!drops_old_rows(sieve, commit, clock))
		return low;
	/* Most commits are wanted from their first part on, so that is tried first. */
	for (int64 middle = low; low < high; middle = low + (high - low) / 2)
	{
		LogScan parts =
			log_scan_parts(commits->log, commit->relation, LOG_PART, commit->spill, middle);
		const LogEntry *part = log_next(&parts);

		if (part != NULL && commit_latest_time(part) < sieve->since)
			low = part->part + 1;
		else
			high = middle;
		log_scan_end(&parts);
	}
	return low;
}

/* A late row of any key opens a further instant, which the commit's entry does not always tell. */
bool
sieve_drops_chunk(Sieve *sieve, ChunkPlace place, Clock clock)
{
	if (place.entry > sieve->through || !place_precedes(&sieve->origin, &place) ||
		place_precedes(&sieve->covered, &place))
		return false;
	while (sieve->next < sieve->count && place_precedes(&sieve->places[sieve->next], &place))
		sieve->next++;
	if (sieve->next < sieve->count && !place_precedes(&place, &sieve->places[sieve->next]))
		return false;
	return place.latest <= sieve->latest && (!clock.closed || place.earliest > clock.time);
}
