/* Says in words what a step does. */
#ifndef STREAM_DETAIL_H
#define STREAM_DETAIL_H

#include "explain/columns.h"

extern const char *step_kind_name(StepKind kind);
extern const char *join_type_name(JoinType type);
extern const char *numbering_name(Numbering numbering);
extern char *source_column_name(const QueryPlan *plan, const Step *source, int position);
extern Oid step_relation(const QueryPlan *plan, const Step *step);
extern char *step_detail(const PlanColumns *columns, const Step *step);

#endif
