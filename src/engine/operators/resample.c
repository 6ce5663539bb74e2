/*
 * [Partition By key Resample L Previous | Linear]: a row for each partition and grid point, which
 * never leaves. Of a partition's rows with one timestamp, the last counts. Previous repeats the
 * latest row when a point's instant closes. Linear gives the points between two rows when the
 * second one's instant closes. Neither makes up more than so many points in a row, and a longer
 * gap is listed among the query's errors.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "engine/held_row.h"
#include "engine/incident.h"
#include "engine/interpolation.h"
#include "engine/operators.h"
#include "engine/row_set.h"

typedef struct Reading
{
	HeldRow *row; /* or NULL */
	int64 stamp;
} Reading;

/* It is active while it has a latest reading. */
typedef struct Partition
{
	Reading latest;
	Reading before; /* Linear: the points up to this one have been given */
	int64 repeats;	/* Previous: the points after the latest reading that have been given */
	dlist_node link;
} Partition;

typedef struct ColumnRule
{
	Interpolator interpolate; /* NULL to repeat the earlier value */
	int32 typmod;
} ColumnRule;

typedef struct Resample
{
	Operator op;
	Resampling spec;
	RowSet *partitions;
	dlist_head active;
	HeldRows rows;
	int64 due;		/* the instant at whose close the active partitions give rows */
	int64 finished; /* Previous: the last instant that is known to have closed */
	int64 reached;	/* the clock's time */
	ColumnRule *rules;
	TupleTableSlot *later; /* the earlier reading is in the slot of "rows" */
	Batch *reported;
	MemoryContext scratch;
} Resample;

static int64
first_point_from(const Resample *resample, int64 time)
{
	return grid_boundary(&resample->spec.grid, grid_index(&resample->spec.grid, time - 1) + 1);
}

static void
forget(Resample *resample, Reading *reading)
{
	if (reading->row != NULL)
		held_rows_forget(&resample->rows, reading->row);
	reading->row = NULL;
}

static void
drop_partition(Resample *resample, Partition *partition)
{
	if (partition->latest.row != NULL)
		dlist_delete(&partition->link);
	forget(resample, &partition->latest);
	forget(resample, &partition->before);
	row_set_remove(resample->partitions, partition);
}

static void
emit_between(Resample *resample, const Partition *partition, int64 point, int64 instant)
{
	const TupleTableSlot *from = resample->rows.slot;
	const TupleTableSlot *to = resample->later;
	Fraction fraction = {point - partition->before.stamp,
						 partition->latest.stamp - partition->before.stamp};
	Batch *out = resample->op.out;
	int row = batch_add_row(out, instant, 1, instant);
	MemoryContext caller = MemoryContextSwitchTo(resample->scratch);

	for (int i = 0; i < out->desc->natts; i++)
	{
		ColumnRule rule = resample->rules[i];
		bool isnull = from->tts_isnull[i] || (rule.interpolate != NULL && to->tts_isnull[i]);
		Datum value = isnull ? 0 : from->tts_values[i];

		if (!isnull && rule.interpolate != NULL)
			value = plain_value(TupleDescAttr(out->desc, i),
								rule.interpolate(value, to->tts_values[i], fraction, rule.typmod));
		out->columns[i].values[row] = value;
		out->columns[i].nulls[row] = isnull;
	}
	MemoryContextSwitchTo(caller);
	batch_own_values(out, row);
	MemoryContextReset(resample->scratch);
	operator_send_if_full(&resample->op);
}

/* With the reading that the gap follows. */
static void
report_gap(Resample *resample, const Reading *reading, int64 instant)
{
	char message[128];

	snprintf(message, sizeof(message),
			 "grid points after this row are left out, as the gap is over max_gap (" INT64_FORMAT
			 ")",
			 resample->spec.max_gap);
	held_row_read(reading->row, resample->rows.slot);
	batch_reset(resample->reported);

	int row = batch_append_slot(resample->reported, resample->rows.slot);

	resample->reported->instants[row] = instant;
	report_limit(&resample->op, resample->reported, row, message);
}

/* Gives the points up to the latest reading, which becomes the one before. */
static void
draw_line(Resample *resample, Partition *partition, int64 instant)
{
	const Grid *grid = &resample->spec.grid;
	int64 last = grid_index(grid, partition->latest.stamp - 1);
	int64 done = partition->before.row != NULL ? grid_index(grid, partition->before.stamp) : last;

	if (last - done > resample->spec.max_gap)
		report_gap(resample, &partition->before, instant);
	else if (done < last)
	{
		held_row_read(partition->before.row, resample->rows.slot);
		held_row_read(partition->latest.row, resample->later);
		while (done < last)
			emit_between(resample, partition, grid_boundary(grid, ++done), instant);
	}
	if (grid_boundary(grid, last + 1) == partition->latest.stamp)
		held_rows_emit(&resample->rows, partition->latest.row, instant, 1);
	forget(resample, &partition->before);
	partition->before = partition->latest;
	partition->latest.row = NULL;
	dlist_delete(&partition->link);
}

static void
repeat_latest(Resample *resample, Partition *partition, int64 point)
{
	partition->repeats += partition->latest.stamp != point;
	if (partition->repeats <= resample->spec.max_gap)
		held_rows_emit(&resample->rows, partition->latest.row, point, 1);
	else
	{
		report_gap(resample, &partition->latest, point);
		drop_partition(resample, partition);
	}
}

