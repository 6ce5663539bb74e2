/* A dump's items wait in stream.staged, as a restore brings its parts in no set order. */
#ifndef STREAM_STAGED_H
#define STREAM_STAGED_H

#include "backup/dump.h"

/* The items of a stream or a query, all of which have come. */
typedef struct Staged
{
	char *name;
	Oid relation; /* invalid if the restore has left it out */
	Jsonb *summary;
} Staged;

typedef void (*ItemVisitor)(const Staged *staged, int64 number, void *arg);

extern List *staged_list(void);
extern void staged_lock(void);
extern DumpItem staged_item(const Staged *staged, int64 number);
extern void staged_visit(const Staged *staged, int64 first, ItemVisitor visit, void *arg);
extern void staged_discard(const Staged *staged);

#endif
