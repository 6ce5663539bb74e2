/* stream.explain, and the function behind the view stream.operators. */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"

#include "compat.h"
#include "engine/subtransaction.h"
#include "explain/explain.h"

typedef char *(*Formatter)(Oid query, List *steps);

static Formatter
formatter_named(const char *name)
{
	if (pg_strcasecmp(name, "text") == 0)
		return explain_as_text;
	if (pg_strcasecmp(name, "json") == 0)
		return explain_as_json;
	if (pg_strcasecmp(name, "dot") == 0)
		return explain_as_dot;
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown format \"%s\"", name),
					errhint("The formats are 'text', 'json' and 'dot'.")));
}

SQL_FUNCTION(stream_explain)
{
	Formatter format = formatter_named(text_to_cstring(PG_GETARG_TEXT_PP(1)));
	Oid query = definition_get(PG_GETARG_OID(0))->query;
	List *steps = explain_steps(query);

	if (steps == NIL)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_MATVIEW, get_rel_name(query));
	PG_RETURN_TEXT_P(cstring_to_text(format(query, steps)));
}

typedef struct Explanation
{
	Oid query;
	List *steps;
} Explanation;

static void
explain_body(void *arg)
{
	Explanation *explanation = arg;

	explanation->steps = explain_steps(explanation->query);
}

/* One query that can no longer be planned must not hide all the others. */
static List *
steps_or_warning(Oid query)
{
	Explanation explanation = {query};

	/* The rollback frees its locks, of which a thousand queries would take many. */
	ErrorData *error = try_subtransaction(explain_body, &explanation, false);

	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	if (error != NULL)
		ereport(WARNING, (errmsg("leaving out continuous query \"%s\": %s", get_rel_name(query),
								 error->message)));
	return explanation.steps;
}

static Datum
integer_array(List *integers)
{
	ArrayBuildState *array = initArrayResult(INT4OID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach(cell, integers)
		accumArrayResult(array, Int32GetDatum(lfirst_int(cell)), false, INT4OID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

SQL_FUNCTION(stream_query_operators)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, steps_or_warning(PG_GETARG_OID(0)))
	{
		ExplainedStep *step = lfirst(cell);
		bool idle = step->counters == NULL;
		Datum values[] = {Int32GetDatum(step->number),
						  CStringGetTextDatum(step->kind),
						  step->detail ? CStringGetTextDatum(step->detail) : 0,
						  integer_array(step->inputs),
						  idle ? 0 : Int64GetDatum(step->counters->rows_out),
						  idle ? 0 : Float8GetDatum(step_cost_ms(step)),
						  idle ? 0 : Int64GetDatum(step->counters->memory_bytes),
						  idle ? 0 : Int64GetDatum(step->counters->spilled_bytes),
						  idle ? 0 : Int32GetDatum(step->counters->queries)};
		bool nulls[] = {false, false, step->detail == NULL, false, idle, idle, idle, idle, idle};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}
