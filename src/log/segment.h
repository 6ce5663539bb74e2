/*
 * The index of retained rows is a row of segments, each for a run of chunks. A segment has a
 * directory of their places and times, and a posting for each hash of the key in each chunk.
 */
#ifndef STREAM_SEGMENT_H
#define STREAM_SEGMENT_H

#include "nodes/bitmapset.h"

#include "log/chunk_walk.h"

#define SEGMENT_VERSION 1
#define PLACES_PER_PAGE 96

/* It is stored as it stands. */
typedef struct Segment
{
	int32 vl_len_;
	uint32 signature; /* of the index's shape */
	int64 number;
	Oid relation;
	int32 chunks;
	int64 rows; /* these three are 0 without a key */
	int64 postings;
	int64 hashes;
	int64 first_entry;
	ChunkPlace last; /* with the times of the whole segment */
} Segment;

typedef struct DirectoryPage
{
	int32 vl_len_;
	int32 count;
	ChunkPlace places[PLACES_PER_PAGE];
} DirectoryPage;

/* A segment in memory. A posting is a hash in the upper half and a chunk's number in the lower. */
typedef struct SegmentDraft
{
	Segment segment;
	ChunkPlace *places;
	uint64 *postings;
	int64 place_capacity;
	int64 posting_capacity;
} SegmentDraft;

extern SegmentDraft segment_begin(Oid relation, uint32 signature, int64 number);
extern void segment_add_chunk(SegmentDraft *draft, ChunkPlace place);

/* Room for postings of the chunks that have been added, which the caller fills in. */
extern uint64 *segment_add_postings(SegmentDraft *draft, int64 count);
extern void segment_add_draft(SegmentDraft *draft, const SegmentDraft *later);
extern void segment_add_stored(SegmentDraft *draft, Log *log, const Segment *segment);
extern void segment_write(SegmentDraft *draft, Log *log);

/* Is it of the index that has this shape, with chunks that are still retained? */
static inline bool
segment_serves(const Segment *segment, uint32 signature, ChunkPlace origin)
{
	return segment->signature == signature && segment->last.entry > origin.entry;
}

/* Oldest first. */
extern List *segment_list(Log *log, Oid relation);
extern void segment_delete(Log *log, const Segment *segment);

/* The numbers of the chunks that have one of the hashes, which are sorted. */
extern Bitmapset *segment_find_hashes(Log *log, const Segment *segment, const uint32 *hashes,
									  int count);

/* The first page from this one on that has times within the two, or -1. */
extern int segment_find_page(Log *log, const Segment *segment, int page, int64 earliest,
							 int64 latest);
extern void segment_read_page(Log *log, const Segment *segment, int page, DirectoryPage *target);

#endif
