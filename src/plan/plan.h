/* A continuous query's plan: a read-only description of its operators. */
#ifndef STREAM_PLAN_H
#define STREAM_PLAN_H

#include "parser/parse_node.h"

#include "catalog/stream_options.h"
#include "engine/operators.h"

typedef enum StepKind
{
	STEP_SOURCE,
	STEP_SAMPLE,
	STEP_WINDOW,
	STEP_FILTER,
	STEP_PROJECT,
	STEP_AGGREGATE,
	STEP_TOP,
	STEP_WINDOW_FUNCTIONS,
	STEP_ISTREAM,
	STEP_DSTREAM,
	STEP_RSTREAM
} StepKind;

/* With none of these, it is unbounded. */
typedef struct Window
{
	bool timed; /* rows leave as "lifetime" says */
	Lifetime lifetime;
	int64 rows;
	int64 row_slide;
	List *partition; /* positions in its input */
} Window;

typedef struct Step
{
	StepKind kind;
	struct Step *input;
	TupleDesc desc; /* of its output */
	bool is_stream;
	Removal removal;
	bool has_key; /* no two rows agree in "key"; with no columns, there is one row at most */
	List *key;	  /* positions, from 0 */

	/* Vars in expressions number the input's columns from 1, and then its instant. */
	List *expressions; /* a filter's condition, a projection's list, Aggrefs or WindowFuncs */
	Window window;
	double percent;
	Ordering ordering;
	RowLimit limit;
	List *frames; /* the WindowClauses of its WindowFuncs */
} Step;

typedef struct QueryPlan
{
	Step *root;
	Oid stream;
	StreamOptions options;
	List *columns;	  /* the attribute numbers that the source gives */
	bool keeps_input; /* its state grows with every row, for ever */
} QueryPlan;

/* "pstate" and "relations", the query's RangeVars, place errors; they may be NULL. */
extern QueryPlan *plan_query(Query *query, ParseState *pstate, List *relations);
extern void plan_check_privileges(Oid stream, List *columns, Oid role);
extern bool plan_reaches_beyond(const QueryPlan *plan, int64 span, int64 rows);

/* Builds the operators in the graph's context, and returns the last. The source is the first. */
extern Operator *plan_build(const QueryPlan *plan, Graph *graph, bool every_instant, uint64 seed);

#endif
