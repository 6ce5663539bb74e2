/* One group's argument rows, in the order of their arrival. */
#ifndef STREAM_KEPT_ROWS_H
#define STREAM_KEPT_ROWS_H

#include "lib/ilist.h"

#include "engine/aggregates/arguments.h"

typedef struct KeptRow
{
	dlist_node link;
	int64 number;		 /* for the caller's own use; not negative */
	struct Twins *twins; /* its entry among the arguments */
	struct KeptRow *next_twin;
} KeptRow;

/* Starts zeroed. */
typedef dlist_head KeptRows;

extern void kept_rows_prepare(Arguments *arguments);

/* These two concern the row at hand. */
extern KeptRow *kept_rows_add(KeptRows *rows, Arguments *arguments, int64 number);
extern KeptRow *kept_rows_find(KeptRows *rows, Arguments *arguments);

extern void kept_rows_remove(Arguments *arguments, KeptRow *row);
extern KeptRow *kept_rows_next(KeptRows *rows, KeptRow *row);
extern void kept_rows_persist(KeptRows *rows, Arguments *arguments, Archive *archive);

#endif
