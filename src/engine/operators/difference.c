/*
 * IStream, DStream and a relation's changes: what is left of an instant's changes once the rows
 * that both entered and left have cancelled. The two streams wait for the instant to close;
 * net changes also go out at a flush, and only then if nothing watches each instant.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "engine/key_numbers.h"
#include "engine/operators.h"
#include "engine/prefetch.h"

#define FEW_ROWS 4 /* comparing them all costs less than hashing them */
#define LOOKAHEAD 16

typedef struct DifferenceOperator
{
	Operator op;
	Difference wanted;
	Key *key;
	Batch *pending; /* the changes of the last instant seen */
	Batch *spare;
	int netted_rows; /* how many were pending after the last netting */
	MemoryContext scratch;
} DifferenceOperator;

/* The rows that are equal to one another. */
typedef struct Tally
{
	int row; /* the first of them, counted from 1 */
	int net;
	uint32 hash;
} Tally;

/* Gives each of the rows its tally. */
static Tally **
tally_rows(const Key *key, const Batch *batch, int from, int count)
{
	Size mask = pg_nextpower2_64((uint64) count + count / 2) - 1;
	Tally *table = palloc_extended(sizeof(Tally) * (mask + 1), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	Tally **tallies = palloc_extended(sizeof(Tally *) * count, MCXT_ALLOC_HUGE);
	uint32 *hashes = palloc_extended(sizeof(uint32) * count, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	KeyNumbers *numbers = count > FEW_ROWS ? key_numbers_create(key) : NULL;

	for (int i = 0; i < count && count > FEW_ROWS; i++)
		hashes[i] = key_hash_row(key, batch, from + i) +
					(numbers != NULL ? key_numbers_use_row(numbers, key, batch, from + i, 1) : 0);
	for (int i = 0; i < count; i++)
	{
		Size position = hashes[i] & mask;

		prefetch_memory(&table[hashes[Min(i + LOOKAHEAD, count - 1)] & mask]);
		while (table[position].row != 0 &&
			   (table[position].hash != hashes[i] ||
				!key_rows_equal(key, batch, table[position].row - 1, from + i)))
			position = (position + 1) & mask;
		if (table[position].row == 0)
			table[position] = (Tally){.row = from + i + 1, .hash = hashes[i]};
		table[position].net += (int) batch->weights[from + i];
		tallies[i] = &table[position];
	}
	return tallies;
}

/* Lists the surviving rows of [from, end), removals first, and returns their number. */
static int
cancel_pairs(const Key *key, const Batch *batch, int from, int end, int *survivors)
{
	int count = end - from;
	Tally **tallies = tally_rows(key, batch, from, count);
	int kept = 0;

	/* Of equal rows, the first removals and the last insertions are the ones that last. */
	for (int row = from; row < end; row++)
		if (batch->weights[row] < 0 && tallies[row - from]->net < 0)
		{
			tallies[row - from]->net++;
			survivors[kept++] = row;
		}

	int first_insertion = count;

	for (int row = end - 1; row >= from; row--)
		if (batch->weights[row] > 0 && tallies[row - from]->net > 0)
		{
			tallies[row - from]->net--;
			survivors[--first_insertion] = row;
		}
	memmove(survivors + kept, survivors + first_insertion, sizeof(int) * (count - first_insertion));
	return kept + count - first_insertion;
}

/* Does a column tell all removals from all insertions, as a window's timestamps do? */
static bool
signs_lie_apart(const Key *key, const Batch *batch, int from, int end)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		Column column = batch->columns[key->columns[i].column];
		uint64 mask = key->columns[i].mask;
		uint64 least[2] = {PG_UINT64_MAX, PG_UINT64_MAX};
		uint64 greatest[2] = {0, 0};
		bool apart = mask != 0;

		/* From both ends at once, which soon meets both signs. */
		for (int step = 0; apart && step < end - from; step++)
		{
			int row = step % 2 == 0 ? from + step / 2 : end - 1 - step / 2;
			uint64 value = column.nulls[row] ? 0 : column.values[row] & mask;
			int sign = batch->weights[row] > 0;

			if (value >= least[sign] && value <= greatest[sign])
				continue;
			least[sign] = Min(least[sign], value);
			greatest[sign] = Max(greatest[sign], value);
			apart = greatest[0] < least[1] || greatest[1] < least[0];
		}
		if (apart)
			return true;
	}
	return false;
}

/* Lists all the rows, removals first. */
static int
sort_by_sign(const Batch *batch, int from, int end, int *rows)
{
	int count = 0;

	for (int64 weight = -1; weight <= 1; weight += 2)
		for (int row = from; row < end; row++)
			if (batch->weights[row] == weight)
				rows[count++] = row;
	return count;
}

