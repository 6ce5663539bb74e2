/* For a change to each input of a join, the order in which it probes the others, and how. */
#ifndef STREAM_JOIN_ROUTE_H
#define STREAM_JOIN_ROUTE_H

#include "engine/expression.h"
#include "engine/join_side.h"
#include "engine/operators.h"

typedef struct JoinInput
{
	JoinSide *side;
	Batch *row;		/* its part of the join's row */
	List *cells;	/* where each of its columns stands in that */
	int width;		/* so many of them are in the output, side by side */
	List *not_null; /* columns in which a NULL matches nothing */
	bool preserved; /* its rows are padded with NULLs while they match nothing */
	struct Probe *route;
} JoinInput;

typedef struct Probe
{
	JoinInput *target;
	JoinIndex *index;
	Key *hashed;		  /* the cells to search for */
	const uint32 *hashes; /* their hashes, if they come from the change alone; else NULL */
	Key *key;			  /* the target's cells that must equal ... */
	List *sources;		  /* ... these */
	ExprState *condition; /* or NULL */
	List *tentative;	  /* ExprStates */
	struct Probe *next;
} Probe;

/* The row being put together: the output's columns, and then the keys that are not among them. */
typedef struct JoinRow
{
	Evaluator evaluator;
	Batch *cells;  /* the same values, as one row */
	Batch *output; /* and the leading ones, for the report of a condition that fails */
	int ninputs;
	JoinInput *inputs;
} JoinRow;

extern JoinRow join_row_create(List *inputs, const JoinSpec *spec, List *conditions,
							   TupleDesc output);

#endif
