/*
 * approx_quantile(value, fraction, error): a value's cell is its sign, its exponent and the first
 * bits of its mantissa, so the middle of a cell is near each of its values.
 */
#include "postgres.h"

#include <math.h>

#include "utils/float.h"

#include "engine/synopses/synopsis.h"

#define MANTISSA_BITS 52

typedef union Number
{
	double value;
	int64 bits;
} Number;

/* One bit must outlast compression, to tell NaN from infinity. */
static int
dropped_bits(const double *parameters)
{
	int exponent;

	(void) frexp(parameters[1], &exponent);
	return MANTISSA_BITS - Max(-exponent, MAX_SYNOPSIS_HALVINGS + 1);
}

static int64
cell_of(const SynopsisCall *call, const double *parameters, Datum datum)
{
	double value = DatumGetFloat8(datum);
	Number size = {fabs(isnan(value) ? get_float8_nan() : value)};

	return (value < 0 ? ~size.bits : size.bits) >> dropped_bits(parameters);
}

static int64
merge_neighbours(int64 cell, int halvings)
{
	return cell >> halvings;
}

/* Zero, the infinities and NaN stand for their cells. */
static double
middle_of(int64 cell, int dropped)
{
	Number size = {.bits = (cell < 0 ? ~cell : cell) << dropped};

	if (size.bits != 0 && isfinite(size.value))
		size.bits |= INT64CONST(1) << (dropped - 1);
	return cell < 0 ? -size.value : size.value;
}

static Datum
find_quantile(const Synopsis *synopsis, const Cells *cells, int halvings)
{
	int64 wanted = (int64) ceil(synopsis->parameters[0] * (double) synopsis->rows);
	const Cell *cell = cells->items;

	for (; wanted > cell->rows && cell < cells->items + cells->count - 1; cell++)
		wanted -= cell->rows;
	return Float8GetDatum(middle_of(cell->number, dropped_bits(synopsis->parameters) + halvings));
}

const SynopsisKind quantile_synopsis = {
	.name = "approx_quantile",
	.parameters = {{"fraction", 0, 1}, {"error", 0.0001, 0.25, 0.01}},
	.cell = cell_of,
	.coarse_cell = merge_neighbours,
	.read_cells = find_quantile};
