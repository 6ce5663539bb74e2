/*
 * VACUUM FULL clears these values, since it has written them into a table's rows. A stream's rows
 * are not rewritten, so they are put back before it commits.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tupdesc_details.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "engine/batch.h"
#include "log/missing_values.h"

static List *saved_columns; /* pg_attribute rows */

/* Rows from before ADD COLUMN read as the column's default, as they do in a table. */
TupleDesc
with_missing_values(TupleDesc source, TupleDesc stream, const AttrNumber *attnums)
{
	TupleDesc desc = CreateTupleDescCopy(source);

	desc->constr = palloc0(sizeof(TupleConstr));
	desc->constr->missing = palloc0(sizeof(AttrMissing) * desc->natts);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		bool isnull;
		Datum value = getmissingattr(stream, attnums[i], &isnull);

		attribute->atthasmissing = !isnull;
		if (!isnull)
			desc->constr->missing[i] =
				(AttrMissing){true, datumCopy(plain_value(attribute, value), attribute->attbyval,
											  attribute->attlen)};
	}
	return desc;
}

void
missing_values_preserve(Relation stream)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	TupleDesc desc = RelationGetDescr(stream);

	for (int i = 0; i < desc->natts; i++)
		if (TupleDescAttr(desc, i)->atthasmissing)
			saved_columns = lappend(
				saved_columns, SearchSysCacheCopyAttNum(RelationGetRelid(stream), (int16) (i + 1)));
	MemoryContextSwitchTo(caller);
}

static void
restore_column(HeapTuple saved)
{
	Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(saved);
	Relation catalog = table_open(AttributeRelationId, RowExclusiveLock);

	CommandCounterIncrement();
	CatalogTupleUpdate(catalog, &SearchSysCacheCopyAttNum(column->attrelid, column->attnum)->t_self,
					   saved);
	table_close(catalog, RowExclusiveLock);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_COMMIT)
		foreach(cell, saved_columns)
			restore_column(lfirst(cell));
	saved_columns = NIL;
}

void
missing_values_install(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
}
