/*
 * The limits on a query's size. Every other query waits while the worker plans one, and these keep
 * that to a moment.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "plan/planner.h"

typedef struct LimitText
{
	int most;
	const char *what;
} LimitText;

static const LimitText limits[] = {
	[LIMIT_NESTING] = {200, "levels of subqueries"},
	[LIMIT_REFERENCES] = {1000, "references to views and WITH queries"},
	[LIMIT_NODES] = {1000000, "terms, with its views and WITH queries written out"},
	[LIMIT_JOINED] = {128, "FROM items and subqueries in one SELECT"},
	[LIMIT_INPUTS] = {256, "inputs"},
	[LIMIT_STEPS] = {20000, "steps in its plan"}};

void
check_limit(SizeLimit limit, int count)
{
	if (count > limits[limit].most)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a continuous query can have at most %d %s", limits[limit].most,
							   limits[limit].what),
						errhint("Make parts of it continuous queries of their own, and put long "
								"lists in tables.")));
}

static bool
count_joined(Node *node, int *count)
{
	if (node == NULL || IsA(node, Query))
		return false;
	*count += IsA(node, RangeTblRef) || IsA(node, SubLink);
	return expression_tree_walker(node, count_joined, count);
}

/* Each is a join, which carries along the columns of those before it. */
void
check_join_limit(Query *query)
{
	int count = 0;

	count_joined((Node *) list_make3(query->jointree, query->targetList, query->havingQual),
				 &count);
	check_limit(LIMIT_JOINED, count);
}
