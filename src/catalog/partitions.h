/* Partitioned tables. One that is being detached concurrently counts until that is done. */
#ifndef STREAM_PARTITIONS_H
#define STREAM_PARTITIONS_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

extern List *table_tree(Oid table, LOCKMODE lock);
extern List *table_leaves(Oid table, LOCKMODE lock);
extern bool table_contains(Oid table, Oid part);
extern bool has_unlogged_rows(Oid table);

static inline bool
tables_overlap(Oid a, Oid b)
{
	return table_contains(a, b) || table_contains(b, a);
}

#endif
