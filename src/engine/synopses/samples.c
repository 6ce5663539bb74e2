/*
 * What is read from a sample: reservoir_sample(value, size), and the values that make up a share of
 * it, with heavy_hitters(value, share, size) and heavy_hitter_shares().
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "engine/synopses/synopsis.h"

#define MAX_SAMPLE 100000
#define USUAL_SAMPLE 2500

typedef struct Hitter
{
	int first; /* among the sorted values */
	int count;
} Hitter;

static Datum
list_values(SynopsisCall *call, const Synopsis *synopsis, Datum *values, int count)
{
	Form_pg_attribute type = call->value_type;

	return PointerGetDatum(construct_array(values, count, type->atttypid, type->attlen,
										   type->attbyval, type->attalign));
}

static void
prepare_order(SynopsisCall *call)
{
	Oid less = lookup_type_cache(call->value_type->atttypid, TYPECACHE_LT_OPR)->lt_opr;

	if (!OidIsValid(less))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("could not identify an ordering operator for type %s",
							   format_type_be(call->value_type->atttypid)),
						errhint("Cast the value to text.")));
	call->order.ssup_cxt = CurrentMemoryContext;
	call->order.ssup_collation = call->collation;
	PrepareSortSupportFromOrderingOp(less, &call->order);
}

static int
compare_values(const void *a, const void *b, void *order)
{
	return ApplySortComparator(*(const Datum *) a, false, *(const Datum *) b, false, order);
}

static int
compare_hitters(const void *a_pointer, const void *b_pointer)
{
	const Hitter *a = a_pointer;
	const Hitter *b = b_pointer;

	return a->count != b->count ? b->count - a->count : a->first - b->first;
}

/* Sorts the values. The most frequent comes first, and a count of 0 ends the list. */
static Hitter *
find_hitters(SynopsisCall *call, const Synopsis *synopsis, Datum *values, int count)
{
	Hitter *hitters = palloc0(sizeof(Hitter) * (count + 1));
	int found = 0;

	qsort_arg(values, count, sizeof(Datum), compare_values, &call->order);
	for (int from = 0, end = 0; from < count; from = end)
	{
		while (++end < count && compare_values(values + from, values + end, &call->order) == 0)
			continue;
		if ((double) (end - from) / count >= synopsis->parameters[0])
			hitters[found++] = (Hitter){from, end - from};
	}
	qsort(hitters, found, sizeof(Hitter), compare_hitters);
	return hitters;
}

static Datum
list_hitters(SynopsisCall *call, const Synopsis *synopsis, Datum *values, int count)
{
	const Hitter *hitters = find_hitters(call, synopsis, values, count);
	Datum *listed = palloc(sizeof(Datum) * count);
	int found = 0;

	for (; hitters[found].count > 0; found++)
		listed[found] = values[hitters[found].first];
	return list_values(call, synopsis, listed, found);
}

static Datum
list_shares(SynopsisCall *call, const Synopsis *synopsis, Datum *values, int count)
{
	const Hitter *hitters = find_hitters(call, synopsis, values, count);
	int found = 0;

	for (; hitters[found].count > 0; found++)
		values[found] = Float8GetDatum((double) hitters[found].count / count);
	return PointerGetDatum(
		construct_array(values, found, FLOAT8OID, sizeof(double), true, TYPALIGN_DOUBLE));
}

const SynopsisKind reservoir_synopsis = {.name = "reservoir_sample",
										 .parameters = {{"size", 1, MAX_SAMPLE}},
										 .read_sample = list_values};

const SynopsisKind heavy_hitters_synopsis = {
	.name = "heavy_hitters",
	.parameters = {{"share", 0, 1}, {"size", 1, MAX_SAMPLE, USUAL_SAMPLE}},
	.prepare = prepare_order,
	.size_parameter = 1,
	.read_sample = list_hitters};

const SynopsisKind heavy_hitter_shares_synopsis = {
	.name = "heavy_hitter_shares",
	.parameters = {{"share", 0, 1}, {"size", 1, MAX_SAMPLE, USUAL_SAMPLE}},
	.prepare = prepare_order,
	.size_parameter = 1,
	.read_sample = list_shares};
