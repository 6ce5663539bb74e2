/* A copy of each query's definition is its security label, which pg_dump writes with the schema. */
#ifndef STREAM_LABEL_H
#define STREAM_LABEL_H

#include "utils/jsonb.h"

extern void label_install(void);
extern void label_store(Oid query);
extern void labels_follow_renames(void);
extern Jsonb *label_read(Oid query);

#endif
