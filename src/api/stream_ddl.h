/* Stream options in DDL. PostgreSQL would reject them, so they are taken out and applied after. */
#ifndef STREAM_STREAM_DDL_H
#define STREAM_STREAM_DDL_H

#include "nodes/parsenodes.h"

typedef struct StreamDdl
{
	Node *statement; /* what is left for PostgreSQL, or NULL */
	RangeVar *created;
	RenameStmt *rename; /* of a column */
	Oid relation;		/* an existing one that the statement alters */
	List *commands;		/* SET and RESET, as AlterTableCmds */
} StreamDdl;

extern StreamDdl stream_ddl_begin(Node *statement);
extern void stream_ddl_finish(const StreamDdl *ddl);

#endif
