#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_extension.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "catalog/internal.h"
#include "catalog/record.h"

/* The tables' rows are read as C structs, so they must be of this library's version. */
static void
check_extension_version(void)
{
	static bool is_current;

	if (is_current || creating_extension)
		return;

	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	HeapTuple tuple = record_find(extensions, get_extension_oid(EXTENSION_NAME, false), NULL);
	bool isnull;
	const char *version = TextDatumGetCString(
		heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(extensions), &isnull));

	table_close(extensions, AccessShareLock);
	is_current = strcmp(version, EXTENSION_VERSION) == 0;
	if (!is_current)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("extension " EXTENSION_NAME " is at version %s, but its library is at %s",
						version, EXTENSION_VERSION),
				 errhint("Run ALTER EXTENSION " EXTENSION_NAME " UPDATE, or install the library of "
						 "that version.")));
}

Oid
internal_table_oid(const char *name)
{
	Oid relid = get_relname_relid(name, get_namespace_oid(SCHEMA_NAME, false));

	if (!OidIsValid(relid))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("internal table \"%s.%s\" does not exist", SCHEMA_NAME, name)));
	return relid;
}

Relation
internal_table_open(const char *name, LOCKMODE lock)
{
	Relation table = table_open(internal_table_oid(name), lock);

	check_extension_version();
	return table;
}

/* Hooks run in every database, also where the extension is absent, or not yet whole. */
bool
is_installed(void)
{
	return OidIsValid(get_am_oid(ACCESS_METHOD_NAME, true)) && !IsBinaryUpgrade &&
		   !(creating_extension &&
			 CurrentExtensionObject == get_extension_oid(EXTENSION_NAME, true));
}

bool
is_stream_method(Oid access_method)
{
	return OidIsValid(access_method) && access_method != HEAP_TABLE_AM_OID &&
		   access_method == get_am_oid(ACCESS_METHOD_NAME, true);
}

/* The relation's pg_class row, or zeroes if there is none. It takes no lock. */
static FormData_pg_class
class_of(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	FormData_pg_class class = {0};

	if (HeapTupleIsValid(tuple))
	{
		memcpy(&class, GETSTRUCT(tuple), CLASS_TUPLE_SIZE);
		ReleaseSysCache(tuple);
	}
	return class;
}

/* A stream is a table with our access method, and a query a materialized view. Else 0. */
char
stream_relkind(Oid relid)
{
	FormData_pg_class class = class_of(relid);

	return RELKIND_HAS_STORAGE(class.relkind) && is_stream_method(class.relam) ? class.relkind
																			   : '\0';
}

Oid
relation_method(Oid relid)
{
	return class_of(relid).relam;
}

bool
is_stream(Oid relid)
{
	return stream_relkind(relid) == RELKIND_RELATION;
}

bool
is_query(Oid relid)
{
	return stream_relkind(relid) == RELKIND_MATVIEW;
}

/* Is it in the extension's schema? */
bool
is_internal(Oid relid)
{
	Oid schema = class_of(relid).relnamespace;

	return OidIsValid(schema) && schema == get_namespace_oid(SCHEMA_NAME, true);
}

/* All streams, or all queries. With no snapshot, as committed now. */
List *
stream_relations(char relkind, Snapshot snapshot)
{
	Relation classes = table_open(RelationRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(classes, ClassOidIndexId, true, snapshot, 0, NULL);
	List *found = NIL;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);

		if (class->relkind == relkind && is_stream_method(class->relam))
			found = lappend_oid(found, class->oid);
	}
	systable_endscan(scan);
	table_close(classes, AccessShareLock);
	return found;
}

/* False for an OID that is no relation's. */
bool
is_unlogged(Oid relid)
{
	return class_of(relid).relpersistence == RELPERSISTENCE_UNLOGGED;
}

Oid
relation_owner(Oid relid)
{
	return class_of(relid).relowner;
}

char *
qualified_name(Oid relid)
{
	FormData_pg_class class = class_of(relid);

	if (!OidIsValid(class.oid))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", relid)));
	return quote_qualified_identifier(get_namespace_name(class.relnamespace),
									  NameStr(class.relname));
}

RangeVar *
relation_name(const char *name)
{
	return makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name)));
}

/* The objects in one catalog that depend on an object directly. */
List *
dependents_of(Oid catalog, Oid object, Oid dependent_catalog)
{
	Relation dependencies = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	List *dependents = NIL;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(catalog));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(object));

	SysScanDesc scan =
		systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, lengthof(keys), keys);

	while ((tuple = systable_getnext(scan)) != NULL)
		if (((Form_pg_depend) GETSTRUCT(tuple))->classid == dependent_catalog)
			dependents =
				list_append_unique_oid(dependents, ((Form_pg_depend) GETSTRUCT(tuple))->objid);
	systable_endscan(scan);
	table_close(dependencies, AccessShareLock);
	return dependents;
}

/* The relation's reloptions array, or 0. */
Datum
relation_options(Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	bool isnull = true;
	Datum stored = tuple ? SysCacheGetAttr(RELOID, tuple, Anum_pg_class_reloptions, &isnull) : 0;

	return isnull ? 0 : stored;
}

/* May the current role see all of its rows? */
bool
may_read(Oid relid)
{
	bool missing = false;

	return pg_class_aclcheck_ext(relid, GetUserId(), ACL_SELECT, &missing) == ACLCHECK_OK &&
		   check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED;
}
