/* Tells the worker, at commit, that definitions or options have changed. */
#ifndef STREAM_CHANGE_H
#define STREAM_CHANGE_H

#include "nodes/pg_list.h"

extern void catalog_change_note(Oid halted_query);
extern bool catalog_change_is_pending(void);
extern List *catalog_change_halted_queries(void);
extern void catalog_change_finish(bool committed);

#endif
