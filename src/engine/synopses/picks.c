/*
 * Synopses that sample. Each row draws a lot, and the sample is the rows with the k lowest. A row
 * is dropped once k rows that stay at least as long have lower lots, which leaves about
 * k (1 + ln(n / k)) of a window's n rows.
 */
#include "postgres.h"

#include "lib/binaryheap.h"

#include "engine/key.h"
#include "engine/pool.h"
#include "engine/synopses/synopsis.h"

static int
sample_size(const SynopsisCall *call, const Synopsis *synopsis, int halvings)
{
	return Max((int) synopsis->parameters[call->kind->size_parameter] >> halvings, 1);
}

static void
free_value(const SynopsisCall *call, const Pick *pick)
{
	if (!call->value_type->attbyval)
		pool_free(DatumGetPointer(pick->value));
}

static int
compare_lots(Datum a, Datum b, void *arg)
{
	return (a > b) - (a < b);
}

/* Keeps the lowest lots that it is offered. */
static void
offer(binaryheap *lowest, uint64 lot)
{
	if (lowest->bh_size < lowest->bh_space)
		binaryheap_add(lowest, UInt64GetDatum(lot));
	else if (lot < DatumGetUInt64(binaryheap_first(lowest)))
		binaryheap_replace_first(lowest, UInt64GetDatum(lot));
}

static uint64
highest_needed(binaryheap *lowest)
{
	return lowest->bh_size < lowest->bh_space ? PG_UINT64_MAX
											  : DatumGetUInt64(binaryheap_first(lowest));
}

/* Drops the rows that can never be in the sample, and leaves room for more. */
static void
prune(const SynopsisCall *call, Picks *picks, int size)
{
	binaryheap *lowest =
		binaryheap_allocate(Min(size, picks->end - picks->first + 1), compare_lots, NULL);
	Pick *items = picks->items;
	int kept = picks->end;

	for (int end = picks->end, from = end; end > picks->first; end = from)
	{
		while (from > picks->first && items[from - 1].rank == items[end - 1].rank)
			offer(lowest, items[--from].lot);
		if (end == picks->end)
		{
			picks->bar = highest_needed(lowest);
			picks->bar_rank = items[from].rank;
		}
		for (int i = end - 1; i >= from; i--)
			if (items[i].lot <= highest_needed(lowest))
				items[--kept] = items[i];
			else
				free_value(call, &items[i]);
	}
	binaryheap_free(lowest);
	picks->first = 0;
	picks->end -= kept;
	if (picks->end > 0)
		memmove(items, items + kept, sizeof(Pick) * picks->end);

	int wanted = picks->end + picks->end / 4 + 1;

	if (wanted <= picks->capacity && wanted > picks->capacity / 3)
		return;
	picks->capacity = wanted + wanted / 2;
	picks->items = pool_realloc(call->context, items, sizeof(Pick) * picks->capacity);
}

static bool
is_shown(const Picks *picks, uint64 lot)
{
	return picks->highest_shown == 0 || lot <= picks->highest_shown;
}

static bool
add_pick(SynopsisCall *call, Synopsis *synopsis, SynopsisRow row)
{
	Picks *picks = &synopsis->picks;
	uint64 lot = hash_word(hash_word(0, row.number), 0);

	if (picks->bar != 0 && lot > picks->bar && row.rank <= picks->bar_rank)
		return false;
	if (picks->end == picks->capacity)
		prune(call, picks,
			  sample_size(call, synopsis,
						  synopsis->coarse_rows == synopsis->rows ? call->halvings : 0));

	Form_pg_attribute type = call->value_type;
	int place = picks->end++;

	for (; place > picks->first && picks->items[place - 1].rank > row.rank; place--)
		picks->items[place] = picks->items[place - 1];
	picks->items[place] = (Pick){
		row.rank, lot, pool_copy_datum(call->context, row.value, type->attbyval, type->attlen)};
	return is_shown(picks, lot);
}

static bool
drop_picks(const SynopsisCall *call, Picks *picks, int64 through)
{
	bool were_shown = false;

	picks->bar = 0;
	for (; picks->first < picks->end && picks->items[picks->first].rank <= through; picks->first++)
	{
		were_shown |= is_shown(picks, picks->items[picks->first].lot);
		free_value(call, &picks->items[picks->first]);
	}
	return were_shown;
}

static bool
change_picks(SynopsisCall *call, Synopsis *synopsis, SynopsisRow row)
{
	if (row.weight > 0)
		return add_pick(call, synopsis, row);
	return drop_picks(call, &synopsis->picks, row.rank) || synopsis->rows == 0;
}

static void
compress_picks(SynopsisCall *call, Synopsis *synopsis, int earlier)
{
	prune(call, &synopsis->picks, sample_size(call, synopsis, call->halvings));
}

static int
compare_picks(const void *a, const void *b)
{
	return compare_lots(((const Pick *) a)->lot, ((const Pick *) b)->lot, NULL);
}

static Datum
read_picks(SynopsisCall *call, Synopsis *synopsis, int halvings)
{
	Picks *picks = &synopsis->picks;
	int room = Min(sample_size(call, synopsis, halvings), picks->end - picks->first + 1);
	binaryheap *lowest = binaryheap_allocate(room, compare_lots, NULL);
	Pick *chosen = palloc(sizeof(Pick) * room);
	Datum *values = palloc(sizeof(Datum) * room);
	int count = 0;

	for (int i = picks->first; i < picks->end; i++)
		offer(lowest, picks->items[i].lot);
	picks->highest_shown = highest_needed(lowest);
	for (int i = picks->first; i < picks->end && count < room; i++)
		if (picks->items[i].lot <= picks->highest_shown)
			chosen[count++] = picks->items[i];
	qsort(chosen, count, sizeof(Pick), compare_picks);
	for (int i = 0; i < count; i++)
		values[i] = chosen[i].value;
	return call->kind->read_sample(call, synopsis, values, count);
}

static void
release_picks(SynopsisCall *call, Synopsis *synopsis)
{
	drop_picks(call, &synopsis->picks, PG_INT64_MAX);
	if (synopsis->picks.items != NULL)
		pool_free(synopsis->picks.items);
}

static void
persist_picks(SynopsisCall *call, Synopsis *synopsis, Archive *archive)
{
	Picks *picks = &synopsis->picks;
	int count = picks->end - picks->first;

	archive_field(archive, count);
	if (archive->loading)
		*picks = (Picks){pool_alloc(call->context, sizeof(Pick) * count), 0, count, count};
	for (int i = picks->first; i < picks->end; i++)
	{
		archive_field(archive, picks->items[i].rank);
		archive_field(archive, picks->items[i].lot);
		archive_kept_datum(archive, call->value_type, &picks->items[i].value);
	}
}

const SynopsisStore pick_store = {change_picks, compress_picks, read_picks, release_picks,
								  persist_picks};
