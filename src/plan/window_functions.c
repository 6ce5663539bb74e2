/* Plans window functions: one step for each way in which they partition and order the rows. */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "plan/ordering.h"

/* What each step needs to know of the query. */
typedef struct Level
{
	const Planner *planner;
	const Query *query;
	List *partition;
	List *results; /* the expressions that are evaluated after the window functions */
} Level;

static bool
collect_calls(Node *node, List **calls)
{
	if (node == NULL)
		return false;
	if (!IsA(node, WindowFunc))
		return expression_tree_walker(node, collect_calls, calls);
	*calls = list_append_unique(*calls, node);
	return false;
}

static List *
calls_in(List *expressions)
{
	List *calls = NIL;

	collect_calls((Node *) expressions, &calls);
	return calls;
}

static WindowClause *
window_of(const Query *query, const WindowFunc *call)
{
	return list_nth(query->windowClause, call->winref - 1);
}

/* What the windows of these calls, and of a bounded rank, are partitioned and ordered by. */
static List *
window_keys(const Query *query, List *calls)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach(cell, calls_in(list_make2(calls, rank_bound_of(query).call)))
	{
		WindowClause *window = window_of(query, lfirst(cell));

		clauses = list_concat(list_concat(clauses, window->partitionClause), window->orderClause);
	}
	return get_sortgrouplist_exprs(clauses, query->targetList);
}

/* Those of the calls that partition and order as "model" does. */
static List *
calls_sorted_like(const Query *query, List *calls, const WindowFunc *model)
{
	WindowClause *wanted = window_of(query, model);
	List *alike = NIL;
	ListCell *cell;

	foreach(cell, calls)
	{
		WindowClause *window = window_of(query, lfirst(cell));

		if (equal(window->partitionClause, wanted->partitionClause) &&
			equal(window->orderClause, wanted->orderClause))
			alike = lappend(alike, lfirst(cell));
	}
	return alike;
}

static Sorting
sorting_of(const Level *level, const WindowFunc *call)
{
	WindowClause *window = window_of(level->query, call);
	List *targets = level->query->targetList;
	List *keys = get_sortgrouplist_exprs(window->partitionClause, targets);

	return (Sorting){list_concat_copy(level->partition, keys), window->orderClause, targets};
}

static Node *
frame_offset(const Planner *planner, const WindowClause *window, Node *offset)
{
	if (offset == NULL)
		return NULL;

	Const *value = require_constant(planner, offset, "a frame offset");

	if (value->constisnull ||
		(!(window->frameOptions & FRAMEOPTION_RANGE) && DatumGetInt64(value->constvalue) < 0))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PRECEDING_OR_FOLLOWING_SIZE),
						errmsg("frame offset must not be null or negative"),
						parser_errposition(planner->pstate, exprLocation(offset))));
	return (Node *) value;
}

/* Gives the step the window as it applies within one partition, and returns its number there. */
static Index
add_frame(const Planner *planner, Step *step, WindowClause *window)
{
	WindowClause *frame = copyObject(window);

	frame->partitionClause = NIL;
	frame->orderClause = step->ordering.keys;
	frame->startOffset = frame_offset(planner, window, window->startOffset);
	frame->endOffset = frame_offset(planner, window, window->endOffset);
	frame->name = frame->refname = NULL;
	for (frame->winref = 1; frame->winref <= list_length(step->frames); frame->winref++)
		if (equal(frame, list_nth(step->frames, frame->winref - 1)))
			return frame->winref;
	step->frames = lappend(step->frames, frame);
	return frame->winref;
}

/* "calls" are sorted alike. "later" are those that further steps will compute. */
static Stage
add_calls(const Level *level, Stage stage, List *calls, List *later)
{
	const Planner *planner = level->planner;
	ListCell *cell;

	stage =
		add_sorted_step(planner, stage, STEP_WINDOW_FUNCTIONS, sorting_of(level, linitial(calls)),
						list_make3(level->results, calls, window_keys(level->query, later)));
	foreach(cell, calls)
	{
		if (uses_instant(lfirst(cell)))
			refuse(planner, exprLocation(lfirst(cell)), "Instant() in a window function",
				   "Use a time column of the stream.");

		WindowFunc *bound = (WindowFunc *) bind_to(planner, stage.columns, lfirst(cell));

		bound->winref = add_frame(planner, stage.step, window_of(level->query, lfirst(cell)));
		stage.step->expressions = lappend(stage.step->expressions, bound);
	}
	planner->plan->keeps_input |= stage.step->input->removal == REMOVAL_NONE;
	stage.columns = list_concat_copy(stage.columns, calls);
	stage.step->desc = ExecTypeFromExprList(stage.columns);
	return stage;
}

/* A ranking is the same over the leading rows as over all, so those can be chosen first. */
static Stage
add_bounded_calls(const Level *level, Stage stage, List *calls, RankBound bound)
{
	ListCell *cell;

	foreach(cell, calls)
		if (!is_ranking(lfirst(cell)))
			return add_filter(level->planner,
							  add_calls(level, stage, list_append_unique(calls, bound.call), NIL),
							  bound.condition);

	/* If no row leaves, none behind the limit is kept, and one step can do both. */
	if (calls != NIL && stage.step->removal == REMOVAL_NONE && bound.last > 1 &&
		bound.last != NO_LIMIT)
	{
		bool keeps_input = level->planner->plan->keeps_input;

		stage = add_calls(level, stage, calls, NIL);
		stage.step->limit = (RowLimit){numbering_of(bound.call), 0, bound.last};
		level->planner->plan->keeps_input = keeps_input;
		return stage;
	}
	stage = add_top(level->planner, stage, sorting_of(level, bound.call),
					(RowLimit){numbering_of(bound.call), 0, bound.last}, level->results);
	return calls != NIL ? add_calls(level, stage, calls, NIL) : stage;
}

/* Computes only the calls that "outputs" and the later clauses use, which become columns. */
Stage
add_window_functions(const Planner *planner, Stage stage, Query *query, List *outputs,
					 List *partition)
{
	Level level = {planner, query, partition, list_make2(outputs, selection_keys(query))};
	RankBound bound = rank_bound_of(query);
	List *calls = calls_in(level.results);

	/* The bounded window comes last, as the others must see the rows that it drops. */
	List *bounded = bound.call != NULL ? calls_sorted_like(query, calls, bound.call) : NIL;

	for (List *waiting = list_difference(calls, bounded); waiting != NIL;)
	{
		List *alike = calls_sorted_like(query, waiting, linitial(waiting));

		waiting = list_difference(waiting, alike);
		stage = add_calls(&level, stage, alike, waiting);
	}
	return bound.call != NULL ? add_bounded_calls(&level, stage, bounded, bound) : stage;
}
