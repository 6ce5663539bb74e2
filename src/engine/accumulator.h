/*
 * An accumulator keeps one summary of a column for each group, in a part of the group's record
 * that starts zeroed. Aggregates that need the same summary, as sum and avg do, share one.
 */
#ifndef STREAM_ACCUMULATOR_H
#define STREAM_ACCUMULATOR_H

#include "nodes/primnodes.h"

#include "engine/archive.h"

/* How rows leave a relation. */
typedef enum Removal
{
	REMOVAL_NONE,	/* they never do */
	REMOVAL_RANKED, /* in the order of their ranks */
	REMOVAL_ANY
} Removal;

typedef struct Accumulator Accumulator;

typedef struct AccumulatorMethods
{
	Size state_size;

	/* Applies rows [from, end). Row "from + i" belongs to groups[i]. */
	void (*update)(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end);

	/* Optional: frees what the state points to. */
	void (*release)(Accumulator *accumulator, void *state);

	/* Optional: the default is the state's own bytes. */
	void (*persist)(Accumulator *accumulator, void *state, Archive *archive);

	/* Optional: saves or loads what belongs to no one group. */
	void (*persist_common)(Accumulator *accumulator, Archive *archive);
} AccumulatorMethods;

struct Accumulator
{
	const AccumulatorMethods *methods;
	int column; /* -1 if it reads its own choice of columns, and so is not shared */
	Form_pg_attribute attribute;
	Oid ordering;		   /* the "less" operator of an extremum */
	Size offset;		   /* of its state in a group's record */
	MemoryContext context; /* for what states point to */
};

/* A by-reference result may point into the state. */
typedef Datum (*Finalizer)(Accumulator *accumulator, void *state, bool *isnull);

typedef struct AggregateCall
{
	Accumulator *accumulator;
	Finalizer finalize;
} AggregateCall;

extern bool aggregate_is_native(const Aggref *aggref);
extern bool aggregate_keeps_input(const Aggref *aggref);
extern AggregateCall aggregate_call(const Aggref *aggref, TupleDesc input, Removal removal);
extern Accumulator *accumulator_create(const AccumulatorMethods *methods, Size size);

extern AggregateCall count_call(void);
extern AggregateCall integer_sum_call(Oid type, bool average);
extern AggregateCall interval_sum_call(bool average);
extern AggregateCall float_sum_call(Oid type, bool average);
extern AggregateCall numeric_sum_call(bool average);
extern AggregateCall extremum_call(Oid ordering, Oid collation, Oid type, Removal removal);
extern AggregateCall distinct_call(const Aggref *aggref, TupleDesc input, AggregateCall inner);
extern AggregateCall distinct_words_call(TupleDesc input, int column, int filter,
										 AggregateCall inner);
extern AggregateCall running_call(const Aggref *aggref, TupleDesc input);
extern AggregateCall panes_call(const Aggref *aggref, TupleDesc input);
extern AggregateCall recompute_call(const Aggref *aggref, TupleDesc input);

/* In synopses/accumulator.c */
extern bool aggregate_is_synopsis(const Aggref *aggref, Removal removal);
extern bool aggregate_can_be_compressed(const Aggref *aggref, Removal removal);
extern AggregateCall synopsis_call(const Aggref *aggref, TupleDesc input, Removal removal);
extern bool synopsis_set_halvings(Accumulator *accumulator, int halvings);
extern void synopsis_compress(Accumulator *accumulator, void *state);

#endif
