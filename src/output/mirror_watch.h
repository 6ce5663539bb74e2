/* Finds out when someone other than its query has changed a mirror, so that it is filled again. */
#ifndef STREAM_MIRROR_WATCH_H
#define STREAM_MIRROR_WATCH_H

#include "catalog/definition.h"

extern void mirror_watch(const QueryDefinition *definition);
extern void mirror_watch_table(const QueryDefinition *definition, Oid table);
extern void mirror_note_damage(Oid query);
extern bool mirror_take_damage(Oid query);

#endif
