/* Conditions that a count or a sum meets by being small, as in HAVING count(*) < 3. */
#ifndef STREAM_CEILINGS_H
#define STREAM_CEILINGS_H

#include "plan/plan.h"

/* The aggregate steps on whose totals this step sets such a condition. */
extern List *totals_capped_by(const Step *step);

#endif
