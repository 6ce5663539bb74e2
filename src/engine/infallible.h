/* Tells which expressions raise no error whatever the row, and so may be evaluated on any. */
#ifndef STREAM_INFALLIBLE_H
#define STREAM_INFALLIBLE_H

#include "nodes/nodes.h"

/* False if in doubt. Running out of memory, or being cancelled, does not count. */
extern bool cannot_fail(Node *expression);

#endif
