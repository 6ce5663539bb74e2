#ifndef STREAM_EXPLAIN_APPROXIMATION_H
#define STREAM_EXPLAIN_APPROXIMATION_H

#include "log/approximation.h"
#include "plan/plan.h"

/* The step's detail, which may be NULL, with what is in force for it. */
extern const char *approximated_detail(const QueryPlan *plan, const Step *step, const char *detail,
									   Approximation approximation);

#endif
