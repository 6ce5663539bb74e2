/*
 * An ordinary table as a query's input. Triggers write its changes to the log, under an ID of
 * their own, and a snapshot there holds the rows that the changes start from.
 */
#ifndef STREAM_CAPTURE_H
#define STREAM_CAPTURE_H

#include "nodes/pg_list.h"

#define CAPTURE_TRIGGER_NAME "stream_capture"

extern Oid capture_create(Oid table, List *columns, Oid query);
extern void capture_snapshot(Oid capture, Oid table, List *columns);
extern void captures_drop(Oid query);

#endif
