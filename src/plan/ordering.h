/* What the files that plan ordered clauses share. */
#ifndef STREAM_ORDERING_H
#define STREAM_ORDERING_H

#include "plan/planner.h"

/* An Ordering, in the query's terms. */
typedef struct Sorting
{
	List *partition; /* expressions */
	List *order;	 /* SortGroupClauses */
	List *targets;	 /* that they refer to */
} Sorting;

/* The enclosing query wants only the rows for which a ranking function gives "last" or less. */
typedef struct RankBound
{
	WindowFunc *call; /* NULL if there is no bound */
	int64 last;
	Node *condition; /* says the same */
} RankBound;

/* ordering.c */
extern List *selection_keys(const Query *query);
extern Const *require_constant(const Planner *planner, Node *expression, const char *clause);
extern Stage add_sorted_step(const Planner *planner, Stage stage, StepKind kind, Sorting sorting,
							 List *needed);
extern Stage add_top(const Planner *planner, Stage stage, Sorting sorting, RowLimit limit,
					 List *needed);

/* rank_bound.c */
extern bool is_ranking(const Node *node);
extern Numbering numbering_of(const WindowFunc *ranking);
extern RankBound rank_bound_of(const Query *query);

#endif
