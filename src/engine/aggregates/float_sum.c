/*
 * sum and avg of floats. The total is a fixed-point integer as wide as its values need, so it is
 * exact: order does not matter, a row that leaves takes all of itself away, and the result is
 * rounded once.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "port/pg_bitutils.h"

#include "engine/accumulator.h"
#include "engine/aggregates/census.h"
#include "engine/pool.h"

#define LIMB_BITS 32
#define LIMB_MASK ((INT64CONST(1) << LIMB_BITS) - 1)
#define MAX_LIMBS 72		   /* covers every double, and the carries */
#define LEAST_EXPONENT (-1074) /* the weight of bit 0 of limb 0 */
#define FRACTION_BITS 52
#define ADDS_BETWEEN_CARRIES (1 << 30)

typedef struct FloatSum
{
	Census census;
	int64 negative_zeros;
	int32 adds; /* since carries were last moved up */
	int16 first_limb;
	int16 nlimbs;
	int64 *limbs;
} FloatSum;

/* Makes room for limbs [first, end). */
static void
widen(FloatSum *sum, int first, int end, MemoryContext context)
{
	if (sum->limbs != NULL)
	{
		first = Min(first, sum->first_limb);
		end = Max(end, sum->first_limb + sum->nlimbs);
	}

	int64 *limbs = pool_alloc0(context, sizeof(int64) * (end - first));

	if (sum->limbs != NULL)
	{
		memcpy(limbs + sum->first_limb - first, sum->limbs, sizeof(int64) * sum->nlimbs);
		pool_free(sum->limbs);
	}
	sum->limbs = limbs;
	sum->first_limb = (int16) first;
	sum->nlimbs = (int16) (end - first);
}

/* Leaves every limb but the last in [0, 2^32). */
static void
move_carries(int64 *limbs, int count)
{
	for (int i = 0; i < count - 1; i++)
	{
		limbs[i + 1] += limbs[i] >> LIMB_BITS;
		limbs[i] &= LIMB_MASK;
	}
}

static void
add_finite(FloatSum *sum, float8 value, int64 weight, MemoryContext context)
{
	uint64 bits;

	if (value == 0)
	{
		sum->negative_zeros += signbit(value) ? weight : 0;
		return;
	}
	memcpy(&bits, &value, sizeof(bits));

	int exponent = (int) (bits >> FRACTION_BITS) & 0x7FF;
	uint64 hidden_bit = (uint64) (exponent > 0) << FRACTION_BITS;
	int position = Max(exponent, 1) - 1;
	int limb = position / LIMB_BITS;
	uint128 digits = (uint128) ((bits & ((UINT64CONST(1) << FRACTION_BITS) - 1)) | hidden_bit)
					 << (position % LIMB_BITS);

	/* The limb after the value's three takes the carries. */
	if (limb < sum->first_limb || limb + 4 > sum->first_limb + sum->nlimbs)
		widen(sum, limb, limb + 4, context);
	if (value < 0)
		weight = -weight;
	for (int i = 0; i < 3; i++)
		sum->limbs[limb - sum->first_limb + i] +=
			weight * (int64) ((digits >> (i * LIMB_BITS)) & LIMB_MASK);
	if (++sum->adds == ADDS_BETWEEN_CARRIES)
	{
		move_carries(sum->limbs, sum->nlimbs);
		sum->adds = 0;
	}
}

static void
update_floats(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Column column = batch->columns[accumulator->column];
	bool is_real = accumulator->attribute->attlen == sizeof(float4);

	for (int row = from; row < end; row++)
	{
		if (column.nulls[row])
			continue;

		FloatSum *sum = (FloatSum *) (groups[row - from] + accumulator->offset);
		float8 value =
			is_real ? DatumGetFloat4(column.values[row]) : DatumGetFloat8(column.values[row]);

		if (census_count(&sum->census, value, batch->weights[row]))
			add_finite(sum, value, batch->weights[row], accumulator->context);
	}
}

/* The double nearest to the exact total. */
static float8
round_total(const FloatSum *sum)
{
	int64 limbs[MAX_LIMBS] = {0};
	int top = sum->nlimbs;

	if (sum->limbs == NULL)
		return 0;
	memcpy(limbs, sum->limbs, sizeof(int64) * sum->nlimbs);
	move_carries(limbs, top + 1);

	bool negative = limbs[top] < 0;

	for (int i = 0; negative && i <= top; i++)
		limbs[i] = -limbs[i];
	move_carries(limbs, top + 1);
	while (top > 0 && limbs[top] == 0)
		top--;

	/* Three limbs hold more than a double does; one low bit stands for all below them. */
	int bottom = Max(top - 2, 0);
	uint128 digits = 0;

	for (int i = top; i >= bottom; i--)
		digits = digits << LIMB_BITS | (uint64) limbs[i];
	for (int i = 0; i < bottom; i++)
		digits |= limbs[i] != 0;

	float8 total = ldexp((float8) digits, (sum->first_limb + bottom) * LIMB_BITS + LEAST_EXPONENT);

	if (isinf(total))
		float_overflow_error();
	return negative ? -total : total;
}

static Datum
finalize_double(Accumulator *accumulator, void *state, bool *isnull)
{
	FloatSum *sum = state;
	float8 special = census_verdict(&sum->census);

	*isnull = sum->census.values == 0;
	if (sum->negative_zeros == sum->census.values)
		return Float8GetDatum(-0.0);
	return Float8GetDatum(special != 0 ? special : round_total(sum));
}

static Datum
finalize_real(Accumulator *accumulator, void *state, bool *isnull)
{
	float8 total = DatumGetFloat8(finalize_double(accumulator, state, isnull));

	if (isfinite(total) && isinf((float4) total))
		float_overflow_error();
	return Float4GetDatum((float4) total);
}

static Datum
finalize_average(Accumulator *accumulator, void *state, bool *isnull)
{
	float8 total = DatumGetFloat8(finalize_double(accumulator, state, isnull));

	if (*isnull || total == 0)
		return Float8GetDatum(0);
	return Float8GetDatum(total / (float8) ((FloatSum *) state)->census.values);
}

static void
release_limbs(Accumulator *accumulator, void *state)
{
	if (((FloatSum *) state)->limbs != NULL)
		pool_free(((FloatSum *) state)->limbs);
}

static void
persist_floats(Accumulator *accumulator, void *state, Archive *archive)
{
	FloatSum *sum = state;
	Size size = sizeof(int64) * sum->nlimbs;

	archive_bytes(archive, sum, offsetof(FloatSum, limbs));
	if (sum->nlimbs > 0)
		sum->limbs = archive_kept_bytes(archive, sum->limbs, &size);
}

AggregateCall
float_sum_call(Oid type, bool average)
{
	static const AccumulatorMethods methods = {sizeof(FloatSum), update_floats, release_limbs,
											   persist_floats};
	Finalizer finalize_sum = type == FLOAT4OID ? finalize_real : finalize_double;

	return (AggregateCall){accumulator_create(&methods, sizeof(Accumulator)),
						   average ? finalize_average : finalize_sum};
}
