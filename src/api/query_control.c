/* stream.drop_query(), stream.pause_query() and stream.resume_query() */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "api/api.h"
#include "catalog/change.h"
#include "compat.h"

QueryDefinition *
lock_own_query(Oid query, LOCKMODE lock, const char *command)
{
	PreventCommandIfReadOnly(command);
	definition_get(query);
	if (!pg_class_ownercheck(query, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_MATVIEW, get_rel_name(query));
	LockRelationOid(query, lock);
	return definition_get(query);
}

/* The object access hook does the rest, as it does for any other way of dropping it. */
SQL_FUNCTION(stream_drop_query)
{
	ObjectAddress query;

	ObjectAddressSet(query, RelationRelationId, PG_GETARG_OID(0));
	lock_own_query(query.objectId, AccessExclusiveLock, "stream.drop_query()");
	performDeletion(&query, DROP_RESTRICT, 0);
	PG_RETURN_VOID();
}

SQL_FUNCTION(stream_pause_query)
{
	QueryDefinition *definition =
		lock_own_query(PG_GETARG_OID(0), ShareUpdateExclusiveLock, "stream.pause_query()");

	definition->paused = true;
	definition_update(definition);
	catalog_change_note(definition->query);
	PG_RETURN_VOID();
}

SQL_FUNCTION(stream_resume_query)
{
	QueryDefinition *definition =
		lock_own_query(PG_GETARG_OID(0), ShareUpdateExclusiveLock, "stream.resume_query()");

	if (PG_GETARG_BOOL(1))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("skipping the rows at fault is not supported yet"),
						errhint("Drop the query, and create it with the expression guarded.")));
	definition->paused = false;
	definition->attempt++;
	definition_update(definition);
	catalog_change_note(InvalidOid);
	PG_RETURN_VOID();
}
