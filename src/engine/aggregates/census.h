/* How many values a sum has, and how many of them are not finite. */
#ifndef STREAM_CENSUS_H
#define STREAM_CENSUS_H

#include "utils/float.h"

typedef struct Census
{
	int64 values;
	int64 nans;
	int64 positive_infinities;
	int64 negative_infinities;
} Census;

/* Returns whether the value is finite, and so belongs in the total. */
static inline bool
census_count(Census *census, float8 value, int64 weight)
{
	census->values += weight;
	if (likely(isfinite(value)))
		return true;
	if (isnan(value))
		census->nans += weight;
	else if (value > 0)
		census->positive_infinities += weight;
	else
		census->negative_infinities += weight;
	return false;
}

/* The sum if that is not finite, else zero. */
static inline float8
census_verdict(const Census *census)
{
	if (census->nans > 0 || (census->positive_infinities > 0 && census->negative_infinities > 0))
		return get_float8_nan();
	if (census->positive_infinities > 0)
		return get_float8_infinity();
	return census->negative_infinities > 0 ? -get_float8_infinity() : 0;
}

#endif
