#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "commands/seclabel.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "catalog/definition.h"
#include "catalog/internal.h"
#include "catalog/label.h"
#include "catalog/record.h"
#include "catalog/record_json.h"
#include "engine/format.h"

#define LABEL_FORMAT 1

static Jsonb *
parse_label(const char *label)
{
	Jsonb *fields = fields_parse(label);

	check_format("query label", fields_integer(fields, "format"), LABEL_FORMAT);
	return fields;
}

/* What a user writes here is checked when the query starts. */
static void
check_label(const ObjectAddress *object, const char *label)
{
	if (object->classId != RelationRelationId || object->objectSubId != 0 ||
		!is_query(object->objectId) ||
		(!IsBinaryUpgrade && definition_find(object->objectId) != NULL))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("only a continuous query that is being restored takes this label")));
	if (label != NULL)
		parse_label(label);
}

void
label_install(void)
{
	register_label_provider(EXTENSION_NAME, check_label);
}

void
label_store(Oid query)
{
	Relation table = internal_table_open("definitions", AccessShareLock);
	const char *fields = record_to_json(table, record_find(table, query, NULL));
	const char *label = psprintf("{\"format\": \"%d\", %s", LABEL_FORMAT, fields + 1);

	SetSecurityLabel(&(ObjectAddress){RelationRelationId, query, 0}, EXTENSION_NAME, label);
	table_close(table, AccessShareLock);
	CommandCounterIncrement();
}

/* NULL if it has none. */
Jsonb *
label_read(Oid query)
{
	const char *label =
		GetSecurityLabel(&(ObjectAddress){RelationRelationId, query, 0}, EXTENSION_NAME);

	return label != NULL ? parse_label(label) : NULL;
}

/* They hold the names of into_tables. */
void
labels_follow_renames(void)
{
	ListCell *cell;

	CommandCounterIncrement();
	foreach(cell, definition_list())
	{
		const QueryDefinition *definition = lfirst(cell);
		Jsonb *label = label_read(definition->query);
		const char *name = label != NULL ? fields_text(label, "into_table") : NULL;

		if (name == NULL || strcmp(name, qualified_name(definition->into_table)) == 0)
			continue;
		LockRelationOid(definition->query, ShareUpdateExclusiveLock);
		if (is_query(definition->query))
			label_store(definition->query);
	}
}
