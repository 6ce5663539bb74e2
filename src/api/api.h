/* What the files of the SQL interface share. */
#ifndef STREAM_API_H
#define STREAM_API_H

#include "catalog/definition.h"

extern void utility_hook_install(void);
extern void guards_install(void);
extern void guards_allow_rewrite(bool allow);

extern void prepare_into_table(Relation query, QueryDefinition *definition, RangeVar *name);

#endif
