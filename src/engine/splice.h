/* Joins running graphs, and takes steps out of them. */
#ifndef STREAM_SPLICE_H
#define STREAM_SPLICE_H

#include "engine/graph.h"

/* For steps that do the same: were their operators set up alike too? */
extern bool meters_match(const Meter *a, const Meter *b);

/* The operator that will stand in for this one, or else itself. */
extern Operator *operator_twin(Operator *op);

/* Moves all steps to the host. Those with twins there lose their consumers to them. */
extern void graph_absorb(Graph *host, Graph *guest);

/* A step goes with its last user, after its consumers; and its home with the last step. */
extern void graph_release(Graph *graph, Meter *meter);

#endif
