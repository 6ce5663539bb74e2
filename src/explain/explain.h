/* A query's running plan, as users are shown it. */
#ifndef STREAM_EXPLAIN_H
#define STREAM_EXPLAIN_H

#include "catalog/status.h"
#include "plan/plan.h"

typedef struct ExplainedStep
{
	int number; /* from 1 */
	const char *kind;
	const char *detail;			  /* or NULL */
	List *inputs;				  /* their numbers */
	Oid relation;				  /* that a source reads, or invalid */
	const StepCounters *counters; /* NULL unless the worker runs the plan */
} ExplainedStep;

extern QueryPlan *plan_as_owner(Relation relation, const QueryDefinition *definition);

/* Its ExplainedSteps, each after its inputs; NIL if it is no query that the role may read. */
extern List *explain_steps(Oid query);
extern double step_cost_ms(const ExplainedStep *step);
extern char *step_counters_text(const ExplainedStep *step);

extern char *explain_as_text(Oid query, List *steps);
extern char *explain_as_json(Oid query, List *steps);
extern char *explain_as_dot(Oid query, List *steps);

#endif
