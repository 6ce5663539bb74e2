/* Turns CQL into SQL with markers, which PostgreSQL can parse and store. */
#ifndef STREAM_TRANSLATE_H
#define STREAM_TRANSLATE_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "cql/tokens.h"

typedef struct Translation
{
	StringInfoData sql;
	List *pieces; /* where each part of the SQL came from */
} Translation;

extern Translation *translate_cql(const Tokens *tokens, const char *time_type);
extern Translation *translate_cql_to_one_off(const Tokens *tokens);
extern int translation_source_offset(const Translation *translation, int sql_offset);

#endif
