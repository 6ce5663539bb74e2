/*
 * Each step makes a segment of the chunks that have come since the last, and takes the small ones
 * before it in. So segments are few however small the commits, and each posting is written a few
 * times at most. Without a key it reads no chunks, as the entries have their times.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/rel.h"

#include "engine/timeline.h"
#include "log/history.h"
#include "log/indexer.h"
#include "log/missing_values.h"
#include "log/segment.h"

/* Lookups scan this much as fast as they would probe another segment. */
#define MIN_CHUNKS 64
#define MIN_KEYED_ROWS 4096

/* A segment's size counts postings, and each chunk as this many. */
#define CHUNK_SIZE 128
#define MAX_SIZE ((int64) 4 * 1024 * 1024)
#define STEP_SIZE (MAX_SIZE / 5)
#define STEP_BYTES ((int64) 32 * 1024 * 1024)

/* A segment is written again once those after it are this many times its size. */
#define MERGE_RATIO 3

/* The index as it stands. */
typedef struct Survey
{
	List *useful;
	List *useless;
	ChunkPlace origin;
	ChunkPlace covered;
	int64 last_number;
} Survey;

static Survey
survey_index(Log *log, const IndexShape *shape)
{
	Survey survey = {.origin = index_origin(log, shape)};
	ListCell *cell;

	survey.covered = survey.origin;
	foreach(cell, segment_list(log, RelationGetRelid(shape->relation)))
	{
		Segment *segment = lfirst(cell);

		survey.last_number = segment->number;
		if (!segment_serves(segment, shape->signature, survey.origin))
			survey.useless = lappend(survey.useless, segment);
		else
		{
			survey.useful = lappend(survey.useful, segment);
			survey.covered = segment->last;
		}
	}
	return survey;
}

/* Output is keyed by seq, and all of it is final. */
static ChunkWalk
walk_new_chunks(Log *log, const IndexShape *shape, const Survey *survey, int64 frontier)
{
	return chunk_walk(log, RelationGetRelid(shape->relation), shape->kind, survey->covered,
					  shape->kind == LOG_COMMIT ? frontier : PG_INT64_MAX);
}

static bool
has_enough_new_chunks(Log *log, const IndexShape *shape, const Survey *survey, int64 frontier)
{
	if (!index_exists(shape))
		return false;

	ChunkWalk walk = walk_new_chunks(log, shape, survey, frontier);
	const LogScan *holder;
	int chunks = 0;
	int64 rows = 0;

	while (chunks < MIN_CHUNKS && rows < MIN_KEYED_ROWS &&
		   (holder = chunk_walk_next(&walk)) != NULL)
	{
		chunks++;
		rows += shape->key_column != InvalidAttrNumber ? log_current(holder)->row_count : 0;
	}
	chunk_walk_end(&walk);
	return chunks >= MIN_CHUNKS || rows >= MIN_KEYED_ROWS;
}

bool
index_is_due(Log *log, const IndexShape *shape, int64 frontier)
{
	Survey survey = survey_index(log, shape);

	return survey.useless != NIL || has_enough_new_chunks(log, shape, &survey, frontier);
}

static int64
size_of(const Segment *segment)
{
	return segment->postings + (int64) segment->chunks * CHUNK_SIZE;
}

/* A chunk unpacks just its key into this. */
static Batch *
key_batch(const IndexShape *shape)
{
	TupleDesc stream = RelationGetDescr(shape->relation);
	TupleDesc desc = CreateTemplateTupleDesc(1);

	TupleDescCopyEntry(desc, 1, stream, shape->key_column);
	return batch_create(with_missing_values(desc, stream, &shape->key_column));
}

/* For the chunk that is added next. No lookup is for NULL. */
static void
add_keys(SegmentDraft *draft, const Key *key, const Batch *batch)
{
	Column keys = batch->columns[0];
	uint64 *postings = segment_add_postings(draft, batch->rows);
	int count = 0;

	for (int row = 0; row < batch->rows; row++)
		if (!keys.nulls[row])
			postings[count++] =
				(uint64) index_hash(key, keys.values[row]) << 32 | draft->segment.chunks;
	draft->segment.postings -= batch->rows - count;
	draft->segment.rows += batch->rows;
}

