/*
 * Postings are stored in order of their hashes, each as its distance from the one before, seven
 * bits to a byte. They are cut into pages, which the log's own index finds by their last.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "compat.h"
#include "engine/timeline.h"
#include "log/segment.h"

/* Four fit in a block. */
#define POSTING_PAGE_BYTES 1880
#define MAX_POSTING_BYTES 10
#define RADIX_BITS 11

static void
require_sound(bool condition)
{
	if (!condition)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED), errmsg("a stream's index is damaged")));
}

/* A stored posting has no more bits for the chunk than the segment needs. */
static int
chunk_bits(const Segment *segment)
{
	return (int) pg_ceil_log2_32(segment->chunks);
}

List *
segment_list(Log *log, Oid relation)
{
	LogScan scan = log_scan(log, relation, LOG_SEGMENT, 0, PG_INT64_MAX);
	List *segments = NIL;

	while (log_next(&scan) != NULL)
	{
		Segment *segment = log_data(&scan);

		require_sound(segment != NULL && VARSIZE(segment) == sizeof(Segment) &&
					  segment->chunks > 0);
		segments = lappend(segments, segment);
	}
	log_scan_end(&scan);
	return segments;
}

void
segment_delete(Log *log, const Segment *segment)
{
	static const LogKind kinds[] = {LOG_SEGMENT, LOG_DIRECTORY, LOG_POSTINGS};

	for (int i = 0; i < lengthof(kinds); i++)
		log_delete(log, segment->relation, kinds[i], segment->number, segment->number,
				   PG_INT64_MAX);
}

/* Reads the first page that has a posting from this one on. Returns their number, or 0. */
static int
read_postings(Log *log, const Segment *segment, uint64 from, uint64 *postings)
{
	LogScan scan =
		log_scan_parts(log, segment->relation, LOG_POSTINGS, segment->number, (int64) from);
	bytea *page = log_next(&scan) != NULL ? log_data(&scan) : NULL;
	uint64 posting = 0;
	int shift = 0;
	int count = 0;

	log_scan_end(&scan);
	if (page == NULL)
		return 0;

	const uint8 *end = (const uint8 *) page + VARSIZE(page);

	require_sound(VARSIZE(page) <= VARHDRSZ + POSTING_PAGE_BYTES);
	for (const uint8 *byte = (const uint8 *) VARDATA(page); byte < end; byte++)
	{
		posting += (uint64) (*byte & 0x7F) << (shift % 64);
		shift = *byte & 0x80 ? shift + 7 : 0;
		if (shift == 0)
			postings[count++] = posting;
	}
	require_sound(count > 0 && postings[count - 1] >= from);
	pfree(page);
	return count;
}

Bitmapset *
segment_find_hashes(Log *log, const Segment *segment, const uint32 *hashes, int count)
{
	uint64 postings[POSTING_PAGE_BYTES];
	int bits = chunk_bits(segment);
	Bitmapset *chunks = NULL;
	uint64 from = 0;

	for (int next = 0; next < count;)
	{
		int found = read_postings(log, segment, Max(from, (uint64) hashes[next] << bits), postings);

		if (found == 0)
			break;
		for (int i = 0; i < found && next < count;)
			if (hashes[next] < postings[i] >> bits)
				next++;
			else if (hashes[next] == postings[i++] >> bits)
				chunks = bms_add_member(chunks, (int) (postings[i - 1] & ((1 << bits) - 1)));
		from = postings[found - 1] + 1;
	}
	return chunks;
}

int
segment_find_page(Log *log, const Segment *segment, int page, int64 earliest, int64 latest)
{
	LogScan scan = log_scan_parts(log, segment->relation, LOG_DIRECTORY, segment->number, page);
	const LogEntry *entry;

	while ((entry = log_next(&scan)) != NULL &&
		   (entry->clock < earliest || entry->earliest > latest))
		continue;
	page = entry != NULL ? (int) entry->part : -1;
	log_scan_end(&scan);
	return page;
}

static int
places_in_page(const Segment *segment, int page)
{
	return Min(segment->chunks - page * PLACES_PER_PAGE, PLACES_PER_PAGE);
}

static Size
directory_page_size(int count)
{
	return offsetof(DirectoryPage, places) + sizeof(ChunkPlace) * count;
}

void
segment_read_page(Log *log, const Segment *segment, int page, DirectoryPage *target)
{
	LogScan scan = log_scan_parts(log, segment->relation, LOG_DIRECTORY, segment->number, page);
	const LogEntry *entry = log_next(&scan);
	DirectoryPage *stored = entry != NULL && entry->part == page ? log_data(&scan) : NULL;
	int count = places_in_page(segment, page);

	require_sound(stored != NULL && VARSIZE(stored) == directory_page_size(count) &&
				  stored->count == count);
	memcpy(target, stored, directory_page_size(count));
	pfree(stored);
	log_scan_end(&scan);
}

SegmentDraft
segment_begin(Oid relation, uint32 signature, int64 number)
{
	return (SegmentDraft){{.signature = signature,
						   .number = number,
						   .relation = relation,
						   .last = {.earliest = TIME_NEVER, .latest = TIME_BEGINNING}},
						  palloc(0),
						  palloc(0)};
}

static void *
reserve(void *items, int64 *capacity, int64 count, Size item_size)
{
	if (count <= *capacity)
		return items;
	*capacity = Max(count, *capacity * 2);
	return repalloc(items, *capacity * item_size);
}

