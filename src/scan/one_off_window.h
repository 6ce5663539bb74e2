/* What a window holds now, worked out by playing the stream's history through its operators. */
#ifndef STREAM_ONE_OFF_WINDOW_H
#define STREAM_ONE_OFF_WINDOW_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

#include "log/lookup.h"
#include "scan/window_text.h"

typedef struct OneOffWindow
{
	ScanState *scan; /* gives the stream, the snapshot and the expression context */
	WindowText text;
	ExprState *row_security;
	List *columns; /* the Vars to give */
	Criteria keys; /* that the statement wants of the window's rows */
	int64 now;	   /* in arrival time */
} OneOffWindow;

/* Works in the current memory context, and leaves garbage there. */
extern void one_off_window_fill(const OneOffWindow *request, Tuplestorestate *result);

#endif
