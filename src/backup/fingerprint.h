/* Tells whether a stream or a table has got back the rows that it had in the dump's snapshot. */
#ifndef STREAM_FINGERPRINT_H
#define STREAM_FINGERPRINT_H

#include "utils/snapshot.h"

extern char *fingerprint_as_of(Oid relation, Snapshot snapshot);

/* Keeps writers out until the transaction ends. */
extern bool fingerprint_matches(Oid relation, const char *fingerprint);

#endif
