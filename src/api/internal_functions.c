/* The functions that stored queries and their plans call. */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "compat.h"

SQL_FUNCTION(stream_marker)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("stream.%s() cannot be called", get_func_name(fcinfo->flinfo->fn_oid)),
					errhint("It stands for CQL syntax in the stored form of a continuous query.")));
}

SQL_FUNCTION(stream_single_row)
{
	if (PG_GETARG_BOOL(0))
		ereport(ERROR, (errcode(ERRCODE_CARDINALITY_VIOLATION),
						errmsg("more than one row returned by a subquery used as an expression")));
	PG_RETURN_BOOL(true);
}

SQL_FUNCTION(stream_image)
{
	Datum value = PG_GETARG_DATUM(0);
	int16 length;
	bool by_value;

	get_typlenbyval(get_fn_expr_argtype(fcinfo->flinfo, 0), &length, &by_value);
	if (length == -1)
		PG_RETURN_BYTEA_P(PG_GETARG_BYTEA_P_COPY(0));
	PG_RETURN_TEXT_P(cstring_to_text_with_len(by_value ? (char *) &value : DatumGetPointer(value),
											  (int) datumGetSize(value, by_value, length)));
}
