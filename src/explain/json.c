/* A plan as JSON, with the fields of stream.operators. */
#include "postgres.h"

#include "utils/json.h"

#include "catalog/internal.h"
#include "explain/explain.h"

static void
append_step(StringInfo json, const ExplainedStep *step)
{
	ListCell *cell;

	appendStringInfo(json, "{\"step\": %d, \"kind\": \"%s\", \"detail\": ", step->number,
					 step->kind);
	if (step->detail != NULL)
		escape_json(json, step->detail);
	else
		appendStringInfoString(json, "null");
	appendStringInfoString(json, ", \"inputs\": [");
	foreach(cell, step->inputs)
		appendStringInfo(json, "%s%d", foreach_current_index(cell) > 0 ? ", " : "",
						 lfirst_int(cell));
	if (step->counters != NULL)
		appendStringInfo(json,
						 "], \"rows_out\": " INT64_FORMAT
						 ", \"cost_ms\": %.6f, \"memory_bytes\": " INT64_FORMAT
						 ", \"spilled_bytes\": " INT64_FORMAT ", \"queries\": %d}",
						 step->counters->rows_out, step_cost_ms(step), step->counters->memory_bytes,
						 step->counters->spilled_bytes, step->counters->queries);
	else
		appendStringInfoString(
			json,
			"], \"rows_out\": null, \"cost_ms\": null, \"memory_bytes\": null, \"spilled_bytes\": null, "
			"\"queries\": null}");
}

char *
explain_as_json(Oid query, List *steps)
{
	StringInfo json = makeStringInfo();
	ListCell *cell;

	appendStringInfoString(json, "{\"query\": ");
	escape_json(json, qualified_name(query));
	appendStringInfoString(json, ", \"operators\": [");
	foreach(cell, steps)
	{
		appendStringInfoString(json, foreach_current_index(cell) > 0 ? ",\n  " : "\n  ");
		append_step(json, lfirst(cell));
	}
	appendStringInfoString(json, "\n]}");
	return json->data;
}
