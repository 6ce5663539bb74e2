/* Writes staged items to the log. */
#ifndef STREAM_REPLAY_H
#define STREAM_REPLAY_H

#include "backup/staged.h"
#include "catalog/definition.h"

extern void replay_query(const Staged *staged, const QueryDefinition *definition);
extern bool replay_stream(const Staged *staged);
extern void replay_unread_streams(void);

#endif
