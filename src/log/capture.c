#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/internal.h"
#include "compat.h"
#include "log/capture.h"
#include "log/log.h"
#include "log/sequencer.h"
#include "log/writer.h"

typedef struct Capture
{
	Oid id;
	Batch *rows; /* in the table's shape, with the columns that are not used marked as dropped */
} Capture;

typedef void (*RowsConsumer)(Capture *capture);

static Capture *
describe_capture(Oid id, Relation table, List *columns)
{
	Capture *capture = palloc(sizeof(Capture));
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(table));

	for (int i = 0; i < desc->natts; i++)
		TupleDescAttr(desc, i)->attisdropped = !list_member_int(columns, i + 1);
	*capture = (Capture){id, batch_create(desc)};
	return capture;
}

static void
add_row(Capture *capture, TupleTableSlot *slot, int64 weight)
{
	Batch *rows = capture->rows;
	int row = batch_append_slot(rows, slot);

	rows->weights[row] = weight;
	for (int i = 0; i < rows->desc->natts; i++)
		rows->columns[i].nulls[row] |= TupleDescAttr(rows->desc, i)->attisdropped;
	batch_own_values(rows, row);
}

/* The caller's lock keeps others from changing the table, so the latest rows are all there are. */
static void
scan_table(Capture *capture, Relation table, int64 weight, RowsConsumer consume)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(table, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		add_row(capture, slot, weight);
		if (batch_is_full(capture->rows))
			consume(capture);
	}
	consume(capture);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
}

static void
log_changes(Capture *capture)
{
	writer_log_changes(capture->id, capture->rows);
	batch_reset(capture->rows);
}

static void
log_snapshot_part(Capture *capture)
{
	Log log = log_open(false, RowExclusiveLock, NULL);
	Chunk *chunk = chunk_pack(capture->rows, CHUNK_WEIGHTS);

	log_append(&log,
			   &(LogEntry){capture->id, LOG_SNAPSHOT, .key = sequencer_floor(),
						   .byte_count = VARSIZE(chunk)},
			   chunk);
	log_close(&log);
	pfree(chunk);
	batch_reset(capture->rows);
}

/* Replaces any earlier snapshot. It has at least one part, and includes all commits so far. */
void
capture_snapshot(Oid capture, Oid table, List *columns)
{
	Relation relation = table_open(table, ShareLock);
	Log log = log_open(false, RowExclusiveLock, SnapshotSelf);

	log_delete(&log, capture, LOG_SNAPSHOT, 0, PG_INT64_MAX, PG_INT64_MAX);
	log_close(&log);
	scan_table(describe_capture(capture, relation, columns), relation, 1, log_snapshot_part);
	table_close(relation, NoLock);
}

/* The arguments are the capture's ID and its columns. It fires for replicated changes too. */
static void
create_trigger(Oid table, Oid query, List *arguments, bool for_rows)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);
	ObjectAddress owner;

	statement->trigname = CAPTURE_TRIGGER_NAME;
	statement->funcname = list_make2(makeString(SCHEMA_NAME), makeString("capture"));
	statement->args = arguments;
	statement->row = for_rows;
	statement->timing = for_rows ? TRIGGER_TYPE_AFTER : TRIGGER_TYPE_BEFORE;
	statement->events = for_rows ? TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE
								 : TRIGGER_TYPE_TRUNCATE;

	ObjectAddress trigger =
		CreateTriggerFiringOn(statement, NULL, table, InvalidOid, InvalidOid, InvalidOid,
							  InvalidOid, InvalidOid, NULL, true, false, TRIGGER_FIRES_ALWAYS);

	ObjectAddressSet(owner, RelationRelationId, query);
	recordDependencyOn(&trigger, &owner, DEPENDENCY_AUTO);
	CommandCounterIncrement();
}

/* Returns its ID, which is no relation's OID. The triggers go when the query does. */
Oid
capture_create(Oid table, List *columns, Oid query)
{
	Relation classes = table_open(RelationRelationId, AccessShareLock);
	Oid id = GetNewOidWithIndex(classes, ClassOidIndexId, Anum_pg_class_oid);
	List *arguments = list_make1(makeString(psprintf("%u", id)));
	ListCell *cell;

	table_close(classes, AccessShareLock);
	foreach(cell, columns)
		arguments = lappend(arguments, makeString(psprintf("%d", lfirst_int(cell))));
	create_trigger(table, query, arguments, true);
	create_trigger(table, query, arguments, false);
	capture_snapshot(id, table, columns);
	return id;
}

void
captures_drop(Oid query)
{
	ObjectAddresses *triggers = new_object_addresses();
	ListCell *cell;

	foreach(cell, dependents_of(RelationRelationId, query, TriggerRelationId))
		add_exact_object_address(&(ObjectAddress){TriggerRelationId, lfirst_oid(cell), 0},
								 triggers);
	performMultipleDeletions(triggers, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}

static Capture *
capture_of(FunctionCallInfo fcinfo)
{
	TriggerData *event = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !event->tg_trigger->tgisinternal)
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("only stream.create_query() can use stream.capture()")));
	if (fcinfo->flinfo->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
		char **arguments = event->tg_trigger->tgargs;
		List *columns = NIL;

		for (int i = 1; i < event->tg_trigger->tgnargs; i++)
			columns = lappend_int(columns, pg_strtoint32(arguments[i]));
		fcinfo->flinfo->fn_extra =
			describe_capture(atooid(arguments[0]), event->tg_relation, columns);
		MemoryContextSwitchTo(caller);
	}
	return fcinfo->flinfo->fn_extra;
}

SQL_FUNCTION(stream_capture)
{
	Capture *capture = capture_of(fcinfo);
	TriggerData *event = (TriggerData *) fcinfo->context;

	batch_reset(capture->rows);
	if (TRIGGER_FIRED_BY_TRUNCATE(event->tg_event))
		scan_table(capture, event->tg_relation, -1, log_changes);
	else
		add_row(capture, event->tg_trigslot, TRIGGER_FIRED_BY_INSERT(event->tg_event) ? 1 : -1);
	if (TRIGGER_FIRED_BY_UPDATE(event->tg_event))
		add_row(capture, event->tg_newslot, 1);
	log_changes(capture);
	return PointerGetDatum(NULL);
}
