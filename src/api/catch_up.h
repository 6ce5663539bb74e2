/* How far a query has got with filling its windows, with recovery or with its backlog. */
#ifndef STREAM_CATCH_UP_H
#define STREAM_CATCH_UP_H

#include "catalog/definition.h"

typedef struct CatchUp
{
	const char *phase;
	const char *unit;
	int64 done;
	int64 total;
	int64 backlog_bytes;
} CatchUp;

extern CatchUp catch_up_of(const QueryDefinition *definition);

#endif
