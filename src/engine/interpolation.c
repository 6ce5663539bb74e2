#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "engine/interpolation.h"

/* Exact, then rounded half away from zero as a cast from numeric is. Datums are sign-extended. */
static Datum
between_integers(Datum from, Datum to, Fraction fraction, int32 typmod)
{
	int128 scaled = (int128) DatumGetInt64(from) * (fraction.whole - fraction.part) +
					(int128) DatumGetInt64(to) * fraction.part;
	int64 half = fraction.whole / 2;

	return Int64GetDatum((int64) ((scaled + (scaled < 0 ? -half : half)) / fraction.whole));
}

static Datum
between_timestamps(Datum from, Datum to, Fraction fraction, int32 typmod)
{
	if (TIMESTAMP_NOT_FINITE(DatumGetTimestamp(from)) ||
		TIMESTAMP_NOT_FINITE(DatumGetTimestamp(to)))
		return from;
	return between_integers(from, to, fraction, typmod);
}

static double
between_doubles(double from, double to, Fraction fraction)
{
	double share = (double) fraction.part / (double) fraction.whole;

	/* The first form keeps a constant exact, and the second cannot overflow. */
	return isfinite(to - from) ? from + (to - from) * share : from * (1 - share) + to * share;
}

static Datum
between_float8s(Datum from, Datum to, Fraction fraction, int32 typmod)
{
	return Float8GetDatum(between_doubles(DatumGetFloat8(from), DatumGetFloat8(to), fraction));
}

static Datum
between_float4s(Datum from, Datum to, Fraction fraction, int32 typmod)
{
	return Float4GetDatum(
		(float4) between_doubles(DatumGetFloat4(from), DatumGetFloat4(to), fraction));
}

static Datum
times(Datum value, int64 factor)
{
	return DirectFunctionCall2(numeric_mul, value, NumericGetDatum(int64_to_numeric(factor)));
}

static Datum
between_numerics(Datum from, Datum to, Fraction fraction, int32 typmod)
{
	if (DatumGetBool(DirectFunctionCall2(numeric_eq, from, to)))
		return from;

	Datum scaled = DirectFunctionCall2(numeric_add, times(from, fraction.whole - fraction.part),
									   times(to, fraction.part));
	Datum value =
		DirectFunctionCall2(numeric_div, scaled, NumericGetDatum(int64_to_numeric(fraction.whole)));

	return DirectFunctionCall2(numeric, DirectFunctionCall1(numeric_trim_scale, value),
							   Int32GetDatum(typmod));
}

Interpolator
interpolator_for(Oid type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case MONEYOID:
			return between_integers;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return between_timestamps;
		case FLOAT4OID:
			return between_float4s;
		case FLOAT8OID:
			return between_float8s;
		case NUMERICOID:
			return between_numerics;
		default:
			return NULL;
	}
}
