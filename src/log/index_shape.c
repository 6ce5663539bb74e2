#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/definition.h"
#include "catalog/stream_options.h"
#include "engine/expression.h"
#include "log/history.h"
#include "log/index_shape.h"
#include "log/segment.h"

/* A restored definition comes from a label, which a user can write. */
static AttrNumber
derived_key(Relation query)
{
	const QueryDefinition *definition = definition_find(RelationGetRelid(query));

	return definition != NULL && definition->yields_stream && definition->storage_key > 0 &&
				   definition->storage_key <= RelationGetDescr(query)->natts
			   ? definition->storage_key
			   : InvalidAttrNumber;
}

IndexShape
index_shape(Relation relation)
{
	IndexShape shape = {relation, LOG_OUTPUT};
	Oid type = InvalidOid;
	Oid collation = InvalidOid;

	if (relation->rd_rel->relkind == RELKIND_MATVIEW)
		shape.key_column = derived_key(relation);
	else
	{
		StreamOptions options = stream_options_of(relation);

		shape = (IndexShape){relation, LOG_COMMIT, options.storage_key, options.time_column,
							 options.time_column != InvalidAttrNumber};
	}
	if (shape.key_column != InvalidAttrNumber)
	{
		Form_pg_attribute key = TupleDescAttr(RelationGetDescr(relation), shape.key_column - 1);

		type = getBaseType(key->atttypid);
		collation = key->attcollation;
	}
	if (!shape.has_event_time &&
		(is_plain_integer(type) || type == TIMESTAMPOID || type == TIMESTAMPTZOID))
		shape.range_column = shape.key_column;

	uint32 facts[] = {SEGMENT_VERSION, shape.key_column, shape.range_column, type, collation};

	shape.signature = (uint32) hash_memory(facts, sizeof(facts));
	return shape;
}

ChunkPlace
index_origin(Log *log, const IndexShape *shape)
{
	Oid relid = RelationGetRelid(shape->relation);

	return (ChunkPlace){shape->kind == LOG_COMMIT ? history_start(log, relid).position
												  : log_first_key(log, relid, LOG_OUTPUT, 0) - 1,
						OWN_CHUNK};
}

Key *
index_key(const IndexShape *shape)
{
	return key_create(RelationGetDescr(shape->relation), list_make1_int(shape->key_column - 1),
					  KEY_BY_OPERATOR);
}

uint32
index_hash_slowly(const Key *key, Datum value)
{
	return (uint32) key_hash_step(0, key->columns, plain_value(key->columns[0].attribute, value),
								  false);
}
