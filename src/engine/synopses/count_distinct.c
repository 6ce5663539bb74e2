/*
 * approx_count_distinct(value, error): Flajolet and Martin's sketch with counters. A value's hash
 * picks a register, and level L with a chance of 2^-(L + 1). The estimate is the number of values
 * that would be expected to fill as many cells as have rows.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "engine/key.h"
#include "engine/synopses/synopsis.h"

#define LEVELS 64
#define REGISTER_BITS 32
#define MAX_ESTIMATE 1e18

/* The relative standard error, times the root of the number of registers. */
#define ERROR_FACTOR 0.7

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

/* Does a value have the same hash after a restore, which can change OIDs and the encoding? */
bool
type_has_lasting_hash(Oid type)
{
	static const Oid others[] = {BYTEAOID, NUMERICOID, UUIDOID,	   INTERVALOID, TIMETZOID,
								 INETOID,  CIDROID,	   MACADDROID, MACADDR8OID};

	type = getBaseType(type);
	for (int i = 0; i < lengthof(others); i++)
		if (type == others[i])
			return true;
	return is_string(type) || type_is_plain_bytes(type, get_typbyval(type));
}

/* PostgreSQL hashes the two halves of a bigint xor-ed together, so that many would collide. */
static void
prepare_hash(SynopsisCall *call)
{
	Oid type = getBaseType(call->value_type->atttypid);
	int encoding = GetDatabaseEncoding();

	if (call->value_type->attbyval && equality_is_image(type, call->collation))
		return;

	Oid hash = type == RECORDOID
				   ? F_HASH_RECORD_EXTENDED
				   : lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc;

	if (!OidIsValid(hash))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("could not identify an extended hash function for type %s",
							   format_type_be(type)),
						errhint("Cast the value to text.")));
	call->hash = palloc(sizeof(FmgrInfo));
	fmgr_info(hash, call->hash);
	call->hashes_utf8 = is_string(type) && encoding != PG_UTF8 && encoding != PG_SQL_ASCII &&
						OidIsValid(call->collation) &&
						get_collation_isdeterministic(call->collation);
}

static uint64
hash_of(const SynopsisCall *call, Datum value)
{
	if (call->hashes_utf8)
	{
		const char *string = TextDatumGetCString(value);

		value = CStringGetTextDatum(pg_server_to_any(string, (int) strlen(string), PG_UTF8));
	}
	if (call->hash != NULL)
		value = FunctionCall2Coll(call->hash, call->collation, value, UInt64GetDatum(0));
	return hash_word(hash_word(0, value), 0);
}

/* Halving it must leave a whole number. */
static int64
count_registers(const double *parameters)
{
	double root = ERROR_FACTOR / parameters[0];

	return (int64) TYPEALIGN(1 << MAX_SYNOPSIS_HALVINGS, (int64) (root * root) + 1);
}

static int64
cell_of(const SynopsisCall *call, const double *parameters, Datum value)
{
	uint64 hash = hash_of(call, value);
	int64 level = pg_rightmost_one_pos64(hash_word(hash, 0) | UINT64CONST(1) << (LEVELS - 1));
	uint64 chosen = (hash >> REGISTER_BITS) * count_registers(parameters) >> REGISTER_BITS;

	return level << REGISTER_BITS | (int64) chosen;
}

static int64
merge_registers(int64 cell, int halvings)
{
	int64 chosen = cell & PG_UINT32_MAX;

	return cell - chosen + (chosen >> halvings);
}

/* By Newton's method, in cells and values for each register. It starts below the answer. */
static Datum
estimate(const Synopsis *synopsis, const Cells *cells, int halvings)
{
	double registers = (double) (count_registers(synopsis->parameters) >> halvings);
	double filled = cells->count / registers;
	double values = filled < 2 ? filled : exp2(filled - 2);
	double step;

	do
	{
		double expected = 0;
		double slope = 0;

		for (int level = 1; level <= LEVELS; level++)
		{
			double chance = ldexp(1, -level);
			double is_filled = -expm1(-values * chance);

			expected += is_filled;
			slope += (1 - is_filled) * chance;
		}
		step = (filled - expected) / slope;
		values += step;
	} while (step > values * 1e-6 && values * registers < MAX_ESTIMATE);
	return Int64GetDatum((int64) fmin(rint(values * registers), MAX_ESTIMATE));
}

const SynopsisKind distinct_synopsis = {.name = "approx_count_distinct",
										.parameters = {{"error", 0.005, 0.25, 0.02}},
										.prepare = prepare_hash,
										.is_zero_if_empty = true,
										.cell = cell_of,
										.coarse_cell = merge_registers,
										.read_cells = estimate,
										.ignores_counts = true};
