#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "engine/sorted_partitions.h"

typedef struct Transfer
{
	SortedPartitions *sorted;
	Archive *archive;
} Transfer;

void
sorted_partitions_emit(SortedPartitions *sorted, RowValues row, RowValues appended, int64 weight)
{
	if (sorted->muted)
		return;

	Batch *batch = weight > 0 ? sorted->entering : sorted->op.out;
	int position = batch_add_row(batch, sorted->instant, weight, 0);
	int natts = sorted->input->natts;

	for (int i = 0; i < batch->desc->natts; i++)
	{
		batch->columns[i].values[position] = i < natts ? row.values[i] : appended.values[i - natts];
		batch->columns[i].nulls[position] = i < natts ? row.nulls[i] : appended.nulls[i - natts];
	}
	if (weight < 0)
	{
		batch_own_values(batch, position);
		operator_send_if_full(&sorted->op);
	}
}

static void
touch(SortedPartitions *sorted, Partition *partition)
{
	if (partition->touched)
		return;
	partition->touched = true;
	partition->next_touched = NULL;
	*sorted->touched_end = partition;
	sorted->touched_end = &partition->next_touched;
}

/* Applies a change to sorted->row. Comparisons may leave garbage. */
static void
apply(SortedPartitions *sorted, Partition *partition, int64 copies)
{
	MemoryContext caller = MemoryContextSwitchTo(sorted->scratch);

	touch(sorted, partition);
	if (sorted->methods->change != NULL)
		sorted->methods->change(sorted, partition, sorted->row, copies);
	else
		row_tree_add(sorted->order, &partition->rows, sorted->row, copies);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sorted->scratch);
}

static void
sorted_flush(Operator *op)
{
	SortedPartitions *sorted = (SortedPartitions *) op;

	if (sorted->touched == NULL)
		return;

	MemoryContext caller = MemoryContextSwitchTo(sorted->scratch);

	while (sorted->touched != NULL)
	{
		Partition *partition = sorted->touched;

		CHECK_FOR_INTERRUPTS();
		sorted->touched = partition->next_touched;
		partition->touched = false;
		sorted->methods->settle(sorted, partition);
		if (partition->rows == NULL)
			row_set_remove(sorted->partitions, partition);
		MemoryContextReset(sorted->scratch);
	}
	MemoryContextSwitchTo(caller);
	sorted->touched_end = &sorted->touched;
	operator_emit(op, sorted->entering, 0, sorted->entering->rows);
	operator_send(op);
	batch_reset(sorted->entering);
}

static void
sorted_push(Operator *op, const Batch *batch)
{
	SortedPartitions *sorted = (SortedPartitions *) op;

	for (int row = 0; row < batch->rows; row++)
	{
		if (op->every_instant && batch->instants[row] != sorted->instant)
			sorted_flush(op);
		sorted->instant = batch->instants[row];
		for (int i = 0; i < sorted->input->natts; i++)
		{
			sorted->row.values[i] = batch->columns[i].values[row];
			sorted->row.nulls[i] = batch->columns[i].nulls[row];
		}
		apply(sorted, row_set_enter(sorted->partitions, batch, row), batch->weights[row]);
	}
}

static void
sorted_advance(Operator *op, Clock clock)
{
	if (operator_must_settle(op, clock, ((SortedPartitions *) op)->instant))
		sorted_flush(op);
}

/* If rows can leave, the input has retracted them all already. */
static void
sorted_clear(Operator *op, int64 instant)
{
	SortedPartitions *sorted = (SortedPartitions *) op;
	uint32 cursor = 0;
	Partition *partition;

	sorted->instant = instant;
	while (sorted->only_grows && (partition = row_set_next(sorted->partitions, &cursor)) != NULL)
	{
		row_tree_remove_all(sorted->order, &partition->rows);
		row_tree_remove_all(sorted->order, &partition->peer_groups);
		touch(sorted, partition);
	}
	sorted_flush(op);
}

static void
persist_values(Archive *archive, TupleDesc desc, RowValues row)
{
	archive_bytes(archive, row.nulls, desc->natts);
	for (int i = 0; i < desc->natts; i++)
		if (!row.nulls[i])
			archive_datum(archive, TupleDescAttr(desc, i), &row.values[i]);
}

static void
save_row(TreeRow *node, void *arg)
{
	Transfer *transfer = arg;

	archive_field(transfer->archive, node->copies);
	persist_values(transfer->archive, transfer->sorted->input, node->row);
}

/* A count of no copies ends the partition. */
static void
persist_partition(void *payload, Archive *archive, void *arg)
{
	SortedPartitions *sorted = arg;
	Partition *partition = payload;
	int64 copies = 0;

	if (!archive->loading)
		row_tree_visit(partition->rows, save_row, &(Transfer){sorted, archive});
	while (archive_field(archive, copies), copies > 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(sorted->scratch);

		persist_values(archive, sorted->input, sorted->row);
		MemoryContextSwitchTo(caller);
		apply(sorted, partition, copies);
	}
}

/* Only the input is stored: what was emitted follows from it. */
static void
sorted_persist(Operator *op, Archive *archive)
{
	SortedPartitions *sorted = (SortedPartitions *) op;

	row_set_persist(sorted->partitions, archive, persist_partition, sorted);
	sorted->muted = true;
	sorted_flush(op);
	sorted->muted = false;
}

void *
sorted_partitions_create(const PartitionMethods *methods, Size size, Operator *input,
						 TupleDesc desc, Ordering ordering, Removal removal)
{
	OperatorMethods *operator_methods = palloc(sizeof(OperatorMethods));

	*operator_methods = (OperatorMethods){.name = methods->name,
										  .push = sorted_push,
										  .advance = sorted_advance,
										  .flush = sorted_flush,
										  .clear = sorted_clear,
										  .persist = sorted_persist};

	SortedPartitions *sorted = operator_create(operator_methods, size, input, desc);
	int natts = input->desc->natts;

	sorted->methods = methods;
	sorted->input = input->desc;
	sorted->only_grows = removal == REMOVAL_NONE;
	sorted->order = row_order_create(input->desc, ordering.keys, true);
	sorted->partitions = row_set_create(
		key_create(input->desc, ordering.partition, KEY_BY_OPERATOR), sizeof(Partition));
	sorted->touched_end = &sorted->touched;
	sorted->instant = TIME_BEGINNING;
	sorted->entering = batch_create(desc);
	sorted->row = (RowValues){palloc(sizeof(Datum) * natts), palloc(natts)};
	sorted->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream sorting", ALLOCSET_DEFAULT_SIZES);
	return sorted;
}
