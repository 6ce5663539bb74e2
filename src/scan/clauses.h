/* Which of a statement's clauses a scan can look rows up by. */
#ifndef STREAM_CLAUSES_H
#define STREAM_CLAUSES_H

#include "nodes/pathnodes.h"

#include "plan/column_test.h"

/* Does it compare the column with a value that is fixed during a scan, as row security allows? */
extern bool clause_tests_column(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause,
								AttrNumber attnum, ColumnTest *test);

/* The Relids that join clauses take such values from. */
extern List *relations_joined_to(PlannerInfo *root, RelOptInfo *rel, AttrNumber attnum);

#endif
