/* What the retained rows of a stream, or of a derived stream, can be looked up by. */
#ifndef STREAM_INDEX_SHAPE_H
#define STREAM_INDEX_SHAPE_H

#include "engine/key.h"
#include "log/chunk_walk.h"

typedef struct IndexShape
{
	Relation relation;
	LogKind kind;			 /* of the entries that hold its rows */
	AttrNumber key_column;	 /* or invalid */
	AttrNumber range_column; /* the time column, or else a key that could be one; or invalid */
	bool has_event_time;	 /* so the entries tell their chunks' times */
	uint32 signature;		 /* segments that have another are of no use */
} IndexShape;

extern IndexShape index_shape(Relation relation);

static inline bool
index_exists(const IndexShape *shape)
{
	return shape->key_column != InvalidAttrNumber || shape->range_column != InvalidAttrNumber;
}

/* The place after which the retained chunks are. */
extern ChunkPlace index_origin(Log *log, const IndexShape *shape);

/* Values that are equal by the column's type and collation have one hash. */
extern Key *index_key(const IndexShape *shape);
extern uint32 index_hash_slowly(const Key *key, Datum value);

static inline uint32
index_hash(const Key *key, Datum value)
{
	return key->columns[0].mask != 0 ? (uint32) key_hash_step(0, key->columns, value, false)
									 : index_hash_slowly(key, value);
}

#endif
