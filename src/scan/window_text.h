/* The argument of TABLESAMPLE stream.window(): a window clause without its brackets. */
#ifndef STREAM_WINDOW_TEXT_H
#define STREAM_WINDOW_TEXT_H

#include "nodes/execnodes.h"

#include "plan/plan.h"

/* The expressions are planned, and their Vars are the stream's columns. */
typedef struct WindowText
{
	Window window; /* all but its "partition" */
	List *keys;
	List *condition; /* implicitly ANDed */
} WindowText;

/* Also checks that the reader of the scanned stream may read the columns that it mentions. */
extern WindowText analyze_window_text(const char *text, const ScanState *scan);

#endif