void
segment_add_chunk(SegmentDraft *draft, ChunkPlace place)
{
	Segment *segment = &draft->segment;

	if (segment->chunks == 0)
		segment->first_entry = place.entry;
	draft->places =
		reserve(draft->places, &draft->place_capacity, segment->chunks + 1, sizeof(ChunkPlace));
	draft->places[segment->chunks++] = place;
	place.earliest = Min(place.earliest, segment->last.earliest);
	place.latest = Max(place.latest, segment->last.latest);
	segment->last = place;
}

uint64 *
segment_add_postings(SegmentDraft *draft, int64 count)
{
	draft->segment.postings += count;
	draft->postings =
		reserve(draft->postings, &draft->posting_capacity, draft->segment.postings, sizeof(uint64));
	return draft->postings + draft->segment.postings - count;
}

void
segment_add_draft(SegmentDraft *draft, const SegmentDraft *later)
{
	uint64 *postings = segment_add_postings(draft, later->segment.postings);

	for (int64 i = 0; i < later->segment.postings; i++)
		postings[i] = later->postings[i] + draft->segment.chunks;
	for (int i = 0; i < later->segment.chunks; i++)
		segment_add_chunk(draft, later->places[i]);
	draft->segment.rows += later->segment.rows;
}

void
segment_add_stored(SegmentDraft *draft, Log *log, const Segment *segment)
{
	uint64 stored[POSTING_PAGE_BYTES];
	int bits = chunk_bits(segment);
	DirectoryPage page;
	int count;

	for (uint64 from = 0; (count = read_postings(log, segment, from, stored)) > 0;
		 from = stored[count - 1] + 1)
	{
		uint64 *postings = segment_add_postings(draft, count);

		for (int i = 0; i < count; i++)
			postings[i] =
				(stored[i] >> bits << 32) + (stored[i] & ((1 << bits) - 1)) + draft->segment.chunks;
	}
	for (int number = 0; number * PLACES_PER_PAGE < segment->chunks; number++)
	{
		segment_read_page(log, segment, number, &page);
		for (int i = 0; i < page.count; i++)
			segment_add_chunk(draft, page.places[i]);
	}
	draft->segment.rows += segment->rows;
}

/* A radix sort, which keeps the postings of one hash in the order of their chunks. */
static void
sort_by_hash(SegmentDraft *draft)
{
	int64 count = draft->segment.postings;
	uint64 *spare = palloc(sizeof(uint64) * count);

	for (int shift = 32; shift < 64; shift += RADIX_BITS)
	{
		uint64 *postings = draft->postings;
		uint32 starts[(1 << RADIX_BITS) + 1] = {0};

		CHECK_FOR_INTERRUPTS();
		for (int64 i = 0; i < count; i++)
			starts[(postings[i] >> shift) % (1 << RADIX_BITS) + 1]++;
		for (int digit = 1; digit < 1 << RADIX_BITS; digit++)
			starts[digit] += starts[digit - 1];
		for (int64 i = 0; i < count; i++)
			spare[starts[(postings[i] >> shift) % (1 << RADIX_BITS)]++] = postings[i];
		draft->postings = spare;
		spare = postings;
	}
	pfree(spare);
}

static void
append_entry(Log *log, const Segment *segment, LogEntry entry, void *data, Size size)
{
	SET_VARSIZE(data, size);
	entry.relation = segment->relation;
	entry.key = segment->number;
	entry.byte_count = (int64) size;
	log_append(log, &entry, data);
}

/* Leaves out the repeats of a hash within a chunk. */
static void
write_postings(SegmentDraft *draft, Log *log)
{
	Segment *segment = &draft->segment;
	const uint64 *postings = draft->postings;
	int bits = chunk_bits(segment);
	uint8 *page = palloc(VARHDRSZ + POSTING_PAGE_BYTES);
	int64 count = segment->postings;

	segment->postings = 0;
	for (int64 i = 0; i < count;)
	{
		Size size = VARHDRSZ;
		uint64 last = 0;

		for (; i < count && size + MAX_POSTING_BYTES <= VARHDRSZ + POSTING_PAGE_BYTES; i++)
		{
			if (i + 1 < count && postings[i + 1] == postings[i])
				continue;

			uint64 stored = postings[i] >> 32 << bits | (uint32) postings[i];
			uint64 distance = stored - last;

			for (; distance >= 0x80; distance >>= 7)
				page[size++] = (uint8) (distance | 0x80);
			page[size++] = (uint8) distance;
			last = stored;
			segment->postings++;
			segment->hashes += i + 1 == count || postings[i + 1] >> 32 != postings[i] >> 32;
		}
		append_entry(log, segment, (LogEntry){.kind = LOG_POSTINGS, .part = (int64) last}, page,
					 size);
	}
	pfree(page);
}

static void
write_directory_page(const SegmentDraft *draft, Log *log, int number)
{
	DirectoryPage page = {.count = places_in_page(&draft->segment, number)};
	LogEntry entry = {
		.kind = LOG_DIRECTORY, .part = number, .earliest = TIME_NEVER, .clock = TIME_BEGINNING};

	for (int i = 0; i < page.count; i++)
	{
		page.places[i] = draft->places[number * PLACES_PER_PAGE + i];
		entry.earliest = Min(entry.earliest, page.places[i].earliest);
		entry.clock = Max(entry.clock, page.places[i].latest);
	}
	append_entry(log, &draft->segment, entry, &page, directory_page_size(page.count));
}

void
segment_write(SegmentDraft *draft, Log *log)
{
	sort_by_hash(draft);
	write_postings(draft, log);
	for (int number = 0; number * PLACES_PER_PAGE < draft->segment.chunks; number++)
		write_directory_page(draft, log, number);
	append_entry(log, &draft->segment, (LogEntry){.kind = LOG_SEGMENT}, &draft->segment,
				 sizeof(Segment));
}
