/* Gives a replaced query the columns that its new SELECT has at the end. */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "api/api.h"
#include "compat.h"

static void
record_column(Oid query, Form_pg_attribute column)
{
	ObjectAddress address = {RelationRelationId, query, column->attnum};

	if (pg_type_aclcheck(column->atttypid, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		aclcheck_error_type(ACLCHECK_NO_PRIV, column->atttypid);
	recordDependencyOn(&address, &(ObjectAddress){TypeRelationId, column->atttypid},
					   DEPENDENCY_NORMAL);
	if (OidIsValid(column->attcollation))
		recordDependencyOn(&address, &(ObjectAddress){CollationRelationId, column->attcollation},
						   DEPENDENCY_NORMAL);
	InvokeObjectPostCreateHook(RelationRelationId, query, column->attnum);
}

static void
set_column_count(Oid query, int count)
{
	Relation classes = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(query));

	((Form_pg_class) GETSTRUCT(tuple))->relnatts = (int16) count;
	CatalogTupleUpdate(classes, &tuple->t_self, tuple);
	table_close(classes, RowExclusiveLock);
}

/* ALTER TABLE will not do this for a materialized view. Retained output reads them as NULL. */
void
add_query_columns(Relation query, Query *select)
{
	TupleDesc all = ExecCleanTypeFromTL(select->targetList);
	int present = RelationGetNumberOfAttributes(query);
	Oid relid = RelationGetRelid(query);

	if (all->natts == present)
		return;
	CheckAttributeNamesTypes(all, RELKIND_MATVIEW, 0);

	Relation attributes = table_open(AttributeRelationId, RowExclusiveLock);

	for (int i = present; i < all->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(all, i);

		CheckAttributeType(NameStr(column->attname), column->atttypid, column->attcollation,
						   list_make1_oid(query->rd_rel->reltype), 0);
		InsertPgAttributeTuples(attributes, CreateTupleDesc(1, &column), relid, NULL, NULL);
		record_column(relid, column);
	}
	table_close(attributes, RowExclusiveLock);
	set_column_count(relid, all->natts);
	CommandCounterIncrement();
}
