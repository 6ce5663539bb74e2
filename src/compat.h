/* What differs between PostgreSQL versions and platforms. */
#ifndef STREAM_COMPAT_H
#define STREAM_COMPAT_H

#include "fmgr.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "stream_ext needs PostgreSQL 15, 16, 17 or 18"
#endif

#if SIZEOF_DATUM != 8 || !defined(HAVE_INT128) || defined(WORDS_BIGENDIAN)
#error "stream_ext needs a little-endian 64-bit platform"
#endif

/* Opens the definition of a function that SQL can call. All other symbols are hidden. */
#define SQL_FUNCTION(name)                                                                         \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)

#endif
