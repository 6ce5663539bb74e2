/* The argument of TABLESAMPLE stream.window(): a window clause without its brackets. */
#ifndef STREAM_WINDOW_TEXT_H
#define STREAM_WINDOW_TEXT_H

#include "plan/plan.h"

/* The expressions are planned, and their Vars are the stream's columns. */
typedef struct WindowText
{
	Window window; /* all but its "partition" */
	List *keys;
	List *condition; /* implicitly ANDed */
} WindowText;

/* Also checks that the reader of the range table entry may read the columns that it mentions. */
extern WindowText analyze_window_text(const char *text, Relation stream,
									  const RangeTblEntry *entry);

#endif