static void
measure_range(ChunkPlace *place, const Batch *batch)
{
	Column times = batch->columns[0];

	for (int row = 0; row < batch->rows; row++)
		if (!times.nulls[row])
		{
			place->earliest = Min(place->earliest, DatumGetInt64(times.values[row]));
			place->latest = Max(place->latest, DatumGetInt64(times.values[row]));
		}
}

/* Returns whether it has stopped short of the walk's end. */
static bool
add_new_chunks(SegmentDraft *draft, const IndexShape *shape, ChunkWalk *walk)
{
	Key *key = shape->key_column != InvalidAttrNumber ? index_key(shape) : NULL;
	Batch *batch = key != NULL ? key_batch(shape) : NULL;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream indexer", ALLOCSET_DEFAULT_SIZES);
	const LogScan *holder = NULL;

	for (int64 bytes = 0; size_of(&draft->segment) < STEP_SIZE && bytes < STEP_BYTES &&
						  (holder = chunk_walk_next(walk)) != NULL;)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Chunk *chunk = key != NULL ? log_chunk(holder) : NULL;
		ChunkPlace place = walk->place;

		if (!shape->has_event_time)
		{
			place.earliest = TIME_NEVER;
			place.latest = TIME_BEGINNING;
		}
		if (chunk != NULL)
		{
			batch_reset(batch);
			chunk_unpack(chunk, batch, &shape->key_column);
			add_keys(draft, key, batch);
			if (!shape->has_event_time && shape->range_column != InvalidAttrNumber)
				measure_range(&place, batch);
			bytes += VARSIZE(chunk);
		}
		segment_add_chunk(draft, place);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	return holder != NULL;
}

/* One that is partly trimmed is left alone, or its dead postings would be carried on and on. */
static int
first_to_merge(const Survey *survey, int64 size)
{
	int first = list_length(survey->useful);

	for (int i = first - 1; i >= 0; i--)
	{
		const Segment *segment = list_nth(survey->useful, i);

		if (size + size_of(segment) > MAX_SIZE || segment->first_entry <= survey->origin.entry)
			break;
		if (size_of(segment) * MERGE_RATIO <= size)
			first = i;
		size += size_of(segment);
	}
	return first;
}

static void
write_merged(Log *log, const Survey *survey, SegmentDraft *draft)
{
	List *merged = list_copy_tail(survey->useful, first_to_merge(survey, size_of(&draft->segment)));
	SegmentDraft whole =
		segment_begin(draft->segment.relation, draft->segment.signature, draft->segment.number);
	ListCell *cell;

	foreach(cell, merged)
	{
		segment_add_stored(&whole, log, lfirst(cell));
		segment_delete(log, lfirst(cell));
	}
	if (merged != NIL)
		segment_add_draft(&whole, draft);
	segment_write(merged != NIL ? &whole : draft, log);
}

bool
index_update(Log *log, const IndexShape *shape, int64 frontier)
{
	Oid relid = RelationGetRelid(shape->relation);
	Survey survey = survey_index(log, shape);

	/* The newest first: should their key come back, those that are left must have no gap. */
	if (survey.useless != NIL)
	{
		segment_delete(log, llast(survey.useless));
		return true;
	}
	if (!has_enough_new_chunks(log, shape, &survey, frontier))
		return false;

	SegmentDraft draft = segment_begin(relid, shape->signature, survey.last_number + 1);
	ChunkWalk walk = walk_new_chunks(log, shape, &survey, frontier);
	bool has_more = add_new_chunks(&draft, shape, &walk);

	chunk_walk_end(&walk);
	write_merged(log, &survey, &draft);
	if (shape->has_event_time)
		history_add_waypoints(log, relid, draft.segment.last.entry);
	return has_more;
}
