/* Keeps the defaults that stand in for columns added after a stream's rows were written. */
#ifndef STREAM_MISSING_VALUES_H
#define STREAM_MISSING_VALUES_H

#include "utils/relcache.h"

extern void missing_values_install(void);
extern TupleDesc with_missing_values(TupleDesc source, TupleDesc stream, const AttrNumber *attnums);
extern void missing_values_preserve(Relation stream);

#endif
