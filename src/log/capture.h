/*
 * An ordinary table as a query's input. Triggers write its changes to the log, under an ID of
 * their own, and a snapshot there holds the rows that the changes start from.
 */
#ifndef STREAM_CAPTURE_H
#define STREAM_CAPTURE_H

#include "nodes/pg_list.h"

extern bool capture_is_possible(Oid leaf);
extern Oid capture_create(Oid table, List *columns, Oid query, Oid former_id);
extern void capture_snapshot(Oid capture, Oid table);
extern int64 capture_first_commit(Oid capture);

/* The caller has locked the partition against writers. */
extern void capture_add_partition(Oid capture, Oid table, Oid leaf, Oid query);
extern void capture_remove_partition(Oid capture, Oid leaf, Oid query);

#endif
