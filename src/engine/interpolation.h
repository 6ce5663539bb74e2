/* The value on the straight line between two others. */
#ifndef STREAM_INTERPOLATION_H
#define STREAM_INTERPOLATION_H

#include "catalog/pg_attribute.h"

/* Of the way from the first value to the second. */
typedef struct Fraction
{
	int64 part;
	int64 whole;
} Fraction;

/* A by-reference result may be allocated in the current memory context. */
typedef Datum (*Interpolator)(Datum from, Datum to, Fraction fraction, int32 typmod);

/* NULL for a type that is neither a number nor a timestamp. */
extern Interpolator interpolator_for(Oid type);

#endif
