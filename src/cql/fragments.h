/* Checks that an argument is one part of a statement and no more, so that a draft can take it. */
#ifndef STREAM_FRAGMENTS_H
#define STREAM_FRAGMENTS_H

#include "cql/draft.h"
#include "cql/window_clause.h"

typedef enum FragmentParts
{
	FRAGMENT_PLAIN = 0,
	FRAGMENT_SUBQUERIES = 1,
	FRAGMENT_STARS = 2
} FragmentParts;

/* "allowed" is a sum of FragmentParts. Window functions never are. */
extern void check_expression(TextArgument argument, int allowed);

/* Returns the ResTargets. */
extern List *check_select_list(TextArgument argument, int allowed);
extern List *check_column_names(TextArgument argument);

/* 'Rows N' or 'Range T'. */
extern WindowSize check_size(TextArgument argument);

/* The first word may be left out, and then is "Rows" if "in_rows". */
extern WindowSize check_amount(TextArgument argument, bool in_rows);

/* As a window takes it. With a unit, it is also an interval's text. */
extern char *length_text(Length length);

#endif
