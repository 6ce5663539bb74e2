/* The outermost WITH queries that are MATERIALIZED are planned once, for all that name them. */
#include "postgres.h"

#include "parser/parse_relation.h"

#include "compat.h"
#include "plan/planner.h"

typedef struct Materialized
{
	const CommonTableExpr *cte;
	Step *step; /* once it has been planned */
} Materialized;

/* Those that are not are written out, or refused, where they are named. */
bool
is_planned_once(const CommonTableExpr *cte)
{
	return cte->ctematerialized == CTEMaterializeAlways && cte->cterefcount > 0 &&
		   !cte->cterecursive && castNode(Query, cte->ctequery)->commandType == CMD_SELECT;
}

void
note_materialized(const Planner *planner, const CommonTableExpr *cte)
{
	Materialized *materialized = palloc0(sizeof(Materialized));

	materialized->cte = cte;
	planner->survey->materialized = lappend(planner->survey->materialized, materialized);
}

static Step *
step_of(const Planner *planner, Materialized *materialized)
{
	Query *query = (Query *) materialized->cte->ctequery;
	Planner inner = *planner;

	if (materialized->step != NULL)
		return materialized->step;
	/* Any of its readers may be an RStream, and none may rework it to suit itself. */
	inner.under_rstream = true;
	materialized->step = plan_subquery(&inner, query, all_targets(query), NIL).step;
	materialized->step->consumers += 2;
	return materialized->step;
}

/* "vars" are the columns that are wanted of entry "number". */
Stage
plan_materialized(const Planner *planner, RangeTblEntry *entry, int number, List *vars)
{
	Stage stage = {0};
	ListCell *cell;

	foreach(cell, planner->survey->materialized)
		if (strcmp(((Materialized *) lfirst(cell))->cte->ctename, entry->ctename) == 0)
			stage.step = step_of(planner, lfirst(cell));
	expandRTE(entry, number, 0, -1, false, NULL, &stage.columns);
	return add_projection(planner, stage, vars);
}