/* The result lasts until the next call. */
static int *
net_changes(DifferenceOperator *difference, const Batch *batch, int from, int end, int *count)
{
	MemoryContextReset(difference->scratch);

	MemoryContext caller = MemoryContextSwitchTo(difference->scratch);
	int *survivors = palloc_extended(sizeof(int) * (end - from), MCXT_ALLOC_HUGE);
	bool mixed = false;

	for (int row = from; row < end; row++)
	{
		survivors[row - from] = row;
		mixed |= batch->weights[row] != batch->weights[from];
	}
	*count = !mixed ? end - from
			 : signs_lie_apart(difference->key, batch, from, end)
				 ? sort_by_sign(batch, from, end, survivors)
				 : cancel_pairs(difference->key, batch, from, end, survivors);
	MemoryContextSwitchTo(caller);
	return survivors;
}

static void
emit_instant(DifferenceOperator *difference, const Batch *batch, int from, int end)
{
	Operator *op = &difference->op;
	int64 instant = batch->instants[from];
	int64 unwanted = difference->wanted == DIFFERENCE_INSERTED ? -1 : 1;
	int count;

	/* What a relation holds before its first instant is no change. */
	if (instant == TIME_BEGINNING && difference->wanted != DIFFERENCE_BOTH)
		return;

	int *survivors = net_changes(difference, batch, from, end, &count);
	int kept = 0;

	for (int i = 0; i < count; i++)
		if (difference->wanted == DIFFERENCE_BOTH || batch->weights[survivors[i]] != unwanted)
			survivors[kept++] = survivors[i];
	for (int done = 0, step; done < kept; done += step)
	{
		int first = op->out->rows;

		step = Min(kept - done, BATCH_ROWS - first);
		batch_gather(op->out, batch, survivors + done, step);
		if (difference->wanted != DIFFERENCE_BOTH)
			fill_int64(op->out->weights + first, step, 1);
		fill_int64(op->out->ranks + first, step, instant);
		operator_send_if_full(op);
	}
}

static void
emit_pending(DifferenceOperator *difference)
{
	if (difference->pending->rows == 0)
		return;
	emit_instant(difference, difference->pending, 0, difference->pending->rows);
	operator_send(&difference->op);
	batch_reset(difference->pending);
	difference->netted_rows = 0;
}

/* Nets as it goes, so that a huge instant costs memory only for what it really changes. */
static void
add_pending(DifferenceOperator *difference, const Batch *batch, int from, int end)
{
	Batch *pending = difference->pending;
	int count;

	batch_append_copies(pending, batch, from, end - from);
	if (pending->rows / 2 < difference->netted_rows + 8 * BATCH_ROWS)
		return;

	int *survivors = net_changes(difference, pending, 0, pending->rows, &count);

	difference->netted_rows = count;
	if (count == pending->rows)
		return;
	batch_gather(difference->spare, pending, survivors, count);
	batch_own_values(difference->spare, 0);
	difference->pending = difference->spare;
	difference->spare = pending;
	batch_reset(pending);
}

static void
difference_push(Operator *op, const Batch *batch)
{
	DifferenceOperator *difference = (DifferenceOperator *) op;

	if (difference->wanted == DIFFERENCE_BOTH && !op->every_instant)
	{
		add_pending(difference, batch, 0, batch->rows);
		return;
	}
	for (int from = 0, end; from < batch->rows; from = end)
	{
		end = batch_instant_end(batch, from);
		if (difference->pending->rows > 0 &&
			difference->pending->instants[0] != batch->instants[from])
			emit_pending(difference);
		if (difference->pending->rows == 0 && end < batch->rows)
			emit_instant(difference, batch, from, end);
		else
			add_pending(difference, batch, from, end);
	}
}

static void
difference_advance(Operator *op, Clock clock)
{
	DifferenceOperator *difference = (DifferenceOperator *) op;

	if (difference->pending->rows > 0 &&
		clock_has_passed(clock, difference->pending->instants[0]) &&
		(difference->wanted != DIFFERENCE_BOTH || op->every_instant))
		emit_pending(difference);
}

static void
difference_flush(Operator *op)
{
	emit_pending((DifferenceOperator *) op);
}

static void
difference_clear(Operator *op, int64 instant)
{
	emit_pending((DifferenceOperator *) op);
}

static void
difference_persist(Operator *op, Archive *archive)
{
	archive_batch(archive, ((DifferenceOperator *) op)->pending);
}

Operator *
difference_create(Operator *input, Difference wanted)
{
	static const OperatorMethods methods = {.name = "difference",
											.push = difference_push,
											.advance = difference_advance,
											.clear = difference_clear,
											.persist = difference_persist};
	static const OperatorMethods net_methods = {.name = "net",
												.push = difference_push,
												.advance = difference_advance,
												.flush = difference_flush,
												.clear = difference_clear};
	DifferenceOperator *difference =
		operator_create(wanted == DIFFERENCE_BOTH ? &net_methods : &methods,
						sizeof(DifferenceOperator), input, input->desc);

	difference->wanted = wanted;
	/* A copy of a relation must follow even a change from 1.0 to 1.00. */
	difference->key = key_create(input->desc, all_columns(input->desc),
								 wanted == DIFFERENCE_BOTH ? KEY_BY_IMAGE : KEY_BY_OPERATOR);
	difference->pending = batch_create(input->desc);
	difference->spare = batch_create(input->desc);
	difference->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "stream netting", ALLOCSET_DEFAULT_SIZES);
	return &difference->op;
}
