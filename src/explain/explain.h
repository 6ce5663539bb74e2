/* A query's running plan, as users are shown it. */
#ifndef STREAM_EXPLAIN_H
#define STREAM_EXPLAIN_H

#include "catalog/status.h"
#include "plan/plan.h"

typedef struct ExplainedCondition
{
	const char *text;
	const StepCounters *counters;
} ExplainedCondition;

typedef struct ExplainedStep
{
	int number; /* from 1 */
	const char *kind;
	const char *detail;			  /* or NULL */
	const char *fields;			  /* see fields.h; if they were asked for */
	List *inputs;				  /* their numbers */
	Oid relation;				  /* that a source reads, or invalid */
	const StepCounters *counters; /* NULL unless the worker runs the plan */
	List *conditions; /* of a filter that runs, in the order in which it now tests them */
} ExplainedStep;

extern QueryPlan *plan_as_owner(Relation relation, const QueryDefinition *definition);

/* Its ExplainedSteps, each after its inputs; NIL if it is no query that the role may read. */
extern List *explain_steps(Oid query, bool with_fields);
extern double counted_ms(const StepCounters *counters);
extern double counted_selectivity(const StepCounters *counters); /* once a row has come */
extern char *counters_text(const StepCounters *counters);
extern char *step_counters_text(const ExplainedStep *step);

extern char *explain_as_text(Oid query, List *steps);
extern char *explain_as_json(Oid query, List *steps);
extern char *explain_as_dot(Oid query, List *steps);

#endif
