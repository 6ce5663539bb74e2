/* Says in words what a step does. */
#ifndef STREAM_DETAIL_H
#define STREAM_DETAIL_H

#include "explain/columns.h"

extern const char *step_kind_name(StepKind kind);
extern Oid step_relation(const QueryPlan *plan, const Step *step);
extern char *step_detail(const PlanColumns *columns, const Step *step);

#endif
