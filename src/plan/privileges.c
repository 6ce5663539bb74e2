/* Whether a role may read what a query reads. */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "catalog/internal.h"
#include "plan/plan.h"

static bool
may_read_columns(Oid stream, List *columns, Oid role)
{
	ListCell *cell;

	if (columns == NIL)
		return pg_attribute_aclcheck_all(stream, role, ACL_SELECT, ACLMASK_ANY) == ACLCHECK_OK;
	foreach(cell, columns)
		if (pg_attribute_aclcheck(stream, (AttrNumber) lfirst_int(cell), role, ACL_SELECT) !=
			ACLCHECK_OK)
			return false;
	return true;
}

/* Takes no lock, so the worker can ask before each batch. */
void
plan_check_privileges(Oid stream, List *columns, Oid role)
{
	if (pg_class_aclcheck(stream, role, ACL_SELECT) != ACLCHECK_OK &&
		!may_read_columns(stream, columns, role))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(stream));
	if (find_inheritance_children(stream, NoLock) != NIL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a continuous query cannot read %s, which has child tables",
							   qualified_name(stream)),
						errhint("Read the children themselves.")));
	if (check_enable_rls(stream, role, true) == RLS_ENABLED)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a continuous query cannot apply the row security of stream %s yet",
							   qualified_name(stream)),
						errhint("Let a role that bypasses row security own the query.")));
}
