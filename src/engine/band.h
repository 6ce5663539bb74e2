/*
 * An index for one or two inequalities between the rows of a join's side and a probing row. It
 * finds the rows that may pass both, and leaves the exact test to the join.
 */
#ifndef STREAM_BAND_H
#define STREAM_BAND_H

#include "executor/executor.h"

#define BAND_LIMITS 2

/* Two operands of one type and collation. */
typedef struct BandLimit
{
	Expr *stored;
	Expr *probing;
	bool is_upper; /* "stored" must not be greater than "probing"; else it must not be less */
} BandLimit;

typedef struct Band Band;

/* A tree is its root, and NULL when empty. */
typedef struct BandNode BandNode;

/* The expressions are over the row in "context". */
extern Band *band_create(List *limits, ExprContext *context);

/* These take the row in the context. Adding gives the number by which to remove it. */
extern int64 band_add(Band *band, BandNode **tree, uint32 record);
extern void band_remove(Band *band, BandNode **tree, int64 serial);

/* After a search, band_next() gives the records in the order of their adding, and then 0. */
extern void band_search(Band *band, const BandNode *tree);
extern uint32 band_next(Band *band);

/* An operand must be arithmetic, whose errors can be caught with nothing to clean up. */
extern bool band_can_evaluate(Node *operand);
extern bool band_may_hold(ExprState *inequality, ExprContext *context);

#endif
