#include "postgres.h"

#include "engine/aggregates/kept_rows.h"
#include "engine/graph.h"
#include "engine/pool.h"

/* The rows that have the same bytes. Nothing tells them apart, so the oldest leaves first. */
typedef struct Twins
{
	KeptRow *oldest;
	KeptRow *newest;
} Twins;

void
kept_rows_prepare(Arguments *arguments)
{
	arguments_create_set(arguments, KEY_BY_IMAGE, sizeof(Twins));
}

static KeptRow *
append(KeptRows *rows, Arguments *arguments, Twins *twins, int64 number)
{
	KeptRow *row = pool_alloc(arguments->row->context, sizeof(KeptRow));

	*row = (KeptRow){.number = number, .twins = twins};
	if (twins->oldest == NULL)
		twins->oldest = row;
	else
		twins->newest->next_twin = row;
	twins->newest = row;
	dlist_push_tail(rows, &row->link);
	return row;
}

KeptRow *
kept_rows_add(KeptRows *rows, Arguments *arguments, int64 number)
{
	return append(rows, arguments, arguments_enter(arguments, rows), number);
}

KeptRow *
kept_rows_find(KeptRows *rows, Arguments *arguments)
{
	Twins *twins = arguments_enter(arguments, rows);

	if (twins->oldest == NULL)
		report_unmatched_removal();
	return twins->oldest;
}

/* The row must be the oldest of its twins. */
void
kept_rows_remove(Arguments *arguments, KeptRow *row)
{
	row->twins->oldest = row->next_twin;
	if (row->next_twin == NULL)
		row_set_remove(arguments->set, row->twins);
	dlist_delete(&row->link);
	pool_free(row);
}

/* The row after "row", or the first one if that is NULL. */
KeptRow *
kept_rows_next(KeptRows *rows, KeptRow *row)
{
	dlist_node *next = row != NULL ? row->link.next : rows->head.next;

	return next != NULL && next != &rows->head ? dlist_container(KeptRow, link, next) : NULL;
}

/* A negative number ends the list. */
void
kept_rows_persist(KeptRows *rows, Arguments *arguments, Archive *archive)
{
	int64 number = -1;

	for (KeptRow *row = NULL; (row = kept_rows_next(rows, row)) != NULL;)
	{
		archive_field(archive, row->number);
		arguments_persist(arguments, rows, row->twins, archive);
	}
	while (archive_field(archive, number), number >= 0)
		append(rows, arguments, arguments_persist(arguments, rows, NULL, archive), number);
}
