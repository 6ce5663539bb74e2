/*
 * Finds the committed chunks that can hold rows with some keys or times: by the index as far as
 * that goes, and then by going through those that have come since.
 */
#ifndef STREAM_LOOKUP_H
#define STREAM_LOOKUP_H

#include "engine/timeline.h"
#include "log/index_shape.h"

typedef struct Criteria
{
	uint32 *hashes; /* of the keys, sorted; NULL for any key */
	int nhashes;
	int64 earliest; /* inclusive bounds of the range column */
	int64 latest;
} Criteria;

#define ANY_ROW ((Criteria){NULL, 0, TIME_BEGINNING, TIME_NEVER})

/* What the planner may expect of the indexed rows. */
typedef struct IndexSize
{
	double segments;
	double rows;
	double rows_per_key;
	double chunks_per_key;
} IndexSize;

typedef struct Lookup Lookup;

/* "value" has the key's type, an array of that, or a type that hashes like either. */
extern void criteria_set_keys(Criteria *criteria, const Key *key, Datum value, bool isnull,
							  Oid type, bool is_array);

extern Lookup *lookup_create(Log *log, const IndexShape *shape);
extern void lookup_start(Lookup *lookup, Criteria criteria);
extern void lookup_stop(Lookup *lookup);

/* The next of the indexed chunks, or NULL. The others come after lookup_covered(). */
extern const ChunkPlace *lookup_next_place(Lookup *lookup);
extern ChunkPlace lookup_covered(const Lookup *lookup);

/* A copy of the next chunk, indexed or not; or NULL. */
extern Chunk *lookup_next_chunk(Lookup *lookup);

/* The first row from this one on that may match, or the end of the batch. */
extern int lookup_next_row(const Lookup *lookup, const Batch *batch, int row);

extern IndexSize index_size(const IndexShape *shape);

#endif
