/* Spares a new query the history that would leave no trace in it. */
#ifndef STREAM_BACKFILL_H
#define STREAM_BACKFILL_H

#include "worker/pipeline.h"

/* For a pipeline that stands at the start of its inputs' history. */
extern void shorten_backfill(Pipeline *pipeline);

/* For when rows are drawn at random: how many come must not depend on how far the index had got. */
extern void backfill_all_keys(Feed *feed);

/* Can one serve for the other, when both have been read up to a ticket? */
extern bool inputs_lack_same_rows(const Input *a, const Input *b, int64 position);

#endif
