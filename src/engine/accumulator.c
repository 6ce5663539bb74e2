/* Chooses the accumulator for an aggregate function. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/fmgroids.h"

#include "engine/accumulator.h"
#include "engine/aggregates/support.h"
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
ordering_of(const Aggref *aggref)
{
	Oid ordering = aggregate_definition(aggref->aggfnoid).aggsortop;

	return OidIsValid(ordering) && aggref->aggtype == linitial_oid(aggref->aggargtypes)
			   ? ordering
			   : InvalidOid;
}

static Family
family_of(const Aggref *aggref)
{
	if (aggref->aggorder != NIL)
		return FAMILY_NONE;
	switch (aggref->aggfnoid)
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
			return OidIsValid(ordering_of(aggref)) ? FAMILY_EXTREMUM : FAMILY_NONE;
	}
}

/* Does it have an accumulator of its own, which reads one column and ignores NULL? */
bool
aggregate_is_native(const Aggref *aggref)
{
	Family family = family_of(aggref);

	return family == FAMILY_EXTREMUM || (family != FAMILY_NONE && aggref->aggdistinct == NIL);
}

/* Can the rows go straight to the transition function, and its state be stored? */
static bool
folds_rows(const Aggref *aggref)
{
	return aggref->aggkind == AGGKIND_NORMAL && aggref->aggorder == NIL &&
		   aggref->aggdistinct == NIL && !list_member_oid(aggref->aggargtypes, RECORDOID) &&
		   has_partials(aggref);
}

/* Does it hold rows or values even of an input that only grows? */
bool
aggregate_keeps_input(const Aggref *aggref)
{
	return !aggregate_is_native(aggref) && !folds_rows(aggref) &&
		   !aggregate_is_synopsis(aggref, REMOVAL_NONE);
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

static AggregateCall
native_call(const Aggref *aggref, TupleDesc input, Removal removal)
{
	Family family = family_of(aggref);
	int column = plain_column(linitial_node(TargetEntry, aggref->args)->expr, input);
	Form_pg_attribute attribute = TupleDescAttr(input, column);
	AggregateCall call;

	if (family == FAMILY_COUNT)
		call = count_call();
	else if (family == FAMILY_EXTREMUM)
		call =
			extremum_call(ordering_of(aggref), aggref->inputcollid, attribute->atttypid, removal);
	else
		call = sum_call(linitial_oid(aggref->aggargtypes), family == FAMILY_AVERAGE);
	call.accumulator->column = column;
	call.accumulator->attribute = attribute;
	return call;
}

static AggregateCall
general_call(const Aggref *aggref, TupleDesc input, Removal removal)
{
	Family family = family_of(aggref);
	Oid type = family != FAMILY_NONE ? linitial_oid(aggref->aggargtypes) : InvalidOid;

	if (family == FAMILY_COUNT)
		return distinct_call(aggref, input, count_call());

	/* In other types equal values can differ, as 1.0 and 1.00 do, and the sum would show it. */
	if (is_integer_type(type) || type == MONEYOID)
		return distinct_call(aggref, input, sum_call(type, family == FAMILY_AVERAGE));
	if (aggregate_is_synopsis(aggref, removal))
		return synopsis_call(aggref, input, removal);
	if (folds_rows(aggref) && (removal == REMOVAL_NONE || has_exact_inverse(aggref)))
		return running_call(aggref, input);
	if (folds_rows(aggref) && OidIsValid(aggregate_definition(aggref->aggfnoid).aggcombinefn))
		return panes_call(aggref, input);
	return recompute_call(aggref, input);
}

/*
 * The arguments and FILTER must be columns of the input, or anonymous rows of them. A native
 * aggregate has no FILTER. Direct arguments may be constants; if they are not, there is a FILTER.
 */
AggregateCall
aggregate_call(const Aggref *aggref, TupleDesc input, Removal removal)
{
	if (aggregate_is_native(aggref))
		return native_call(aggref, input, removal);

	AggregateCall call = general_call(aggref, input, removal);

	call.accumulator->column = -1;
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
