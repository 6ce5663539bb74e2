/* Plans a stored query as the worker does, and matches the worker's counters to its steps. */
#include "postgres.h"

#include "access/table.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"

#include "catalog/internal.h"
#include "catalog/query_settings.h"
#include "explain/approximation.h"
#include "explain/detail.h"
#include "explain/explain.h"

#define NANOSECONDS_PER_MS 1e6

/* Planning can run the owner's functions, which must not get the reader's rights. */
QueryPlan *
plan_as_owner(Relation relation, const QueryDefinition *definition)
{
	Caller caller = become_query_owner(definition);
	Query *query = stored_select(relation);

	AcquireRewriteLocks(query, true, false);

	QueryPlan *plan = plan_query(query, NULL, NIL);

	return_to_caller(caller);
	return plan;
}

static List *
describe_steps(const QueryPlan *plan, const StepCounters *counters, Approximation approximation)
{
	PlanColumns *columns = trace_columns(plan);
	List *steps = NIL;
	ListCell *cell;
	ListCell *input;

	foreach(cell, plan->steps)
	{
		Step *step = lfirst(cell);
		ExplainedStep *explained = palloc(sizeof(ExplainedStep));

		*explained = (ExplainedStep){
			.number = step->number + 1,
			.kind = step_kind_name(step->kind),
			.detail = approximated_detail(plan, step, step_detail(columns, step), approximation),
			.relation = step_relation(plan, step),
			.counters = counters ? &counters[step->number] : NULL};
		foreach(input, step_inputs(step))
			explained->inputs =
				lappend_int(explained->inputs, ((Step *) lfirst(input))->number + 1);
		steps = lappend(steps, explained);
	}
	return steps;
}

List *
explain_steps(Oid query)
{
	Relation relation =
		is_query(query) && may_read(query) ? try_table_open(query, AccessShareLock) : NULL;

	if (relation == NULL)
		return NIL;

	QueryDefinition *definition = definition_get(query);
	QueryPlan *plan = plan_as_owner(relation, definition);
	List *steps = describe_steps(
		plan, status_read_counters(query, definition->version, list_length(plan->steps)),
		approximation_latest(definition));

	table_close(relation, AccessShareLock);
	return steps;
}

double
step_cost_ms(const ExplainedStep *step)
{
	return (double) step->counters->nanoseconds / NANOSECONDS_PER_MS;
}

static char *
size_text(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

char *
step_counters_text(const ExplainedStep *step)
{
	if (step->counters == NULL)
		return "not running";

	int64 spilled = step->counters->spilled_bytes;

	return psprintf("rows=" INT64_FORMAT " cost=%.3f ms memory=%s%s%s", step->counters->rows_out,
					step_cost_ms(step), size_text(step->counters->memory_bytes),
					spilled > 0 ? psprintf(" spilled=%s", size_text(spilled)) : "",
					step->counters->queries > 1 ? psprintf(" queries=%d", step->counters->queries)
												: "");
}
