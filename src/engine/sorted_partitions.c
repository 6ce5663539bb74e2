#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "engine/pool.h"
#include "engine/prefetch.h"
#include "engine/sorted_partitions.h"

#define LOOKAHEAD ((Size) 4)
#define ENTERING_ROWS 256

typedef struct Transfer
{
	SortedPartitions *sorted;
	Archive *archive;
} Transfer;

void
sorted_partitions_emit(SortedPartitions *sorted, RowValues row, const NullableDatum *appended,
					   int64 weight)
{
	if (sorted->muted)
		return;

	Batch *batch = weight > 0 ? sorted->entering : sorted->op.out;
	int position = batch_add_row(batch, sorted->instant, weight, 0);
	int natts = sorted->input->natts;

	for (int i = 0; i < batch->desc->natts; i++)
	{
		batch->columns[i].values[position] = i < natts ? row.values[i] : appended[i - natts].value;
		batch->columns[i].nulls[position] = i < natts ? row.nulls[i] : appended[i - natts].isnull;
	}
	if (weight < 0)
	{
		if (sorted->emits_references)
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
	if (sorted->ntouched == sorted->touched_capacity)
	{
		sorted->touched_capacity *= 2;
		sorted->touched = pool_realloc(sorted->order->context, sorted->touched,
									   sizeof(Partition *) * sorted->touched_capacity);
	}
	sorted->touched[sorted->ntouched++] = partition;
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

/* Each load needs the one before it, so they are started at different distances. */
static void
prefetch_touched(const SortedPartitions *sorted, Size next)
{
	if (next + 3 * LOOKAHEAD >= sorted->ntouched)
		return;
	prefetch_memory(sorted->touched[next + 3 * LOOKAHEAD]);
	row_tree_prefetch_root(sorted->touched[next + 2 * LOOKAHEAD]->rows);
	row_tree_prefetch(sorted->order, sorted->touched[next + LOOKAHEAD]->rows);
}

static void
release_entering(SortedPartitions *sorted)
{
	operator_emit(&sorted->op, sorted->entering, 0, sorted->entering->rows);
	operator_send(&sorted->op);
	batch_reset(sorted->entering);
}

static void
sorted_flush(Operator *op)
{
	SortedPartitions *sorted = (SortedPartitions *) op;

	if (sorted->ntouched == 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(sorted->scratch);

	for (Size i = 0; i < sorted->ntouched; i++)
	{
		Partition *partition = sorted->touched[i];

		CHECK_FOR_INTERRUPTS();
		prefetch_touched(sorted, i);
		partition->touched = false;
		sorted->methods->settle(sorted, partition);
		if (partition->rows == NULL)
			row_set_remove(sorted->partitions, partition);
		if (sorted->entering->rows >= ENTERING_ROWS && !sorted->key_moves)
			release_entering(sorted);
		MemoryContextReset(sorted->scratch);
	}
	MemoryContextSwitchTo(caller);
	sorted->ntouched = 0;
	release_entering(sorted);
}

/* For up to ROW_SET_STRIDE rows, whose cache misses overlap. */
static void
apply_stride(SortedPartitions *sorted, const Batch *batch, int from, int count)
{
	char *found[ROW_SET_STRIDE];

	row_set_enter_all(sorted->partitions, batch, from, count, found);
	for (int row = 0; row < count; row++)
		row_tree_prefetch_root(((Partition *) found[row])->rows);
	if (sorted->reserves != NULL && row_set_count(sorted->reserves) > 0)
		row_set_prefetch(sorted->reserves, batch, from, count);
	for (int row = 0; row < count; row++)
		if (((Partition *) found[row])->overflow == NULL)
			row_tree_prefetch_change(sorted->order, ((Partition *) found[row])->rows,
									 batch->weights[from + row] > 0);
	for (int row = 0; row < count; row++)
	{
		for (int i = 0; i < sorted->input->natts; i++)
		{
			sorted->row.values[i] = batch->columns[i].values[from + row];
			sorted->row.nulls[i] = batch->columns[i].nulls[from + row];
		}
		apply(sorted, (Partition *) found[row], batch->weights[from + row]);
	}
}

/* For an operator that does not keep every row, and so cannot be told of each that leaves. */
static void
remove_all_rows(SortedPartitions *sorted)
{
	uint32 cursor = 0;

	for (Partition *partition; (partition = row_set_next(sorted->partitions, &cursor)) != NULL;)
	{
		row_tree_remove_all(sorted->order, &partition->rows);
		row_tree_remove_all(sorted->peer_order, &partition->peer_groups);
		touch(sorted, partition);
	}
}

/*
 * The first row to leave a tumbling window stands for all. So does the first of the next window,
 * which may come before it. Returns the end of the run of changes that are like this one.
 */
static int
follow_tumble(SortedPartitions *sorted, const Batch *batch, int from, int end)
{
	int64 rank = batch->ranks[from];
	int64 weight = batch->weights[from];

	if ((weight > 0) != (rank == sorted->departure))
	{
		remove_all_rows(sorted);
		sorted->departure = weight > 0 ? rank : TIME_BEGINNING;
	}
	while (from < end && batch->ranks[from] == rank && batch->weights[from] == weight)
		from++;
	return from;
}

static void
sorted_push(Operator *op, const Batch *batch)
{
	SortedPartitions *sorted = (SortedPartitions *) op;

	for (int from = 0, end; from < batch->rows; from = end)
	{
		end = operator_step_end(op, batch, from);
		if (op->every_instant && batch->instants[from] != sorted->instant)
			sorted_flush(op);
		if (sorted->tumbles)
			end = follow_tumble(sorted, batch, from, end);
		sorted->instant = batch->instants[end - 1];
		if (sorted->tumbles && batch->weights[from] < 0)
			continue;
		for (int row = from; row < end; row += ROW_SET_STRIDE)
			apply_stride(sorted, batch, row, Min(end - row, ROW_SET_STRIDE));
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

	sorted->instant = instant;
	if (sorted->only_grows)
		remove_all_rows(sorted);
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
save_row(RowValues row, int64 copies, void *arg)
{
	Transfer *transfer = arg;

	archive_field(transfer->archive, copies);
	persist_values(transfer->archive, transfer->sorted->input, row);
}

static void
save_sorted_row(TreeRow *row, int64 position, void *arg)
{
	save_row(tree_row_values(((Transfer *) arg)->sorted->order, row), row->copies, arg);
}

/* A count of no copies ends the partition. */
static void
persist_partition(void *payload, Archive *archive, void *arg)
{
	SortedPartitions *sorted = arg;
	Partition *partition = payload;
	Transfer transfer = {sorted, archive};
	int64 copies = 0;

	/* A partition that is being loaded has nothing to save. */
	row_tree_visit(sorted->order, partition->rows, 0, PG_INT64_MAX, save_sorted_row, &transfer);
	if (partition->overflow != NULL)
		reserve_visit(sorted->reserves, &partition->overflow->reserve, save_row, &transfer);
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

	archive_field(archive, sorted->departure);
	row_set_persist(sorted->partitions, archive, persist_partition, sorted);
	sorted->muted = true;
	sorted_flush(op);
	sorted->muted = false;
}

void *
sorted_partitions_create(const PartitionMethods *methods, Size size, Size payload_size,
						 Operator *input, TupleDesc desc, Ordering ordering, Removal removal)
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
	for (int i = 0; i < desc->natts; i++)
		sorted->emits_references |= !TupleDescAttr(desc, i)->attbyval;
	sorted->only_grows = removal == REMOVAL_NONE;
	sorted->order = row_order_create(input->desc, ordering.keys, true, payload_size);
	sorted->partitions = row_set_create(
		key_create(input->desc, ordering.partition, KEY_BY_OPERATOR), sizeof(Partition));
	sorted->touched_capacity = 16;
	sorted->touched = palloc(sizeof(Partition *) * sorted->touched_capacity);
	sorted->instant = sorted->departure = TIME_BEGINNING;
	sorted->entering = batch_create(desc);
	sorted->row = (RowValues){palloc(sizeof(Datum) * natts), palloc(natts)};
	sorted->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream sorting", ALLOCSET_DEFAULT_SIZES);
	return sorted;
}

/* For a result with a key that can leave one partition and enter another. */
void
sorted_partitions_guard_key(Operator *op)
{
	((SortedPartitions *) op)->key_moves = true;
}
