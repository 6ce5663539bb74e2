/* Plans lookups in the retained rows of a stream or a derived stream. */
#ifndef STREAM_LOOKUP_PATH_H
#define STREAM_LOOKUP_PATH_H

#include "nodes/pathnodes.h"

extern void estimate_retained_rows(RelOptInfo *rel, Oid relid);

/* The value that the statement's own clauses give the storage key, or NULL. */
extern Node *wanted_keys(PlannerInfo *root, RelOptInfo *rel, bool *is_array);
extern void add_lookup_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid);

#endif
