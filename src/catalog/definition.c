#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "rewrite/prs2lock.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/definition.h"
#include "catalog/internal.h"
#include "catalog/record.h"

#define TABLE_NAME "definitions"
#define FIXED_SIZE (offsetof(QueryDefinition, channel) + sizeof(NameData))
#define COLUMN_KEY 12
#define COLUMN_SETTINGS 13

static Datum
key_to_array(const QueryDefinition *definition)
{
	ArrayBuildState *state = initArrayResult(INT2OID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach(cell, definition->key)
		accumArrayResult(state, Int16GetDatum(lfirst_int(cell)), false, INT2OID,
						 CurrentMemoryContext);
	return makeArrayResult(state, CurrentMemoryContext);
}

void
definition_insert(const QueryDefinition *definition, const char *complete_since, const char *source)
{
	Relation table = internal_table_open(TABLE_NAME, RowExclusiveLock);
	Datum varlenas[] = {
		definition->has_key ? key_to_array(definition) : 0, PointerGetDatum(definition->settings),
		complete_since ? CStringGetTextDatum(complete_since) : 0, CStringGetTextDatum(source)};

	CatalogTupleInsert(table, record_form(table, definition, varlenas));
	table_close(table, NoLock);
	CommandCounterIncrement();
}

/* Stores the fixed-width fields. The caller has locked the query against others doing so. */
void
definition_update(const QueryDefinition *definition)
{
	Relation table = internal_table_open(TABLE_NAME, RowExclusiveLock);
	HeapTuple tuple = record_find(table, definition->query, NULL);

	memcpy(GETSTRUCT(tuple), definition, FIXED_SIZE);
	CatalogTupleUpdate(table, &tuple->t_self, tuple);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

/* DROP EXTENSION may have removed the table first. */
void
definition_delete(Oid query)
{
	if (OidIsValid(get_relname_relid(TABLE_NAME, get_namespace_oid(SCHEMA_NAME, true))))
		record_delete(TABLE_NAME, query);
}

static QueryDefinition *
from_tuple(HeapTuple tuple, TupleDesc desc)
{
	QueryDefinition *definition = palloc0(sizeof(QueryDefinition));
	bool isnull;
	Datum key = heap_getattr(tuple, COLUMN_KEY, desc, &isnull);

	memcpy(definition, GETSTRUCT(tuple), FIXED_SIZE);
	definition->has_key = !isnull;
	if (definition->has_key)
	{
		ArrayType *columns = DatumGetArrayTypeP(key);

		for (int i = 0; i < ArrayGetNItems(ARR_NDIM(columns), ARR_DIMS(columns)); i++)
			definition->key = lappend_int(definition->key, ((int16 *) ARR_DATA_PTR(columns))[i]);
	}
	definition->settings =
		DatumGetArrayTypePCopy(heap_getattr(tuple, COLUMN_SETTINGS, desc, &isnull));
	return definition;
}

QueryDefinition *
definition_find(Oid query)
{
	Relation table = internal_table_open(TABLE_NAME, AccessShareLock);
	HeapTuple tuple = record_find(table, query, NULL);
	QueryDefinition *definition = tuple ? from_tuple(tuple, RelationGetDescr(table)) : NULL;

	table_close(table, AccessShareLock);
	return definition;
}

QueryDefinition *
definition_get(Oid query)
{
	QueryDefinition *definition = definition_find(query);

	if (definition == NULL)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("%s is not a continuous query", qualified_name(query)),
						errhint("The view stream.queries lists them.")));
	return definition;
}

/* In order of OID. */
List *
definition_list(void)
{
	Relation table = internal_table_open(TABLE_NAME, AccessShareLock);
	List *definitions = record_list(table, NULL);
	ListCell *cell;

	foreach(cell, definitions)
		lfirst(cell) = from_tuple(lfirst(cell), RelationGetDescr(table));
	table_close(table, AccessShareLock);
	return definitions;
}

Query *
stored_select(Relation query)
{
	return copyObject(linitial_node(Query, query->rd_rules->rules[0]->actions));
}
