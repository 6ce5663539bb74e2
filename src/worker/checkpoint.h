/*
 * A query's state in the log, and for each input an entry that says how much of it the state
 * needs. A new query has those entries alone. A crash takes both from an unlogged one.
 */
#ifndef STREAM_CHECKPOINT_H
#define STREAM_CHECKPOINT_H

#include "worker/feed.h"

extern void checkpoint_write_start(const QueryDefinition *definition, int input, InputState start);
extern InputState checkpoint_read_start(const QueryDefinition *definition, int input, bool *found);
extern int64 checkpoint_position(const QueryDefinition *definition, Snapshot snapshot);
extern bool checkpoint_exists(const QueryDefinition *definition);
extern int64 checkpoint_write(const QueryDefinition *definition, Feed *feed, List *meters);
extern void checkpoint_load(const QueryDefinition *definition, Feed *feed, List *meters);

#endif
