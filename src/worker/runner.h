/* Everything that the worker knows and does about one query. */
#ifndef STREAM_RUNNER_H
#define STREAM_RUNNER_H

#include "catalog/status.h"
#include "worker/pipeline.h"

/* What the worker is after in one pass over its queries. */
typedef struct Round
{
	int64 frontier;
	uint64 catalog_version;
	TimestampTz started; /* by the real clock, as are all retry times */
	bool urgent;		 /* someone is waiting for the results */
	bool new_sync;
	bool checkpoint;
} Round;

/* An into_table or a channel. Each follows the output log at its own pace. */
typedef struct Outlet
{
	TimestampTz retry_at;
	int64 retry_delay;
	char *error; /* of the last try, unless that was a lock conflict */
} Outlet;

/* Log entries that cannot be trimmed because of the query. */
typedef struct Kept
{
	int64 from;
	int64 counted_through;
	int64 bytes;
} Kept;

typedef struct Runner
{
	MemoryContext context;
	QueryDefinition *definition;
	Progress progress;
	Pipeline *pipeline; /* or NULL */
	int64 last_input;	/* the ticket of the stream's last commit */
	int64 ready_at;		/* the view is withheld until it has got this far */
	int64 visible_through;
	TimestampTz flush_at;
	TimestampTz blocked_until; /* by a lock; else 0 */

	/* After an error, it goes carefully up to this ticket, to deliver all that came before. */
	int64 careful_through;
	int64 salvage_rows;

	int64 checkpoint_position;
	int64 checkpoint_bytes;
	int64 bytes_at_checkpoint;
	TimestampTz checkpoint_time;
	bool checkpoint_wanted;

	Outlet table;
	Outlet channel;
	int64 sync_seq; /* the output that the current sync waits for; -1 until that is known */
	Kept kept;
	bool overflowing;
} Runner;

extern Runner *runner_create(const QueryDefinition *definition);
extern void runner_redefine(Runner *runner, const QueryDefinition *definition);
extern void runner_destroy(Runner *runner);
extern bool runner_is_halted(const Runner *runner);
extern int64 runner_position(const Runner *runner);
extern void runner_work(Runner *runner, const Round *round);
extern void runner_publish(const Runner *runner);
extern TimestampTz runner_next_work(const Runner *runner, const Round *round);

/* delivery.c */
extern void deliver_output(Runner *runner, const Round *round);
extern bool delivered_through(const Runner *runner, int64 seq);
extern TimestampTz next_delivery(const Runner *runner);

/* kept.c */
extern void measure_kept(Runner *runner, const Round *round);

#endif
