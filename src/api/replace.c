/* Gives an existing query another SELECT. */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/tablecmds.h"
#include "commands/view.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "catalog/internal.h"
#include "catalog/progress.h"
#include "catalog/status.h"
#include "catalog/triggers.h"
#include "log/log.h"
#include "log/writer.h"

#define RECREATE_HINT "Call stream.drop_query() and create it again."

static bool
has_columns(Query *select, TupleDesc desc)
{
	ListCell *cell;

	foreach(cell, select->targetList)
	{
		TargetEntry *target = lfirst(cell);
		Form_pg_attribute column = TupleDescAttr(desc, target->resno - 1);

		if (!target->resjunk &&
			(target->resno > desc->natts || namestrcmp(&column->attname, target->resname) != 0 ||
			 column->atttypid != exprType((Node *) target->expr) ||
			 column->attcollation != exprCollation((Node *) target->expr)))
			return false;
	}
	return ExecCleanTargetListLength(select->targetList) == desc->natts;
}

/* The new definition starts from its tables as they are now, and would skip these changes. */
static void
refuse_unseen_changes(const QueryDefinition *previous)
{
	Log log = log_open(false, AccessShareLock, SnapshotSelf);
	QueryStatus status;
	ListCell *cell;

	status_read(previous->query, &status);

	int64 seen = Max(status.visible_through, progress_get(previous).position);

	foreach(cell, list_difference_oid(previous->log_ids, previous->inputs))
		if (writer_has_written(lfirst_oid(cell)) ||
			log_first_key(&log, lfirst_oid(cell), LOG_COMMIT, seen + 1) != TIME_NEVER)
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("the query has yet to see some changes to a table that it reads"),
					 errhint("Let it catch up with stream.sync(), or pass force => true.")));
	log_close(&log);
}

/* Its retained output, its grants and its into_table are all in terms of its columns. */
Relation
replace_select(const QueryDefinition *previous, Query *select, const QueryPlan *plan, bool force)
{
	Relation relation = table_open(previous->query, NoLock);
	List *readers = definitions_reading(previous->query);

	if (!has_columns(select, RelationGetDescr(relation)) ||
		plan->root->is_stream != previous->yields_stream || plan->time_type != previous->time_type)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			 errmsg(
				 "replacing a continuous query cannot change its columns, its kind or its time type"),
			 errhint(RECREATE_HINT)));
	if (readers != NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("cannot replace a continuous query that %s reads",
							   qualified_name(((QueryDefinition *) linitial(readers))->query)),
						errhint("Drop that query first.")));
	CheckTableNotInUse(relation, "stream.create_query()");
	triggers_drop(previous->query);
	if (!force)
		refuse_unseen_changes(previous);
	definition_delete(previous->query);
	StoreViewQuery(previous->query, copyObject(select), true);
	CommandCounterIncrement();
	return relation;
}
