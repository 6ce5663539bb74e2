/* What the files of the planner share. */
#ifndef STREAM_PLANNER_H
#define STREAM_PLANNER_H

#include "plan/plan.h"

typedef struct Planner
{
	QueryPlan *plan;
	ParseState *pstate;
	List *relations;
} Planner;

/* A step, and the expressions of the query that its columns stand for. */
typedef struct Stage
{
	Step *step;
	List *columns;
} Stage;

/* markers.c */
extern bool is_marker(const Node *node, const char *name);
extern FuncExpr *query_marker(const Query *query, const char *name);
extern bool uses_instant(Node *node);

/* refusals.c */
extern void refuse(const Planner *planner, int location, const char *what, const char *hint)
	pg_attribute_noreturn();
extern int entry_location(const Planner *planner, const RangeTblEntry *entry);
extern void refuse_stored_records(const Planner *planner, const Query *query);
extern void refuse_unsupported(const Planner *planner, Query *query);

/* steps.c */
extern Step *step_create(StepKind kind, Step *input);
extern int position_of(List *expressions, const Node *expression);
extern Node *bind_to_stage(const Planner *planner, Stage stage, Node *expression);
extern Stage add_filter(const Planner *planner, Stage stage, Node *condition);
extern Stage add_projection(const Planner *planner, Stage stage, List *expressions);
extern Step *add_stream_operator(const Planner *planner, StepKind kind, Step *input);

/* windows.c, grouping.c */
extern Stage add_window(const Planner *planner, Stage stage, const FuncExpr *marker, List *outputs);
extern Step *add_unbounded_window(Step *input);
extern Stage add_grouping(const Planner *planner, Stage stage, Query *query, List *outputs);

/* ordering.c, window_functions.c, rank_bound.c */
extern void refuse_ordered_result(const Planner *planner, const Query *query);
extern List *with_sort_keys(const Query *query, List *outputs);
extern Query *push_rank_bound(Query *subquery, int rtindex, List **conjuncts);
extern Stage add_window_functions(const Planner *planner, Stage stage, Query *query, List *outputs,
								  List *partition);
extern Stage add_distinct_on(const Planner *planner, Stage stage, Query *query, List *outputs,
							 List *partition);
extern Stage add_limit(const Planner *planner, Stage stage, Query *query, List *outputs,
					   List *partition);

#endif
