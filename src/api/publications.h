/* Keeps streams and the extension's own tables out of logical replication. */
#ifndef STREAM_PUBLICATIONS_H
#define STREAM_PUBLICATIONS_H

#include "nodes/nodes.h"

extern void publications_install(void);
extern void publications_begin(Node *statement);
extern void publications_finish(Node *statement);

#endif
