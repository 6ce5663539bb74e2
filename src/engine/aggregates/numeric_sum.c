/*
 * sum and avg of numerics. A sum is shown with the greatest scale among its values, so the
 * values present are counted by scale. Small ones are also summed by scale, as integers.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/builtins.h"
#include "utils/numeric.h"

#include "engine/accumulator.h"
#include "engine/aggregates/census.h"
#include "engine/aggregates/decimal.h"
#include "engine/pool.h"

typedef struct ScaleCount
{
	int64 scale;
	int64 count;
	int64 units;
} ScaleCount;

typedef struct NumericSum
{
	Census census;
	int64 nscales;
	ScaleCount *scales;
	Numeric total; /* of the values that are in no scale's units; or NULL */
} NumericSum;

static ScaleCount *
find_scale(NumericSum *sum, int scale, MemoryContext context)
{
	for (int i = 0; i < sum->nscales; i++)
		if (sum->scales[i].scale == scale)
			return &sum->scales[i];

	Size size = sizeof(ScaleCount) * (sum->nscales + 1);

	sum->scales = pool_realloc(context, sum->scales, size);
	sum->scales[sum->nscales] = (ScaleCount){.scale = scale};
	return &sum->scales[sum->nscales++];
}

static bool
add_small(NumericSum *sum, Datum value, int64 weight, MemoryContext context)
{
	Decimal decimal;
	int64 units;

	if (!decimal_from_numeric(value, &decimal))
		return false;

	ScaleCount *scale = find_scale(sum, decimal.scale, context);

	if (pg_add_s64_overflow(scale->units, decimal.units * weight, &units))
		return false;
	scale->units = units;
	scale->count += weight;
	sum->census.values += weight;
	return true;
}

static void
add_finite(NumericSum *sum, Numeric value, int64 weight, MemoryContext context)
{
	Numeric previous = sum->total ? sum->total : int64_to_numeric(0);
	Numeric total = weight > 0 ? numeric_add_opt_error(previous, value, NULL)
							   : numeric_sub_opt_error(previous, value, NULL);
	int scale = DatumGetInt32(DirectFunctionCall1(numeric_scale, NumericGetDatum(value)));

	find_scale(sum, scale, context)->count += weight;
	sum->total = pool_realloc(context, sum->total, VARSIZE(total));
	memcpy(sum->total, total, VARSIZE(total));
	pfree(total);
}

static void
update_numerics(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Column column = batch->columns[accumulator->column];

	for (int row = from; row < end; row++)
	{
		NumericSum *sum = (NumericSum *) (groups[row - from] + accumulator->offset);

		if (column.nulls[row] ||
			add_small(sum, column.values[row], batch->weights[row], accumulator->context))
			continue;

		Numeric value = DatumGetNumeric(column.values[row]);
		float8 kind = 0;

		if (numeric_is_nan(value) || numeric_is_inf(value))
			kind = DatumGetFloat8(DirectFunctionCall1(numeric_float8, NumericGetDatum(value)));
		if (census_count(&sum->census, kind, batch->weights[row]))
			add_finite(sum, value, batch->weights[row], accumulator->context);
	}
}

static Datum
finalize_sum(Accumulator *accumulator, void *state, bool *isnull)
{
	NumericSum *sum = state;
	float8 special = census_verdict(&sum->census);
	Numeric total = sum->total;
	int64 scale = 0;

	*isnull = sum->census.values == 0;
	if (*isnull)
		return 0;
	if (special != 0)
		return DirectFunctionCall1(float8_numeric, Float8GetDatum(special));
	for (const ScaleCount *part = sum->scales; part < sum->scales + sum->nscales; part++)
	{
		if (part->count > 0)
			scale = Max(scale, part->scale);
		if (part->units == 0)
			continue;

		Numeric small = decimal_to_numeric((Decimal){part->units, (int) part->scale});

		total = total != NULL ? numeric_add_opt_error(total, small, NULL) : small;
	}
	return DirectFunctionCall2(numeric_round, NumericGetDatum(total ? total : int64_to_numeric(0)),
							   Int32GetDatum(scale));
}

static Datum
finalize_average(Accumulator *accumulator, void *state, bool *isnull)
{
	Datum total = finalize_sum(accumulator, state, isnull);

	if (*isnull)
		return 0;
	return NumericGetDatum(numeric_div_opt_error(
		DatumGetNumeric(total), int64_to_numeric(((NumericSum *) state)->census.values), NULL));
}

static void
release_numerics(Accumulator *accumulator, void *state)
{
	NumericSum *sum = state;

	if (sum->nscales == 0)
		return;
	pool_free(sum->scales);
	if (sum->total != NULL)
		pool_free(sum->total);
}

static void
persist_numerics(Accumulator *accumulator, void *state, Archive *archive)
{
	NumericSum *sum = state;
	Size size = sizeof(ScaleCount) * sum->nscales;

	archive_bytes(archive, sum, offsetof(NumericSum, scales));
	if (sum->nscales == 0)
		return;
	sum->scales = archive_kept_bytes(archive, sum->scales, &size);

	bool has_total = sum->total != NULL;

	archive_field(archive, has_total);
	if (!has_total)
		return;
	size = sum->total != NULL ? VARSIZE(sum->total) : 0;
	sum->total = archive_kept_bytes(archive, sum->total, &size);
}

AggregateCall
numeric_sum_call(bool average)
{
	static const AccumulatorMethods methods = {sizeof(NumericSum), update_numerics,
											   release_numerics, persist_numerics};

	return (AggregateCall){accumulator_create(&methods, sizeof(Accumulator)),
						   average ? finalize_average : finalize_sum};
}
