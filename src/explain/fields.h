/* All that a step does, as the JSON fields that stream.create_plan() reads. */
#ifndef STREAM_FIELDS_H
#define STREAM_FIELDS_H

#include "plan/plan.h"

/* Each field has a comma before it. "names" are from name_columns(). */
extern char *step_fields(const QueryPlan *plan, const Step *step, List **names);

#endif
