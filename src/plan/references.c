/* Puts common table expressions and plain views in place of their names, and adds policies. */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "rewrite/prs2lock.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "plan/planner.h"

typedef struct Inliner
{
	const Planner *planner;
	List *levels;  /* the enclosing queries, innermost first */
	List *secured; /* the relations whose policies enclose it */
	int references;
	int nodes;
} Inliner;

static bool inline_in(Node *node, Inliner *inliner);

/* NULL if it is to keep its name. */
static Query *
cte_query(Inliner *inliner, const RangeTblEntry *entry)
{
	ListCell *cell;

	foreach(cell, list_nth_node(Query, inliner->levels, entry->ctelevelsup)->cteList)
	{
		CommonTableExpr *cte = lfirst(cell);

		if (strcmp(cte->ctename, entry->ctename) != 0)
			continue;
		if (entry->ctelevelsup == list_length(inliner->levels) - 1 && is_planned_once(cte))
			return NULL;
		if (cte->cterecursive)
			refuse(inliner->planner, cte->location, "recursion",
				   "Write out as many levels as you need, as joins.");
		if (castNode(Query, cte->ctequery)->commandType != CMD_SELECT)
			refuse(inliner->planner, cte->location, "changing data",
				   "To keep its results in a table, pass into_table.");

		Query *query = copyObject((Query *) cte->ctequery);

		IncrementVarSublevelsUp((Node *) query, (int) entry->ctelevelsup, 1);
		return query;
	}
	elog(ERROR, "could not find CTE \"%s\"", entry->ctename);
}

/* Its tables are read with its owner's rights, which the rule's entries name. */
static Query *
view_query(Inliner *inliner, const RangeTblEntry *entry)
{
	const Permissions *asked = query_permissions((Query *) linitial(inliner->levels), entry);
	QueryPlan *plan = inliner->planner->plan;
	Relation view = table_open(entry->relid, AccessShareLock);
	Query *query = copyObject(get_view_query(view));
	Access *access = palloc0(sizeof(Access));

	table_close(view, NoLock);
	AcquireRewriteLocks(query, true, false);
	place_view_at(inliner->planner, query, entry_location(inliner->planner, entry));
	*access = (Access){entry->relid, NIL, view_rights(entry->relid), asked->checkAsUser};
	for (int bit = -1; (bit = bms_next_member(asked->selectedCols, bit)) >= 0;)
		access->columns = lappend_int(access->columns, bit + FirstLowInvalidHeapAttributeNumber);
	plan->accesses = lappend(plan->accesses, access);
	plan->frozen = list_append_unique_oid(plan->frozen, entry->relid);
	return query;
}

/* In version 15 a rule starts with two entries for its own relation, in no FROM clause. */
static void
inline_entry(Inliner *inliner, RangeTblEntry *entry)
{
	bool is_view =
		entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_VIEW && entry->inFromCl;

	if (entry->rtekind != RTE_CTE && !is_view)
		return;
	entry->subquery = is_view ? view_query(inliner, entry) : cte_query(inliner, entry);
	if (entry->subquery == NULL)
		return;
	check_limit(LIMIT_REFERENCES, ++inliner->references);
	entry->rtekind = RTE_SUBQUERY;
}

/* Policies can name views, and further relations with policies. */
static void
descend_into(Inliner *inliner, Query *query, int number)
{
	RangeTblEntry *entry = rt_fetch(number, query->rtable);
	List *enclosing = inliner->secured;

	if (entry->rtekind == RTE_RELATION && entry->inFromCl)
		attach_policies(inliner->planner, query, number);
	if (entry->securityQuals != NIL && checkExprHasSubLink((Node *) entry->securityQuals))
	{
		if (list_member_oid(enclosing, entry->relid))
			ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
							errmsg("infinite recursion detected in policy for relation \"%s\"",
								   get_rel_name(entry->relid))));
		inliner->secured = lappend_oid(list_copy(enclosing), entry->relid);
	}
	range_table_entry_walker(entry, inline_in, inliner, 0);
	inliner->secured = enclosing;
}

/* The WITH queries that stay, and are planned once. */
static List *
keep_materialized(Inliner *inliner, Query *query)
{
	List *kept = NIL;
	ListCell *cell;

	foreach(cell, query->cteList)
		if (is_planned_once(lfirst(cell)))
		{
			inline_in(lfirst_node(CommonTableExpr, cell)->ctequery, inliner);
			note_materialized(inliner->planner, lfirst(cell));
			kept = lappend(kept, lfirst(cell));
		}
	return kept;
}

static bool
inline_in(Node *node, Inliner *inliner)
{
	if (node == NULL)
		return false;
	check_limit(LIMIT_NODES, ++inliner->nodes);
	if (IsA(node, Var))
		forget_nulling_joins((Var *) node);
	if (!IsA(node, Query))
		return expression_tree_walker(node, inline_in, inliner);

	Query *query = (Query *) node;
	ListCell *cell;

	inline_grouping_entry(query);
	check_limit(LIMIT_NESTING, list_length(inliner->levels));
	check_join_limit(query);
	inliner->levels = lcons(query, inliner->levels);
	foreach(cell, query->rtable)
	{
		inline_entry(inliner, lfirst(cell));
		descend_into(inliner, query, foreach_current_index(cell) + 1);
	}
	query_tree_walker(query, inline_in, inliner,
					  QTW_IGNORE_CTE_SUBQUERIES | QTW_IGNORE_RANGE_TABLE);
	query->cteList = list_length(inliner->levels) == 1 ? keep_materialized(inliner, query) : NIL;
	inliner->levels = list_delete_first(inliner->levels);
	return false;
}

/* Returns a copy. */
Query *
inline_references(const Planner *planner, Query *query)
{
	query = copyObject(query);
	inline_in((Node *) query, &(Inliner){planner});
	return query;
}
