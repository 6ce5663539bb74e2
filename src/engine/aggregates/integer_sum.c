/* count, and sum and avg of integers, money and intervals: exact totals that can be undone. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "engine/accumulator.h"
#include "engine/aggregates/decimal.h"

typedef struct IntegerSum
{
	int64 count;
	int128 total;
} IntegerSum;

typedef struct IntervalSum
{
	int64 count;
	int64 months;
	int64 days;
	int128 time;
	int64 infinities;
	int64 negative_infinities;
} IntervalSum;

static void
update_counts(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	const bool *nulls = batch->columns[accumulator->column].nulls;

	for (int row = from; row < end; row++)
		*(int64 *) (groups[row - from] + accumulator->offset) +=
			nulls[row] ? 0 : batch->weights[row];
}

static Datum
finalize_count(Accumulator *accumulator, void *state, bool *isnull)
{
	*isnull = false;
	return Int64GetDatum(*(int64 *) state);
}

AggregateCall
count_call(void)
{
	static const AccumulatorMethods methods = {sizeof(int64), update_counts};

	return (AggregateCall){accumulator_create(&methods, sizeof(Accumulator)), finalize_count};
}

static void
update_integers(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Column column = batch->columns[accumulator->column];
	const int64 *weights = batch->weights;
	Size offset = accumulator->offset;

	for (int row = from; row < end; row++)
	{
		IntegerSum *sum = (IntegerSum *) (groups[row - from] + offset);
		int64 weight = column.nulls[row] ? 0 : weights[row];

		sum->count += weight;
		sum->total += (int128) DatumGetInt64(column.values[row]) * weight;
	}
}

static _Noreturn void
report_out_of_range(Oid type)
{
	ereport(ERROR, (errcode(type == INTERVALOID ? ERRCODE_DATETIME_VALUE_OUT_OF_RANGE
												: ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
					errmsg("%s out of range", format_type_be(type))));
}

static int64
narrow(int128 value, int64 least, int64 greatest, Oid type)
{
	if (value < least || value > greatest)
		report_out_of_range(type);
	return (int64) value;
}

static Numeric
int128_to_numeric(int128 value)
{
	const int64 base = INT64CONST(1000000000000000000);

	if (value == (int64) value)
		return decimal_to_numeric((Decimal){(int64) value, 0});
	return numeric_add_opt_error(
		numeric_mul_opt_error(int128_to_numeric(value / base), int64_to_numeric(base), NULL),
		int64_to_numeric((int64) (value % base)), NULL);
}

static Datum
finalize_bigint(Accumulator *accumulator, void *state, bool *isnull)
{
	IntegerSum *sum = state;
	Oid type = accumulator->attribute->atttypid == MONEYOID ? MONEYOID : INT8OID;

	*isnull = sum->count == 0;
	return Int64GetDatum(narrow(sum->total, PG_INT64_MIN, PG_INT64_MAX, type));
}

static Datum
finalize_numeric(Accumulator *accumulator, void *state, bool *isnull)
{
	IntegerSum *sum = state;

	*isnull = sum->count == 0;
	return NumericGetDatum(int128_to_numeric(sum->total));
}

static Datum
finalize_average(Accumulator *accumulator, void *state, bool *isnull)
{
	IntegerSum *sum = state;

	*isnull = sum->count == 0;
	if (*isnull)
		return 0;
	if (sum->total == (int64) sum->total && sum->count > 0 && sum->count <= MAX_DECIMAL_DIVISOR)
		return NumericGetDatum(decimal_quotient((int64) sum->total, sum->count));
	return NumericGetDatum(
		numeric_div_opt_error(int128_to_numeric(sum->total), int64_to_numeric(sum->count), NULL));
}

AggregateCall
integer_sum_call(Oid type, bool average)
{
	static const AccumulatorMethods methods = {sizeof(IntegerSum), update_integers};
	Finalizer finalize_sum = type == INT8OID ? finalize_numeric : finalize_bigint;

	return (AggregateCall){accumulator_create(&methods, sizeof(Accumulator)),
						   average ? finalize_average : finalize_sum};
}

static void
update_intervals(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Column column = batch->columns[accumulator->column];

	for (int row = from; row < end; row++)
	{
		if (column.nulls[row])
			continue;

		IntervalSum *sum = (IntervalSum *) (groups[row - from] + accumulator->offset);
		Interval *value = DatumGetIntervalP(column.values[row]);
		int64 weight = batch->weights[row];

		sum->count += weight;
		if (interval_infinity(value) != 0)
		{
			*(interval_infinity(value) > 0 ? &sum->infinities : &sum->negative_infinities) +=
				weight;
			continue;
		}
		sum->months += value->month * weight;
		sum->days += value->day * weight;
		sum->time += (int128) value->time * weight;
	}
}

static Datum
finalize_interval(Accumulator *accumulator, void *state, bool *isnull)
{
	IntervalSum *sum = state;
	Interval *result = palloc(sizeof(Interval));

	*isnull = sum->count == 0;
	if (sum->infinities > 0 && sum->negative_infinities > 0)
		report_out_of_range(INTERVALOID);
	if (sum->infinities > 0 || sum->negative_infinities > 0)
		return DirectFunctionCall3(interval_in,
								   CStringGetDatum(sum->infinities > 0 ? "infinity" : "-infinity"),
								   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
	result->month = (int32) narrow(sum->months, PG_INT32_MIN, PG_INT32_MAX, INTERVALOID);
	result->day = (int32) narrow(sum->days, PG_INT32_MIN, PG_INT32_MAX, INTERVALOID);
	result->time = narrow(sum->time, PG_INT64_MIN, PG_INT64_MAX, INTERVALOID);
	if (interval_infinity(result) != 0)
		report_out_of_range(INTERVALOID);
	return IntervalPGetDatum(result);
}

static Datum
finalize_interval_average(Accumulator *accumulator, void *state, bool *isnull)
{
	Datum total = finalize_interval(accumulator, state, isnull);

	if (*isnull)
		return 0;
	return DirectFunctionCall2(interval_div, total,
							   Float8GetDatum((float8) ((IntervalSum *) state)->count));
}

AggregateCall
interval_sum_call(bool average)
{
	static const AccumulatorMethods methods = {sizeof(IntervalSum), update_intervals};

	return (AggregateCall){accumulator_create(&methods, sizeof(Accumulator)),
						   average ? finalize_interval_average : finalize_interval};
}
