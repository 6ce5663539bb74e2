/* Chooses the accumulator for an aggregate function. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "engine/accumulator.h"
#include "engine/expression.h"

typedef enum Family
{
	FAMILY_NONE,
	FAMILY_COUNT,
	FAMILY_SUM,
	FAMILY_AVERAGE,
	FAMILY_EXTREMUM
} Family;

/* The operator by which the aggregate is the first of its input: min, max, bool_and, bool_or. */
static Oid
ordering_of(Oid function)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", function);

	Oid ordering = ((Form_pg_aggregate) GETSTRUCT(tuple))->aggsortop;

	ReleaseSysCache(tuple);
	return ordering;
}

static Family
family_of(Oid function)
{
	switch (function)
	{
		case F_COUNT_:
		case F_COUNT_ANY:
			return FAMILY_COUNT;
		case F_SUM_INT2:
		case F_SUM_INT4:
		case F_SUM_INT8:
		case F_SUM_MONEY:
		case F_SUM_FLOAT4:
		case F_SUM_FLOAT8:
		case F_SUM_NUMERIC:
		case F_SUM_INTERVAL:
			return FAMILY_SUM;
		case F_AVG_INT2:
		case F_AVG_INT4:
		case F_AVG_INT8:
		case F_AVG_FLOAT4:
		case F_AVG_FLOAT8:
		case F_AVG_NUMERIC:
		case F_AVG_INTERVAL:
			return FAMILY_AVERAGE;
		default:
			return OidIsValid(ordering_of(function)) ? FAMILY_EXTREMUM : FAMILY_NONE;
	}
}

bool
aggregate_is_supported(Oid function)
{
	return family_of(function) != FAMILY_NONE;
}

static AggregateCall
sum_call(Oid type, bool average)
{
	switch (type)
	{
		case FLOAT4OID:
		case FLOAT8OID:
			return float_sum_call(type, average);
		case NUMERICOID:
			return numeric_sum_call(average);
		case INTERVALOID:
			return interval_sum_call(average);
		default:
			return integer_sum_call(type, average);
	}
}

/* The aggregate's one argument must be a column of the input. */
AggregateCall
aggregate_call(const Aggref *aggref, TupleDesc input, Removal removal)
{
	Family family = family_of(aggref->aggfnoid);
	int column = plain_column(linitial_node(TargetEntry, aggref->args)->expr, input);
	Form_pg_attribute attribute = TupleDescAttr(input, column);
	AggregateCall call;

	if (family == FAMILY_COUNT)
		call = count_call();
	else if (family == FAMILY_EXTREMUM)
		call = extremum_call(ordering_of(aggref->aggfnoid), aggref->inputcollid,
							 attribute->atttypid, removal);
	else
		call = sum_call(linitial_oid(aggref->aggargtypes), family == FAMILY_AVERAGE);
	call.accumulator->column = column;
	call.accumulator->attribute = attribute;
	return call;
}

/* "size" is that of a struct that starts with an Accumulator. */
Accumulator *
accumulator_create(const AccumulatorMethods *methods, Size size)
{
	Accumulator *accumulator = palloc0(size);

	accumulator->methods = methods;
	accumulator->context = CurrentMemoryContext;
	return accumulator;
}
