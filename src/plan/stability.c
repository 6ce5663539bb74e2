#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "plan/stability.h"

/* Built-ins that are STABLE only because of settings that are stored with the query. */
static const char *const settings_only[] = {
	/* dates and times */
	"date", "date_part", "date_trunc", "extract", "generate_series", "interval_pl_timestamptz",
	"make_timestamptz", "overlaps", "time", "timestamp", "timestamptz", "timestamptz_mi_interval",
	"timestamptz_pl_interval", "to_char", "to_date", "to_number", "to_timestamp",
	/* text */
	"anytextcat", "array_to_string", "concat", "concat_ws", "convert", "convert_from", "convert_to",
	"format", "length", "money", "numeric", "quote_literal", "quote_nullable", "textanycat", "xml",
	/* JSON */
	"array_to_json", "json_agg", "json_build_array", "json_build_object", "json_object_agg",
	"json_populate_record", "json_populate_recordset", "json_to_record", "json_to_recordset",
	"jsonb_agg", "jsonb_build_array", "jsonb_build_object", "jsonb_path_exists_tz",
	"jsonb_path_match_tz", "jsonb_path_query_array_tz", "jsonb_path_query_first_tz",
	"jsonb_path_query_tz", "jsonb_populate_record", "jsonb_populate_recordset", "jsonb_to_record",
	"jsonb_to_recordset", "row_to_json", "to_json", "to_jsonb",
	/* JSON, since version 16 */
	"json_agg_strict", "json_object_agg_strict", "json_object_agg_unique",
	"json_object_agg_unique_strict", "jsonb_agg_strict", "jsonb_populate_record_valid",
	/* text search */
	"json_to_tsvector", "jsonb_to_tsvector", "phraseto_tsquery", "plainto_tsquery", "to_tsquery",
	"to_tsvector", "ts_headline", "ts_match_tq", "ts_match_tt", "websearch_to_tsquery"};

static bool
is_listed(const char *name)
{
	for (int i = 0; i < lengthof(settings_only); i++)
		if (strcmp(name, settings_only[i]) == 0)
			return true;
	return false;
}

/* Casts through text, as date_in and array_out do them, and comparisons across time types. */
static bool
is_conversion(const char *name)
{
	const char *suffix = strrchr(name, '_');

	if (suffix == NULL || strncmp(name, "pg_", 3) == 0)
		return false;
	if (strcmp(suffix, "_in") == 0 || strcmp(suffix, "_out") == 0)
		return true;
	return strncmp(name, "date_", 5) == 0 || strncmp(name, "timestamp", 9) == 0;
}

/* A row that leaves a window must give the same result as when it entered. */
bool
function_is_repeatable(Oid function)
{
	char volatility = func_volatile(function);

	if (volatility != PROVOLATILE_STABLE || function >= FirstNormalObjectId)
		return volatility == PROVOLATILE_IMMUTABLE;

	const char *name = get_func_name(function);

	/* The other timetz() takes today's offset from UTC. */
	return function == F_TIMETZ_TIMESTAMPTZ || is_listed(name) || is_conversion(name);
}
