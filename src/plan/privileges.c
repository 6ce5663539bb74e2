/* Whether a role may still read what a query reads, and whether the query still sees all of it. */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "common/hashfn.h"
#include "utils/acl.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "plan/planner.h"

static bool
may_read_columns(Oid relation, List *columns, Oid role)
{
	ListCell *cell;

	if (columns == NIL)
		return pg_attribute_aclcheck_all(relation, role, ACL_SELECT, ACLMASK_ANY) == ACLCHECK_OK;
	foreach(cell, columns)
	{
		AttrNumber attnum = (AttrNumber) lfirst_int(cell);

		if ((attnum == InvalidAttrNumber
				 ? pg_attribute_aclcheck_all(relation, role, ACL_SELECT, ACLMASK_ALL)
				 : pg_attribute_aclcheck(relation, attnum, role, ACL_SELECT)) != ACLCHECK_OK)
			return false;
	}
	return true;
}

void
refuse_child_tables(Oid relation, ParseState *pstate, int location)
{
	if (get_rel_relkind(relation) != RELKIND_PARTITIONED_TABLE &&
		find_inheritance_children(relation, NoLock) != NIL)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a continuous query cannot read %s, which has child tables",
						qualified_name(relation)),
				 errhint("Read the children themselves."), parser_errposition(pstate, location)));
}

static void
check_access(Oid relation, List *columns, Oid role)
{
	if (pg_class_aclcheck(relation, role, ACL_SELECT) != ACLCHECK_OK &&
		!may_read_columns(relation, columns, role))
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(get_rel_relkind(relation)),
					   get_rel_name(relation));
	refuse_child_tables(relation, NULL, -1);
}

/* Takes no lock, so the worker can ask before each batch. */
void
plan_check_access(const QueryPlan *plan, Oid owner)
{
	ListCell *cell;

	foreach(cell, plan->accesses)
	{
		Access *access = lfirst(cell);

		check_access(access->relation, access->columns,
					 OidIsValid(access->role) ? access->role : owner);
	}
}

/* Following a table locks it, slows its writers and can make them fail: SELECT is too little. */
void
plan_check_captures(const QueryPlan *plan, Oid role)
{
	ListCell *cell;

	foreach(cell, plan->inputs)
	{
		PlanInput *input = lfirst(cell);

		if (input->kind == INPUT_TABLE &&
			pg_class_aclcheck(input->relation, role, ACL_TRIGGER) != ACLCHECK_OK)
			ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
							errmsg("permission denied to follow the changes of table %s",
								   qualified_name(input->relation)),
							errdetail("That takes the TRIGGER privilege."),
							errhint("The table's owner can instead make a continuous query of it, "
									"and grant SELECT on that.")));
	}
}

/* Never 0. It changes with the view's owner or options, which say whose rights it reads with. */
uint32
view_rights(Oid view)
{
	Datum options = relation_options(view);

	return hash_combine(murmurhash32(relation_owner(view)),
						options ? datum_image_hash(options, false, -1) : 0) |
		   1;
}

/* If so, the query must be planned again. */
bool
plan_rights_have_changed(const QueryPlan *plan)
{
	ListCell *cell;

	foreach(cell, plan->accesses)
	{
		Access *access = lfirst(cell);

		if (access->view_rights != 0 && access->view_rights != view_rights(access->relation))
			return true;
	}
	return policies_have_changed(plan);
}
