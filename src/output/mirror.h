/* Keeps an into_table equal to a relation. Callers are connected to SPI. */
#ifndef STREAM_MIRROR_H
#define STREAM_MIRROR_H

#include "catalog/definition.h"
#include "engine/view_store.h"

extern void mirror_create_index(Relation query, const QueryDefinition *definition);
extern void mirror_fill(Relation query, const QueryDefinition *definition, const ViewStore *view);
extern bool mirror_update(Relation query, const QueryDefinition *definition, int64 after);

#endif
