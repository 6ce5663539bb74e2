/* A query's state in the log. There is always exactly one, unless an unlogged one is lost. */
#ifndef STREAM_CHECKPOINT_H
#define STREAM_CHECKPOINT_H

#include "log/history.h"
#include "worker/feed.h"

extern void checkpoint_write_empty(Oid query, bool unlogged, HistoryStart start);
extern int64 checkpoint_write(Oid query, Feed *feed);
extern bool checkpoint_load(Oid query, Feed *feed);

#endif
