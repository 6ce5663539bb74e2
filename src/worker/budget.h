/* Keeps queries within stream.max_query_memory and stream.max_worker_memory, by spilling. */
#ifndef STREAM_BUDGET_H
#define STREAM_BUDGET_H

typedef struct Pipeline Pipeline;

/* What the budgets know of a query. */
typedef struct Account
{
	int64 counted;	   /* its memory when it was last checked */
	int64 low_mark;	   /* the least of that since it last spilled */
	int64 budget;	   /* as it was then */
	char *spill_error; /* why it could not spill for another query; or NULL */
	int spill_sqlstate;
} Account;

/* Spills this query or others as needed. Raises an error if this one must pause. */
extern void budget_enforce(Pipeline *pipeline);
extern void budget_forget(Pipeline *pipeline);

#endif
