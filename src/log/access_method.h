/* The table access method of streams and of queries' results. */
#ifndef STREAM_ACCESS_METHOD_H
#define STREAM_ACCESS_METHOD_H

#include "utils/relcache.h"

extern _Noreturn void refuse_on_stream(Oid relid, const char *operation, const char *hint);
extern _Noreturn void refuse_row_change(Oid relid, const char *operation);

#endif
