/*
 * A SELECT that PostgreSQL's executor runs, again and again, over the rows given to it. It lasts
 * across transactions, as long as the memory context that it was created in. After an error in
 * a run it must not be used again.
 */
#ifndef STREAM_STATEMENT_H
#define STREAM_STATEMENT_H

#include "nodes/pg_list.h"

#include "engine/batch.h"

typedef struct Statement Statement;

/*
 * "targets" are TargetEntries, which may hold Aggrefs or WindowFuncs, and "windows" are the
 * WindowClauses of the latter. Vars have varno 1 and number the columns of "input" from 1.
 * The windows must all sort alike, and the rows be given in that order.
 */
extern Statement *statement_create(TupleDesc input, List *targets, List *windows);

/* These copy rows for the next run, which reads them in this order. */
extern void statement_add_values(Statement *statement, Datum *values, bool *nulls);
extern void statement_add_row(Statement *statement, const Batch *batch, int row);

/* Appends copies of the leading targets to "results", and forgets the rows that it was given. */
extern void statement_run(Statement *statement, Batch *results);

#endif
