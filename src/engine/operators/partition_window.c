/*
 * [Partition By key Rows N] and [... Rows N Range T]: the last N rows of each partition, less
 * those that the range has let go. last_rows.c does the usual case, which has no range.
 */
#include "postgres.h"

#include "engine/held_row.h"
#include "engine/incident.h"
#include "engine/operators.h"
#include "engine/prefetch.h"
#include "engine/row_set.h"

typedef struct Partition
{
	int64 arrivals;
	int64 nrows;
	int expected;	 /* rows that have looked it up, and are about to be admitted */
	dlist_head rows; /* oldest first; zeroes are an empty list */
} Partition;

typedef struct PartitionWindow
{
	Operator op;
	int64 size;
	Lifetime lifetime; /* a zero range for none */
	int64 lead;		   /* once it has shrunk, a row leaves this long before its time */
	RowSet *partitions;
	HeldRows rows;
} PartitionWindow;

static HeldRow *
oldest(Partition *partition)
{
	return dlist_head_element(HeldRow, link, &partition->rows);
}

static void
attach(Partition *partition, HeldRow *row)
{
	if (row->is_timed)
		departure_of(row)->owner = partition;
	dlist_push_tail(&partition->rows, &row->link);
	partition->nrows++;
}

static void
retract(PartitionWindow *window, Partition *partition, HeldRow *row, int64 instant)
{
	partition->nrows--;
	dlist_delete(&row->link);
	held_rows_retract(&window->rows, row, instant);
}

static void
drop_if_empty(PartitionWindow *window, Partition *partition)
{
	if (partition->nrows == 0 && partition->expected == 0)
		row_set_remove(window->partitions, partition);
}

static void
expire(PartitionWindow *window, int64 not_before, int64 through)
{
	while (held_rows_deadline(&window->rows) <= through + window->lead)
	{
		HeldRow *row = held_rows_first(&window->rows);
		Partition *partition = departure_of(row)->owner;

		retract(window, partition, row, Max(departure_of(row)->time - window->lead, not_before));
		drop_if_empty(window, partition);
	}
}

static bool
is_over_size(const PartitionWindow *window, Partition *partition)
{
	return partition->nrows > 0 &&
		   (int64) oldest(partition)->number <= partition->arrivals - window->size;
}

/* A late row that is past the range still counts as one of the last N. */
static void
admit(PartitionWindow *window, Partition *partition, const Batch *batch, int row)
{
	const Lifetime *lifetime = &window->lifetime;
	int64 instant = batch->instants[row];
	int64 leaves_at = span_is_zero(lifetime->range)
						  ? TIME_NEVER
						  : time_add_span(lifetime->time_type, batch->ranks[row], lifetime->range);

	partition->expected--;
	partition->arrivals++;
	if (is_over_size(window, partition))
		retract(window, partition, oldest(partition), instant);
	if (leaves_at - window->lead > instant)
	{
		HeldRow *held = held_rows_add(&window->rows, batch, row, leaves_at);

		held->number = partition->arrivals;
		attach(partition, held);
		operator_emit(&window->op, batch, row, 1);
	}
	else
		report_late_row(&window->op, batch, row);
	drop_if_empty(window, partition);
}

static void
partition_window_push(Operator *op, const Batch *batch)
{
	PartitionWindow *window = (PartitionWindow *) op;
	char *partitions[ROW_SET_STRIDE];

	for (int from = 0; from < batch->rows; from += ROW_SET_STRIDE)
	{
		int count = Min(batch->rows - from, ROW_SET_STRIDE);

		row_set_enter_all(window->partitions, batch, from, count, partitions);
		for (int i = 0; i < count; i++)
		{
			Partition *partition = (Partition *) partitions[i];

			partition->expected++;
			prefetch_memory(partition->rows.head.next);
			prefetch_memory(partition->rows.head.prev);
		}
		for (int i = 0; i < count; i++)
		{
			expire(window, TIME_BEGINNING, batch->instants[from + i]);
			admit(window, (Partition *) partitions[i], batch, from + i);
		}
	}
}

static void
partition_window_advance(Operator *op, Clock clock)
{
	expire((PartitionWindow *) op, TIME_BEGINNING, clock.time);
}

static void
partition_window_clear(Operator *op, int64 instant)
{
	PartitionWindow *window = (PartitionWindow *) op;
	Partition *partition;
	uint32 cursor = 0;

	while ((partition = row_set_next(window->partitions, &cursor)) != NULL)
	{
		while (partition->nrows > 0)
			retract(window, partition, oldest(partition), instant);
		drop_if_empty(window, partition);
	}
}

static int64
partition_window_deadline(Operator *op)
{
	PartitionWindow *window = (PartitionWindow *) op;
	int64 first = held_rows_deadline(&window->rows);

	return first == TIME_NEVER ? first : first - window->lead;
}

static void
persist_partition(void *payload, Archive *archive, void *rows)
{
	Partition *partition = payload;
	int64 nrows = partition->nrows;
	dlist_iter iter;

	archive_field(archive, partition->arrivals);
	archive_field(archive, nrows);
	dlist_foreach(iter, &partition->rows)
		held_rows_persist_one(rows, dlist_container(HeldRow, link, iter.cur), archive);
	while (partition->nrows < nrows)
		attach(partition, held_rows_persist_one(rows, NULL, archive));
}

static void
partition_window_persist(Operator *op, Archive *archive)
{
	PartitionWindow *window = (PartitionWindow *) op;

	archive_field(archive, window->size);
	archive_field(archive, window->lead);
	row_set_persist(window->partitions, archive, persist_partition, &window->rows);
}

/* For whichever operator partition_window_create() has made. "cut" comes off its range. */
void
partition_window_shrink(Operator *op, int64 size, int64 cut, int64 instant)
{
	PartitionWindow *window = (PartitionWindow *) op;
	Partition *partition;
	uint32 cursor = 0;

	if (op->methods->push != partition_window_push)
	{
		last_rows_resize(op, size, instant);
		return;
	}
	window->size = size;
	window->lead = cut;
	expire(window, instant, instant);
	while ((partition = row_set_next(window->partitions, &cursor)) != NULL)
	{
		while (is_over_size(window, partition))
			retract(window, partition, oldest(partition), instant);
		drop_if_empty(window, partition);
	}
}

Operator *
partition_window_create(Operator *input, List *key, int64 size, Lifetime lifetime)
{
	static const OperatorMethods methods = {.name = "partition window",
											.push = partition_window_push,
											.advance = partition_window_advance,
											.clear = partition_window_clear,
											.deadline = partition_window_deadline,
											.persist = partition_window_persist};
	Key *partition_key = key_create(input->desc, key, KEY_BY_OPERATOR);

	if (span_is_zero(lifetime.range) && key_is_hashable(partition_key))
		return size == 1 ? latest_row_create(input, partition_key)
						 : last_rows_create(input, partition_key, size);

	PartitionWindow *window =
		operator_create(&methods, sizeof(PartitionWindow), input, input->desc);

	window->size = size;
	window->lifetime = lifetime;
	window->partitions = row_set_create(partition_key, sizeof(Partition));
	held_rows_init(&window->rows, &window->op);
	return &window->op;
}
