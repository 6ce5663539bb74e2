/* The background processes: a launcher, and a worker for each database that has the extension. */
#ifndef STREAM_WORKER_H
#define STREAM_WORKER_H

#include "storage/lockdefs.h"

extern PGDLLEXPORT void stream_launcher_main(Datum arg);
extern PGDLLEXPORT void stream_worker_main(Datum database);

extern void launcher_register(void);
extern void launcher_rescan_at_commit(void);
extern void worker_begin_round(void);
extern void worker_evict(Oid oid, LOCKMODE lock);

#endif
