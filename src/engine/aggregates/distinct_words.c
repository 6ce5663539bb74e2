/*
 * DISTINCT over a column whose values go by value and are equal just if their bits are. Each group
 * has a small open-addressed table of its own, so a row costs one cache miss at most.
 */
#include "postgres.h"

#include "engine/accumulator.h"
#include "engine/graph.h"
#include "engine/key.h"
#include "engine/pool.h"
#include "engine/prefetch.h"

#define STRIDE 64
#define LEAST_SLOTS 2
#define MAX_SLOTS ((uint32) 1 << 31)

typedef struct Slot
{
	Datum value;
	int64 copies; /* 0 in an empty slot */
} Slot;

/* The inner state follows. */
typedef struct Table
{
	Slot *slots;
	uint32 size; /* a power of two, or 0 */
	uint32 count;
} Table;

typedef struct DistinctWords
{
	Accumulator accumulator;
	AccumulatorMethods methods;
	AggregateCall inner;
	int column;
	int filter;
} DistinctWords;

static inline uint32
home_of(const Table *table, Datum value)
{
	return (uint32) hash_word(0, value) & (table->size - 1);
}

/* The slot that has the value, or the empty one where it belongs. */
static inline Slot *
slot_for(const Table *table, Datum value)
{
	uint32 position = home_of(table, value);

	while (table->slots[position].copies != 0 && table->slots[position].value != value)
		position = (position + 1) & (table->size - 1);
	return &table->slots[position];
}

static void
resize(const DistinctWords *distinct, Table *table, Size size)
{
	Table old = *table;

	if (size > MAX_SLOTS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a group cannot hold more than %u distinct values", old.count)));
	table->slots = pool_alloc0(distinct->accumulator.context, sizeof(Slot) * size);
	table->size = size;
	for (uint32 i = 0; i < old.size; i++)
		if (old.slots[i].copies != 0)
			*slot_for(table, old.slots[i].value) = old.slots[i];
	if (old.slots != NULL)
		pool_free(old.slots);
}

static void
make_room(const DistinctWords *distinct, Table *table, Size count)
{
	Size size = Max(table->size, LEAST_SLOTS);

	while (count * 4 > size * 3)
		size *= 2;
	resize(distinct, table, size);
}

/* Those that probed past the slot move back. */
static void
vacate(const DistinctWords *distinct, Table *table, Slot *slot)
{
	uint32 mask = table->size - 1;
	uint32 hole = slot - table->slots;

	for (uint32 next = (hole + 1) & mask; table->slots[next].copies != 0; next = (next + 1) & mask)
		if (((next - home_of(table, table->slots[next].value)) & mask) >= ((next - hole) & mask))
		{
			table->slots[hole] = table->slots[next];
			hole = next;
		}
	table->slots[hole].copies = 0;
	if (--table->count < table->size / 16)
		resize(distinct, table, table->size / 4);
}

/* Returns 1 if the value is new, -1 if its last copy has gone, and otherwise 0. */
static inline int64
change_copies(const DistinctWords *distinct, Table *table, Datum value, int64 change)
{
	if (unlikely(((Size) table->count + 1) * 4 > (Size) table->size * 3))
		make_room(distinct, table, (Size) table->count + 1);

	Slot *slot = slot_for(table, value);
	bool is_new = slot->copies == 0;

	*slot = (Slot){value, slot->copies + change};
	table->count += is_new;
	if (likely(slot->copies > 0))
		return is_new;
	if (slot->copies < 0)
		report_unmatched_removal();
	vacate(distinct, table, slot);
	return -1;
}

/* Lists the rows that count, and returns their number. */
static int
select_rows(const DistinctWords *distinct, const Batch *batch, int from, int end, int *rows)
{
	const bool *nulls = batch->columns[distinct->column].nulls;
	int count = 0;

	for (int row = from; row < end; row++)
	{
		bool counts = !nulls[row];

		if (distinct->filter >= 0)
			counts &= !batch->columns[distinct->filter].nulls[row] &
					  DatumGetBool(batch->columns[distinct->filter].values[row]);
		rows[count] = row;
		count += counts;
	}
	return count;
}

static void
update_words(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	DistinctWords *distinct = (DistinctWords *) accumulator;
	Accumulator *inner = distinct->inner.accumulator;
	int rows[STRIDE] = {0};
	char *tables[STRIDE];
	Datum values[STRIDE];
	int64 weights[STRIDE];
	Batch news = {.columns = &(Column){values, (bool[STRIDE]){0}}, .weights = weights};

	for (int first = from; first < end; first += STRIDE)
	{
		int count = select_rows(distinct, batch, first, Min(first + STRIDE, end), rows);

		for (int i = 0; i < count; i++)
		{
			Table *table = (Table *) (tables[i] = groups[rows[i] - from] + accumulator->offset);

			values[i] = batch->columns[distinct->column].values[rows[i]];
			if (table->size > 0)
				prefetch_memory(&table->slots[home_of(table, values[i])]);
		}
		for (int i = 0; i < count; i++)
			weights[i] =
				change_copies(distinct, (Table *) tables[i], values[i], batch->weights[rows[i]]);
		inner->methods->update(inner, tables, &news, 0, count);
	}
}

static Datum
finalize_words(Accumulator *accumulator, void *state, bool *isnull)
{
	AggregateCall inner = ((DistinctWords *) accumulator)->inner;

	return inner.finalize(inner.accumulator, (Table *) state + 1, isnull);
}

static void
release_words(Accumulator *accumulator, void *state)
{
	if (((Table *) state)->slots != NULL)
		pool_free(((Table *) state)->slots);
}

static void
persist_slot(Accumulator *accumulator, Slot *slot, Archive *archive)
{
	archive_field(archive, slot->copies);
	archive_datum(archive, accumulator->attribute, &slot->value);
}

static void
persist_words(Accumulator *accumulator, void *state, Archive *archive)
{
	DistinctWords *distinct = (DistinctWords *) accumulator;
	Table *table = state;
	uint32 count = table->count;

	archive_bytes(archive, table + 1, distinct->inner.accumulator->methods->state_size);
	archive_field(archive, count);
	for (uint32 i = 0; i < table->size; i++)
		if (table->slots[i].copies != 0)
			persist_slot(accumulator, &table->slots[i], archive);

	/* Values that come in the order of their slots would pile up in a smaller table. */
	if (table->count < count)
		make_room(distinct, table, count);
	for (Slot slot; table->count < count;)
	{
		persist_slot(accumulator, &slot, archive);
		change_copies(distinct, table, slot.value, slot.copies);
	}
}

/* The inner state must point to nothing, and take weights of 0. "filter" is a column, or -1. */
AggregateCall
distinct_words_call(TupleDesc input, int column, int filter, AggregateCall inner)
{
	DistinctWords *distinct = (DistinctWords *) accumulator_create(NULL, sizeof(DistinctWords));

	distinct->methods = (AccumulatorMethods){sizeof(Table) + inner.accumulator->methods->state_size,
											 update_words, release_words, persist_words};
	distinct->accumulator.methods = &distinct->methods;
	distinct->accumulator.attribute = inner.accumulator->attribute = TupleDescAttr(input, column);
	distinct->column = column;
	distinct->filter = filter;
	inner.accumulator->offset = sizeof(Table);
	distinct->inner = inner;
	return (AggregateCall){&distinct->accumulator, finalize_words};
}
