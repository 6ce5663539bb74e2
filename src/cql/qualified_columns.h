/* Lets "schema.stream.column" find a stream that its window has wrapped in a subquery. */
#ifndef STREAM_QUALIFIED_COLUMNS_H
#define STREAM_QUALIFIED_COLUMNS_H

#include "parser/parse_node.h"

/* A PreParseColumnRefHook. */
extern Node *resolve_qualified_column(ParseState *pstate, ColumnRef *reference);

#endif
