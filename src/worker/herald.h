/* Decides when the primary's worker writes a horizon for standbys: see log/horizon.h. */
#ifndef STREAM_HERALD_H
#define STREAM_HERALD_H

#include "worker/runner.h"

/* Returns when it next needs a round, by the real clock. */
extern TimestampTz herald_report(const Round *round, bool is_awaited);

#endif
