#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "catalog/partitions.h"

/* The table, and its partitions at all levels. */
List *
table_tree(Oid table, LOCKMODE lock)
{
	List *tree = list_make1_oid(table);

	if (lock != NoLock)
		LockRelationOid(table, lock);
	for (int i = 0; i < list_length(tree); i++)
		if (get_rel_relkind(list_nth_oid(tree, i)) == RELKIND_PARTITIONED_TABLE)
			tree = list_concat(tree, find_inheritance_children_extended(list_nth_oid(tree, i),
																		false, lock, NULL, NULL));
	return tree;
}

/* Those of the tree that hold rows. */
List *
table_leaves(Oid table, LOCKMODE lock)
{
	List *leaves = NIL;
	ListCell *cell;

	foreach(cell, table_tree(table, lock))
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE)
			leaves = lappend_oid(leaves, lfirst_oid(cell));
	return leaves;
}

/* A table contains itself. */
bool
table_contains(Oid table, Oid part)
{
	while (part != table && get_rel_relispartition(part))
		part = get_partition_parent(part, true);
	return part == table;
}

bool
has_unlogged_rows(Oid table)
{
	ListCell *cell;

	foreach(cell, table_leaves(table, NoLock))
		if (is_unlogged(lfirst_oid(cell)))
			return true;
	return false;
}
