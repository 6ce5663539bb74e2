/* Commands on the tables that queries read and write. */
#ifndef STREAM_TABLE_DDL_H
#define STREAM_TABLE_DDL_H

#include "nodes/nodes.h"

extern void table_ddl_begin(Node *statement);
extern void table_ddl_finish(Node *statement);

#endif
