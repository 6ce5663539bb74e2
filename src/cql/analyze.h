/* From a user's CQL text to a query tree. */
#ifndef STREAM_ANALYZE_H
#define STREAM_ANALYZE_H

#include "parser/parse_node.h"

#include "cql/translate.h"

typedef struct Cql
{
	const char *source;
	Translation *translation;
	ParseState *pstate; /* for error positions */
	List *relations;	/* the RangeVars in it */
	Query *query;
	Node *raw; /* in its place, from cql_begin_raw() */
	ErrorContextCallback error_context;
} Cql;

/* From a begin to its end, positions in errors are put in terms of the user's text. */
extern Cql *cql_begin(const char *source);
extern Cql *cql_begin_raw(const char *source);
extern StringInfo cql_as_one_off(Cql *cql);
extern void cql_end(Cql *cql);
extern void check_query_length(Size bytes);

#endif
