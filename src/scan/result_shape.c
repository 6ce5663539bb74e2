#include "postgres.h"

#include "utils/memutils.h"
#include "utils/rel.h"

#include "catalog/definition.h"
#include "engine/key.h"
#include "scan/result_shape.h"

const ResultShape *
result_shape(Relation query)
{
	if (query->rd_amcache != NULL)
		return query->rd_amcache;

	QueryDefinition *definition = definition_get(RelationGetRelid(query));
	Key *key = key_create(RelationGetDescr(query), definition->key, KEY_BY_OPERATOR);
	int nkeys = key_is_hashable(key) ? key->ncolumns : 0;
	ResultShape *shape =
		MemoryContextAlloc(CacheMemoryContext, offsetof(ResultShape, key) + sizeof(int) * nkeys);

	shape->version = definition->version;
	shape->is_view = !definition->yields_stream;
	shape->is_lazy = definition_is_lazy(definition);
	shape->nkeys = nkeys;
	for (int i = 0; i < nkeys; i++)
		shape->key[i] = list_nth_int(definition->key, i);
	query->rd_amcache = shape;
	return shape;
}
