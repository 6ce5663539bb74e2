/* Between small numerics and integers, without the server's general arithmetic. */
#ifndef STREAM_DECIMAL_H
#define STREAM_DECIMAL_H

#include "utils/numeric.h"

#define MAX_DECIMAL_SCALE 12
#define MAX_DECIMAL_DIVISOR INT64CONST(100000000000000)

/* A number of units, each ten to the power of minus "scale". */
typedef struct Decimal
{
	int64 units;
	int scale;
} Decimal;

/* Takes a numeric with either form of header. Returns false if it is not finite, or too long. */
extern bool decimal_from_numeric(Datum value, Decimal *decimal);
extern Numeric decimal_to_numeric(Decimal decimal);

/* What numeric's division gives. The divisor is from 1 to MAX_DECIMAL_DIVISOR. */
extern Numeric decimal_quotient(int64 dividend, int64 divisor);

#endif
