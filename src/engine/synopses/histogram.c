/* histogram(value, low, high, buckets): exact counts, by width_bucket(). */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "engine/synopses/synopsis.h"

#define MAX_BUCKETS 10000

/* The distance between two bounds, times the number of buckets, cannot overflow. */
#define MAX_BOUND 1e300

static void
check_bounds(const double *parameters)
{
	if (parameters[0] >= parameters[1])
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("low of stream.histogram() must be less than high")));
}

/* NaN sorts above all numbers. Rounding can take width_bucket() past the last bucket. */
static int64
bucket_of(const SynopsisCall *call, const double *parameters, Datum value)
{
	int32 buckets = (int32) parameters[2];

	if (!(DatumGetFloat8(value) < parameters[1]))
		return buckets + 1;

	int32 bucket =
		DatumGetInt32(DirectFunctionCall4(width_bucket_float8, value, Float8GetDatum(parameters[0]),
										  Float8GetDatum(parameters[1]), Int32GetDatum(buckets)));

	return Min(bucket, buckets);
}

static Datum
list_counts(const Synopsis *synopsis, const Cells *cells, int halvings)
{
	int length = (int) synopsis->parameters[2] + 2;
	Datum *counts = palloc0(sizeof(Datum) * length);

	for (int i = 0; i < cells->count; i++)
		counts[cells->items[i].number] = Int64GetDatum(cells->items[i].rows);
	return PointerGetDatum(
		construct_array(counts, length, INT8OID, sizeof(int64), true, TYPALIGN_DOUBLE));
}

const SynopsisKind histogram_synopsis = {.name = "histogram",
										 .parameters = {{"low", -MAX_BOUND, MAX_BOUND},
														{"high", -MAX_BOUND, MAX_BOUND},
														{"buckets", 1, MAX_BUCKETS}},
										 .check = check_bounds,
										 .cell = bucket_of,
										 .read_cells = list_counts};
