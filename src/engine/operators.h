/* The operators. Each file under operators/ opens with the definition of one. */
#ifndef STREAM_OPERATORS_H
#define STREAM_OPERATORS_H

#include "common/pg_prng.h"
#include "nodes/primnodes.h"

#include "engine/accumulator.h"
#include "engine/graph.h"
#include "engine/key.h"
#include "engine/view_store.h"

/* When a row leaves a time-based window. */
typedef struct Lifetime
{
	Oid time_type;
	Span range; /* zero for [Now] */
	Grid slide; /* has a zero step if the window moves continuously */
} Lifetime;

/* When a counted aggregate gives a group's row. All zeroes for an ordinary one. */
typedef struct Cadence
{
	int64 step;	   /* after so many of the group's arrivals */
	bool restarts; /* the group then starts from nothing */
} Cadence;

typedef struct Resampling
{
	Grid grid;
	bool linear;   /* else a point repeats the row before it */
	int64 max_gap; /* the most points that are made up in a row */
} Resampling;

typedef enum Difference
{
	DIFFERENCE_INSERTED, /* IStream */
	DIFFERENCE_DELETED,	 /* DStream */
	DIFFERENCE_BOTH		 /* a relation's net changes */
} Difference;

/* An equality between columns of two of a join's inputs. */
typedef struct JoinKey
{
	int inputs[2];
	int columns[2];
	bool nulls_match; /* as with IS NOT DISTINCT FROM */
} JoinKey;

/* What one of a join's conditions implies: the first operand is not greater than the second. */
typedef struct JoinInequality
{
	int inputs[2];
	Expr *operands[2]; /* over the output */
} JoinInequality;

typedef struct JoinSpec
{
	JoinType type; /* inner, left or full */
	List *widths;  /* each input's columns in the output; any after them are only keys */
	List *keys;
	List *inequalities;
	List *tentative;  /* positions of conditions that pass if they fail; a later step tests them */
	int probing_side; /* an input whose rows last one instant and never leave; else -1 */
	List *growing_inputs;
	bool only_grows;
} JoinSpec;

/* How the rows of each partition are sorted. Ties are broken by the rows' images. */
typedef struct Ordering
{
	List *partition; /* positions, from 0 */
	List *keys;		 /* SortGroupClauses whose references number the columns from 1 */
} Ordering;

/* As row_number(), rank() and dense_rank() do. */
typedef enum Numbering
{
	NUMBER_BY_ROW,
	NUMBER_BY_RANK,
	NUMBER_BY_DENSE_RANK
} Numbering;

#define NO_LIMIT PG_INT64_MAX

/* The rows that are numbered "last" or less, but for the first few. */
typedef struct RowLimit
{
	Numbering numbering;
	int64 skipped;
	int64 last;
} RowLimit;

/* What a filter has measured of one of its conditions. */
typedef struct ConditionCounters
{
	int place; /* in the present order, from 1; 0 if it is never tested */
	int64 rows_in;
	int64 rejected;
	int64 nanoseconds;
} ConditionCounters;

typedef void (*SinkReceiver)(const Batch *batch, void *arg);

/* stream to stream */
extern Operator *sample_create(Operator *input, double percent, uint64 seed);
extern Operator *time_slide_create(Operator *input, Grid grid, Span range);
extern Operator *row_slide_create(Operator *input, int64 step);

/* stream to relation */
extern Operator *range_window_create(Operator *input, Lifetime lifetime);
extern Operator *rows_window_create(Operator *input, int64 size);
extern Operator *latest_row_create(Operator *input, Key *key);
extern Operator *last_rows_create(Operator *input, Key *key, int64 size);
extern Operator *partition_window_create(Operator *input, List *key, int64 size, Lifetime lifetime);
extern Operator *session_window_create(Operator *input, List *key, Lifetime gap);
extern Operator *until_window_create(Operator *input, int mark_column, int expiry_column);
extern Operator *resample_create(Operator *input, List *key, Resampling resampling);

/* relation to relation */
extern Operator *filter_create(Operator *input, List *conditions, Oid time_type);
extern ConditionCounters filter_measured(const Operator *op, int written);
extern Operator *project_create(Operator *input, List *expressions, TupleDesc desc, Oid time_type);
extern Operator *aggregate_create(Operator *input, int nkeys, List *aggregates, TupleDesc desc,
								  Removal removal, Cadence cadence);
extern Operator *expand_create(Operator *input, List *calls, List *results, TupleDesc desc);
extern Operator *join_create(List *inputs, JoinSpec spec, List *conditions, TupleDesc desc);
extern Operator *union_create(List *inputs, TupleDesc desc);
extern Operator *bag_operation_create(Operator *input, bool intersects, TupleDesc desc,
									  Removal removal);
extern Operator *unit_create(Graph *graph, TupleDesc desc);

extern Operator *top_create(Operator *input, Ordering ordering, RowLimit limit, Removal removal,
							bool tumbles);
extern Operator *window_functions_create(Operator *input, Ordering ordering, List *calls,
										 List *frames, RowLimit limit, TupleDesc desc,
										 Removal removal);
extern void sorted_partitions_guard_key(Operator *op);

/* relation to stream */
extern Operator *difference_create(Operator *input, Difference wanted);
extern Operator *restamp_create(Operator *input);
extern Operator *pulse_create(Operator *input, Grid slide);
extern int64 pulse_next(Operator *op);
extern void pulse_consume(Operator *op);
extern Operator *rstream_create(Operator *input, List *pulses, Removal removal);

/* approximation, while a query runs; a "cut" is the ticks that come off a range */
extern void sample_pass(Operator *op, const Batch *batch, double percent, pg_prng_state *random);
extern void time_slide_shrink(Operator *op, int64 cut);
extern int64 range_window_shrink(Operator *op, int64 cut, int64 instant);
extern int64 range_window_rows(const Operator *op);
extern void rows_window_resize(Operator *op, int64 size, int64 instant);
extern void last_rows_resize(Operator *op, int64 size, int64 instant);
extern void partition_window_shrink(Operator *op, int64 size, int64 cut, int64 instant);
extern void aggregate_compress(Operator *op, int halvings, int64 instant);

/* results */
extern Operator *view_create(Operator *input, ViewStore *store, List *key);
extern Operator *sink_create(Operator *input, SinkReceiver receive, void *arg);

#endif
