/* Only the time inside such calls counts, so a large delivery is never cut short for its size. */
#include "postgres.h"

#include <signal.h>

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/syscache.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "worker/call_watch.h"

typedef struct Watch
{
	bool active;
	int one_call_limit;
	int all_calls_limit;
	sig_atomic_t depth;
	sig_atomic_t call_ms;
	sig_atomic_t total_ms;
	sig_atomic_t overrun;
} Watch;

static needs_fmgr_hook_type next_needs_hook;
static fmgr_hook_type next_call_hook;
static TimeoutId timer;
static volatile Watch watch;

/* The cancel is repeated, as a function can catch it. */
static void
on_tick(void)
{
	if (watch.depth == 0)
		return;
	watch.call_ms += CALL_WATCH_TICK_MS;
	watch.total_ms += CALL_WATCH_TICK_MS;
	if (watch.call_ms > watch.one_call_limit)
		watch.overrun = OVERRUN_ONE_CALL;
	else if (watch.total_ms > watch.all_calls_limit)
		watch.overrun = OVERRUN_ALL_CALLS;
	if (watch.overrun != OVERRUN_NONE)
		QueryCancelPending = InterruptPending = true;
}

static bool
is_interpreted(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Oid language = tuple != NULL ? ((Form_pg_proc) GETSTRUCT(tuple))->prolang : ClanguageId;

	if (tuple != NULL)
		ReleaseSysCache(tuple);
	return language != ClanguageId && language != INTERNALlanguageId;
}

static bool
needs_hook(Oid function)
{
	return (watch.active && is_interpreted(function)) ||
		   (next_needs_hook != NULL && next_needs_hook(function));
}

static void
on_call(FmgrHookEventType event, FmgrInfo *function, Datum *private)
{
	if (event == FHET_START && watch.depth == 0)
		watch.call_ms = 0;
	watch.depth += event == FHET_START ? 1 : -1;
	if (next_call_hook != NULL)
		next_call_hook(event, function, private);
}

void
call_watch_install(void)
{
	timer = RegisterTimeout(USER_TIMEOUT, on_tick);
	next_needs_hook = needs_fmgr_hook;
	needs_fmgr_hook = needs_hook;
	next_call_hook = fmgr_hook;
	fmgr_hook = on_call;
}

void
call_watch_begin(int one_call_ms, int all_calls_ms)
{
	watch = (Watch){true, one_call_ms, all_calls_ms};
	enable_timeout_every(timer,
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CALL_WATCH_TICK_MS),
						 CALL_WATCH_TICK_MS);
}

CallTimes
call_watch_end(void)
{
	disable_timeout(timer, false);
	watch.active = false;
	return (CallTimes){(Overrun) watch.overrun, watch.total_ms};
}
