/* Windows and frames as they are written in a query. */
#ifndef STREAM_CLAUSE_TEXT_H
#define STREAM_CLAUSE_TEXT_H

#include "explain/sql_text.h"

/* Without its partition. */
extern char *window_size_text(const Window *window);

/* What follows OVER, where "w" has the partition and the order. */
extern char *frame_text(const Scope *scope, const WindowClause *frame);

#endif
