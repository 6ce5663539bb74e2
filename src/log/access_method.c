/* The relation's own file stays empty: its rows are in the log, under its OID. */
#include "postgres.h"

#include "access/multixact.h"
#include "access/tableam.h"
#include "catalog/pg_publication.h"
#include "catalog/storage.h"
#include "catalog/storage_xlog.h"
#include "optimizer/plancat.h"
#include "pgstat.h"
#include "storage/smgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/definition.h"
#include "catalog/internal.h"
#include "compat.h"
#include "log/access_method.h"
#include "log/missing_values.h"
#include "log/stream_scan.h"
#include "log/writer.h"

/* Streams keep no statistics; this steers the planner away from rescanning one. */
#define ASSUMED_ROWS 100000

void
refuse_on_stream(Oid relid, const char *operation, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("%s is not supported on %s \"%s\"", operation,
						   is_query(relid) ? "continuous query" : "stream", get_rel_name(relid)),
					errhint("%s", hint)));
}

void
refuse_row_change(Oid relid, const char *operation)
{
	refuse_on_stream(
		relid, operation,
		"A stream only takes new rows. Old ones leave by its retention or by TRUNCATE.");
}

static const TupleTableSlotOps *
slot_callbacks(Relation relation)
{
	return &TTSOpsVirtual;
}

static void
insert_many(Relation relation, TupleTableSlot **slots, int count, CommandId command, int options,
			struct BulkInsertStateData *bulk)
{
	writer_insert(relation, slots, count, command);
	pgstat_count_heap_insert(relation, count);
}

static void
insert_one(Relation relation, TupleTableSlot *slot, CommandId command, int options,
		   struct BulkInsertStateData *bulk)
{
	insert_many(relation, &slot, 1, command, options, bulk);
}

static TM_Result
delete_row(Relation relation, ItemPointer tid, CommandId command, Snapshot snapshot,
		   Snapshot crosscheck, bool wait, TM_FailureData *failure, bool changing_partition)
{
	refuse_row_change(RelationGetRelid(relation), "DELETE");
}

static TM_Result
update_row(Relation relation, ItemPointer tid, TupleTableSlot *slot, CommandId command,
		   Snapshot snapshot, Snapshot crosscheck, bool wait, TM_FailureData *failure,
		   LockTupleMode *mode, TU_UpdateIndexes *update_indexes)
{
	refuse_row_change(RelationGetRelid(relation), "UPDATE");
}

static TM_Result
lock_row(Relation relation, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
		 CommandId command, LockTupleMode mode, LockWaitPolicy policy, uint8 flags,
		 TM_FailureData *failure)
{
	refuse_row_change(RelationGetRelid(relation), "row locking");
}

static bool
fetch_row(Relation relation, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot)
{
	refuse_on_stream(RelationGetRelid(relation), "fetching a row again",
					 "Read it in a MATERIALIZED common table expression.");
}

/* Subscribers are not told of streams, but would be sent this, and stop. */
static void
refuse_if_published(Relation stream)
{
	PublicationDesc published;

	RelationBuildPublicationDesc(stream, &published);
	if (published.pubactions.pubtruncate)
		refuse_on_stream(RelationGetRelid(stream), "TRUNCATE",
						 "A publication of all tables, of its schema or of its parent covers it. "
						 "Leave 'truncate' out of that publication's \"publish\" option.");
}

static void
truncate_stream(Relation stream)
{
	refuse_if_published(stream);
	writer_truncate(stream);
}

/* Called to create the relation, when it has no pg_class row yet, and by TRUNCATE. */
static void
set_new_file(Relation relation, const RelFileNode *file, char persistence,
			 TransactionId *frozen_xid, MultiXactId *min_multixact)
{
	SMgrRelation storage = RelationCreateStorage(*file, persistence, true);

	if (persistence == RELPERSISTENCE_UNLOGGED)
	{
		smgrcreate(storage, INIT_FORKNUM, false);
		log_smgrcreate(file, INIT_FORKNUM);
		smgrimmedsync(storage, INIT_FORKNUM);
	}
	smgrclose(storage);
	*frozen_xid = InvalidTransactionId;
	*min_multixact = InvalidMultiXactId;
	if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(RelationGetRelid(relation))))
		truncate_stream(relation);
}

static void
move_file(Relation relation, const RelFileNode *file)
{
	refuse_on_stream(RelationGetRelid(relation), "SET TABLESPACE",
					 "The rows of all streams are in the table stream.log. Move that.");
}

/* VACUUM FULL has nothing to copy. */
static void
copy_for_cluster(Relation from, Relation to, Relation index, bool use_sort,
				 TransactionId oldest_xmin, TransactionId *xid_cutoff, MultiXactId *multi_cutoff,
				 double *tuples, double *vacuumed, double *recently_dead)
{
	missing_values_preserve(from);
	*xid_cutoff = InvalidTransactionId;
	*multi_cutoff = InvalidMultiXactId;
}

static void
vacuum(Relation relation, struct VacuumParams *params, BufferAccessStrategy strategy)
{
	pgstat_report_vacuum(RelationGetRelid(relation), false, 0, 0);
}

static bool
analyze_block(TableScanDesc scan, ANALYZED_BLOCKS)
{
	return false;
}

static bool
needs_toast_table(Relation relation)
{
	return false;
}

static void
estimate_size(Relation relation, int32 *widths, BlockNumber *pages, double *tuples,
			  double *all_visible)
{
	*tuples = ASSUMED_ROWS;
	*pages = (BlockNumber) ((int64) ASSUMED_ROWS * get_rel_data_width(relation, widths) / BLCKSZ);
	*all_visible = 0;
}

/* The callbacks left out need an index or a kind of scan, both of which are refused. */
static const TableAmRoutine stream_methods = {
	.type = T_TableAmRoutine,
	.slot_callbacks = slot_callbacks,
	.scan_begin = stream_scan_begin,
	.scan_end = stream_scan_end,
	.scan_rescan = stream_scan_restart,
	.scan_getnextslot = stream_scan_next,
	.parallelscan_estimate = table_block_parallelscan_estimate,
	.parallelscan_initialize = table_block_parallelscan_initialize,
	.parallelscan_reinitialize = table_block_parallelscan_reinitialize,
	.tuple_fetch_row_version = fetch_row,
	.tuple_insert = insert_one,
	.multi_insert = insert_many,
	.tuple_delete = delete_row,
	.tuple_update = update_row,
	.tuple_lock = lock_row,
	.relation_set_new_filenode = set_new_file,
	.relation_nontransactional_truncate = truncate_stream,
	.relation_copy_data = move_file,
	.relation_copy_for_cluster = copy_for_cluster,
	.relation_vacuum = vacuum,
	.scan_analyze_next_block = analyze_block,
	.relation_size = table_block_relation_size,
	.relation_needs_toast_table = needs_toast_table,
	.relation_estimate_size = estimate_size,
};

SQL_FUNCTION(stream_handler)
{
	PG_RETURN_POINTER(&stream_methods);
}
