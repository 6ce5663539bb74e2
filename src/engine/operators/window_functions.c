/*
 * Window functions: each row, followed by the values of functions whose windows are partitioned
 * and ordered alike. PostgreSQL's executor recomputes a touched partition whole, and the rows
 * whose values changed are emitted.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"

#include "engine/sorted_partitions.h"
#include "engine/statement.h"

/* A TreeRow's payload is an array of MinimalTuples: the values for each copy that is shown. */
typedef struct WindowFunctions
{
	SortedPartitions sorted;
	Statement *statement;
	Batch *results; /* of the partition being settled, in its order */
	int next_result;
	TupleTableSlot *writer;
	TupleTableSlot *reader;
} WindowFunctions;

static void
give_to_statement(TreeRow *node, void *statement)
{
	for (int64 copy = 0; copy < node->copies; copy++)
		statement_add_values(statement, node->row.values, node->row.nulls);
}

static MinimalTuple
take_result(WindowFunctions *functions)
{
	batch_store_row(functions->results, functions->next_result++, functions->writer);
	return ExecCopySlotMinimalTuple(functions->writer);
}

static void
emit_with_result(WindowFunctions *functions, const TreeRow *node, MinimalTuple result, int64 weight)
{
	TupleTableSlot *slot = ExecStoreMinimalTuple(result, functions->reader, false);

	slot_getallattrs(slot);
	sorted_partitions_emit(&functions->sorted, node->row,
						   (RowValues){slot->tts_values, slot->tts_isnull}, weight);
}

/* Either result may be NULL. Returns the one to keep for that copy of the row. */
static MinimalTuple
replace_result(WindowFunctions *functions, const TreeRow *node, MinimalTuple old, MinimalTuple new)
{
	if (old != NULL && new != NULL && old->t_len == new->t_len &&memcmp(old, new, old->t_len) == 0)
		return old;
	if (old != NULL)
	{
		emit_with_result(functions, node, old, -1);
		pfree(old);
	}
	if (new == NULL)
		return NULL;

	MinimalTuple kept = MemoryContextAlloc(functions->sorted.op.meter->context, new->t_len);

	emit_with_result(functions, node, memcpy(kept, new, new->t_len), 1);
	return kept;
}

static void
update_results(TreeRow *node, void *arg)
{
	WindowFunctions *functions = arg;
	MinimalTuple *old = node->payload;
	MinimalTuple *new = old;

	if (node->copies != node->shown)
		new = node->copies == 0 ? NULL
								: MemoryContextAllocHuge(functions->sorted.op.meter->context,
														 sizeof(MinimalTuple) * node->copies);
	for (int64 copy = 0; copy < node->copies; copy++)
		new[copy] = replace_result(functions, node, copy < node->shown ? old[copy] : NULL,
								   take_result(functions));
	for (int64 copy = node->copies; copy < node->shown; copy++)
		replace_result(functions, node, old[copy], NULL);
	if (old != NULL && old != new)
		pfree(old);
	node->payload = new;
}

static void
window_functions_settle(SortedPartitions *sorted, Partition *partition)
{
	WindowFunctions *functions = (WindowFunctions *) sorted;

	row_tree_visit(partition->rows, give_to_statement, functions->statement);
	statement_run(functions->statement, functions->results);
	functions->next_result = 0;
	row_tree_visit(partition->rows, update_results, functions);
	batch_reset(functions->results);
	row_tree_show(sorted->order, &partition->rows, 0, row_tree_count(partition->rows), NULL, NULL);
}

/* The calls, and then the columns that the sort keys refer to. */
static List *
statement_targets(List *calls, List *keys, TupleDesc input)
{
	List *targets = NIL;
	List *references = NIL;
	ListCell *cell;

	foreach(cell, calls)
		targets =
			lappend(targets, makeTargetEntry(lfirst(cell), list_length(targets) + 1, NULL, false));
	foreach(cell, keys)
		references =
			list_append_unique_int(references, lfirst_node(SortGroupClause, cell)->tleSortGroupRef);
	foreach(cell, references)
	{
		Form_pg_attribute column = TupleDescAttr(input, lfirst_int(cell) - 1);
		Var *var = makeVar(1, lfirst_int(cell), column->atttypid, column->atttypmod,
						   column->attcollation, 0);
		TargetEntry *target = makeTargetEntry((Expr *) var, list_length(targets) + 1, NULL, true);

		target->ressortgroupref = lfirst_int(cell);
		targets = lappend(targets, target);
	}
	return targets;
}

/* "frames" are the WindowClauses of the calls, with no partition and the ordering's keys. */
Operator *
window_functions_create(Operator *input, Ordering ordering, List *calls, List *frames,
						TupleDesc desc, Removal removal)
{
	static const PartitionMethods methods = {.name = "window functions",
											 .settle = window_functions_settle};
	WindowFunctions *functions =
		sorted_partitions_create(&methods, sizeof(WindowFunctions), input, desc, ordering, removal);
	TupleDesc results = ExecTypeFromExprList(calls);

	functions->statement =
		statement_create(input->desc, statement_targets(calls, ordering.keys, input->desc), frames);
	functions->results = batch_create(results);
	functions->writer = MakeSingleTupleTableSlot(results, &TTSOpsVirtual);
	functions->reader = MakeSingleTupleTableSlot(results, &TTSOpsMinimalTuple);
	return &functions->sorted.op;
}