/* The instants up to "time" have closed. */
static void
finish_through(Resample *resample, int64 time)
{
	dlist_mutable_iter iter;

	while (!dlist_is_empty(&resample->active) && resample->due <= time)
	{
		dlist_foreach_modify(iter, &resample->active)
			(resample->spec.linear ? draw_line : repeat_latest)(
				resample, dlist_container(Partition, link, iter.cur), resample->due);
		if (!resample->spec.linear)
			resample->due = first_point_from(resample, resample->due + 1);
	}
	resample->finished = Max(resample->finished, time);
}

static bool
is_superseded(const Partition *partition, int64 stamp)
{
	if (partition->latest.row != NULL)
		return stamp < partition->latest.stamp;
	return partition->before.row != NULL && stamp <= partition->before.stamp;
}

static void
admit(Resample *resample, const Batch *batch, int row)
{
	Partition *partition = row_set_enter(resample->partitions, batch, row);
	int64 instant = batch->instants[row];
	int64 stamp = batch->ranks[row];
	bool linear = resample->spec.linear;

	if (is_superseded(partition, stamp))
	{
		report_late_row(&resample->op, batch, row);
		return;
	}
	if (!linear && stamp <= resample->finished &&
		first_point_from(resample, stamp) <= resample->finished)
		report_late_row(&resample->op, batch, row);
	if (linear && partition->latest.row != NULL && stamp > partition->latest.stamp)
		draw_line(resample, partition, instant);
	if (dlist_is_empty(&resample->active))
		resample->due = linear ? instant : first_point_from(resample, resample->finished + 1);
	if (partition->latest.row == NULL)
		dlist_push_tail(&resample->active, &partition->link);
	forget(resample, &partition->latest);
	partition->latest = (Reading){held_rows_add(&resample->rows, batch, row, TIME_NEVER), stamp};
	partition->repeats = 0;
}

static void
resample_push(Operator *op, const Batch *batch)
{
	for (int row = 0; row < batch->rows; row++)
	{
		finish_through((Resample *) op, batch->instants[row] - 1);
		admit((Resample *) op, batch, row);
	}
}

static void
resample_advance(Operator *op, Clock clock)
{
	((Resample *) op)->reached = clock.time;
	if (clock.time != TIME_BEGINNING)
		finish_through((Resample *) op, clock.time - !clock.closed);
}

/* An instant that the clock has left open closes by the next tick. */
static int64
resample_deadline(Operator *op)
{
	Resample *resample = (Resample *) op;

	if (dlist_is_empty(&resample->active))
		return TIME_NEVER;
	return resample->due + (resample->due <= resample->reached);
}

static void
resample_clear(Operator *op, int64 instant)
{
	Resample *resample = (Resample *) op;
	Partition *partition;
	uint32 cursor = 0;

	while ((partition = row_set_next(resample->partitions, &cursor)) != NULL)
		drop_partition(resample, partition);
	resample->finished = resample->reached = TIME_BEGINNING;
}

static void
persist_reading(Resample *resample, Reading *reading, Archive *archive)
{
	bool exists = reading->row != NULL;

	archive_field(archive, exists);
	archive_field(archive, reading->stamp);
	if (exists)
		reading->row = held_rows_persist_one(&resample->rows, reading->row, archive);
}

static void
persist_partition(void *payload, Archive *archive, void *arg)
{
	Resample *resample = arg;
	Partition *partition = payload;

	archive_field(archive, partition->repeats);
	persist_reading(resample, &partition->latest, archive);
	persist_reading(resample, &partition->before, archive);
	if (archive->loading && partition->latest.row != NULL)
		dlist_push_tail(&resample->active, &partition->link);
}

static void
resample_persist(Operator *op, Archive *archive)
{
	Resample *resample = (Resample *) op;

	archive_field(archive, resample->due);
	archive_field(archive, resample->finished);
	archive_field(archive, resample->reached);
	row_set_persist(resample->partitions, archive, persist_partition, resample);
}

Operator *
resample_create(Operator *input, List *key, Resampling resampling)
{
	static const OperatorMethods methods = {.name = "resample",
											.push = resample_push,
											.advance = resample_advance,
											.clear = resample_clear,
											.deadline = resample_deadline,
											.persist = resample_persist};
	TupleDesc desc = input->desc;
	Resample *resample = operator_create(&methods, sizeof(Resample), input, desc);

	resample->spec = resampling;
	resample->partitions =
		row_set_create(key_create(desc, key, KEY_BY_OPERATOR), sizeof(Partition));
	dlist_init(&resample->active);
	held_rows_init(&resample->rows, &resample->op);
	resample->finished = resample->reached = TIME_BEGINNING;
	resample->rules = palloc(sizeof(ColumnRule) * desc->natts);
	for (int i = 0; i < desc->natts; i++)
	{
		ColumnRule *rule = &resample->rules[i];

		rule->typmod = TupleDescAttr(desc, i)->atttypmod;
		rule->interpolate =
			interpolator_for(getBaseTypeAndTypmod(TupleDescAttr(desc, i)->atttypid, &rule->typmod));
	}
	resample->later = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	resample->reported = batch_create(desc);
	resample->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream interpolation", ALLOCSET_SMALL_SIZES);
	return &resample->op;
}
