/* The extension's own database objects. */
#ifndef STREAM_INTERNAL_H
#define STREAM_INTERNAL_H

#include "nodes/primnodes.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#define EXTENSION_NAME "stream_ext"
#define EXTENSION_VERSION "0.1.0"
#define SCHEMA_NAME "stream"
#define ACCESS_METHOD_NAME "stream"

extern Oid internal_table_oid(const char *name);
extern Relation internal_table_open(const char *name, LOCKMODE lock);
extern bool is_installed(void);
extern bool is_stream_method(Oid access_method);
extern char stream_relkind(Oid relid);
extern Oid relation_method(Oid relid);
extern bool is_stream(Oid relid);
extern bool is_query(Oid relid);
extern bool is_internal(Oid relid);
extern List *stream_relations(char relkind, Snapshot snapshot);
extern bool is_unlogged(Oid relid);
extern Datum relation_options(Oid relid);
extern bool may_read(Oid relid);
extern Oid relation_owner(Oid relid);
extern List *dependents_of(Oid catalog, Oid object, Oid dependent_catalog);
extern char *qualified_name(Oid relid);
extern RangeVar *relation_name(const char *name);

#endif
