/*
 * Plans a SELECT from the top down. Each level asks the one below for just the columns that it
 * needs, so a window holds nothing else.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/internal.h"
#include "plan/planner.h"

#define NO_OPERATOR STEP_SOURCE

static Step *plan_select(const Planner *planner, Query *query, List *wanted, StepKind operator);

static List *
all_targets(const Query *query)
{
	List *numbers = NIL;
	ListCell *cell;

	foreach(cell, query->targetList)
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			numbers = lappend_int(numbers, lfirst_node(TargetEntry, cell)->resno);
	return numbers;
}

static Node *
expand_whole_rows(Node *node, Query *query)
{
	if (node == NULL || !IsA(node, Var) || ((Var *) node)->varattno != InvalidAttrNumber)
		return expression_tree_mutator(node, expand_whole_rows, query);

	Var *var = (Var *) node;
	RowExpr *row = makeNode(RowExpr);

	expandRTE(rt_fetch(var->varno, query->rtable), var->varno, 0, var->location,
			  var->vartype != RECORDOID, &row->colnames, &row->args);
	row->row_typeid = var->vartype;
	row->row_format = COERCE_IMPLICIT_CAST;
	row->location = var->location;
	return (Node *) row;
}

static bool
refuse_instant(Node *node, Planner *planner)
{
	if (is_marker(node, "instant"))
		refuse(
			planner, exprLocation(node), "Instant() in this place",
			"It can stand in the select list of IStream, DStream or RStream, outside aggregates.");
	return expression_tree_walker(node, refuse_instant, planner);
}

static bool
refuse_aggregated_instant(Node *node, Planner *planner)
{
	if (node != NULL && IsA(node, Aggref))
		return refuse_instant(node, planner);
	return expression_tree_walker(node, refuse_aggregated_instant, planner);
}

static int
from_item_number(const Node *item)
{
	return IsA(item, JoinExpr) ? from_item_number(((const JoinExpr *) item)->rarg)
							   : ((const RangeTblRef *) item)->rtindex;
}

static RangeTblEntry *
only_from_item(const Planner *planner, const Query *query)
{
	List *items = query->jointree->fromlist;

	if (items == NIL)
		refuse(planner, exprLocation((Node *) query->targetList), "a SELECT without FROM",
			   "A continuous query reads a stream.");

	RangeTblEntry *entry = rt_fetch(from_item_number(llast(items)), query->rtable);

	if (list_length(items) > 1 || IsA(linitial(items), JoinExpr))
		refuse(planner, entry_location(planner, entry), "a join",
			   "Joins are not supported yet. Join the query's result when you read it.");
	return entry;
}

static Step *
plan_source(const Planner *planner, const RangeTblEntry *entry, List *vars, List *attnums)
{
	int location = entry_location(planner, entry);

	if (entry->rtekind != RTE_RELATION)
		refuse(planner, location, "this kind of FROM item",
			   "Read a stream, or a subquery over one.");
	if (is_query(entry->relid))
		refuse(planner, location, "reading another continuous query",
			   "Write its text as a subquery in FROM.");
	if (!is_stream(entry->relid))
		refuse(planner, location,
			   psprintf("reading \"%s\", which is not a stream,", get_rel_name(entry->relid)),
			   "Streams are made with CREATE TABLE ... USING stream.");
	if (entry->tablesample != NULL)
		refuse(planner, location, "TABLESAMPLE", "Write Sample(30) after the stream's name.");

	Relation stream = table_open(entry->relid, AccessShareLock);
	Step *step = palloc0(sizeof(Step));

	planner->plan->stream = entry->relid;
	planner->plan->options = stream_options_of(stream);
	planner->plan->columns = attnums;
	table_close(stream, NoLock);
	step->kind = STEP_SOURCE;
	step->desc = ExecTypeFromExprList(vars);
	step->is_stream = true;
	return step;
}

/* The query's FROM item, with the columns that the expressions use. */
static Stage
plan_from(const Planner *planner, Query *query, List *expressions)
{
	RangeTblEntry *entry = only_from_item(planner, query);
	List *vars =
		list_concat_unique(NIL, pull_var_clause((Node *) expressions,
												PVC_RECURSE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS));
	List *attnums = NIL;
	ListCell *cell;

	foreach(cell, vars)
		attnums = lappend_int(attnums, lfirst_node(Var, cell)->varattno);
	if (entry->rtekind == RTE_SUBQUERY)
		return (Stage){plan_select(planner, entry->subquery, attnums, NO_OPERATOR), vars};
	return (Stage){plan_source(planner, entry, vars, attnums), vars};
}

/* The default rule: a relation that can only grow is its IStream. */
static Step *
as_stream_if_growing(const Planner *planner, Step *step)
{
	if (step->is_stream || step->removal != REMOVAL_NONE)
		return step;
	return add_stream_operator(planner, STEP_ISTREAM, step);
}

/* So that the stored query does not depend on columns that it only has from our "SELECT *". */
static void
blank_unwanted(Query *wrapper, List *wanted)
{
	ListCell *cell;

	foreach(cell, wrapper->targetList)
	{
		TargetEntry *target = lfirst(cell);
		Node *value = (Node *) target->expr;

		if (!list_member_int(wanted, target->resno))
			target->expr =
				(Expr *) makeNullConst(exprType(value), exprTypmod(value), exprCollation(value));
	}
}

static Stage
plan_windowed(const Planner *planner, Query *wrapper, FuncExpr *marker, List *outputs)
{
	Stage stage = plan_from(planner, wrapper, list_make2(outputs, marker));

	stage.step = as_stream_if_growing(planner, stage.step);
	if (!stage.step->is_stream)
		refuse(planner, marker->location, "a window over a relation",
			   "Turn the subquery into a stream with IStream, DStream or RStream.");
	return add_window(planner, stage, marker, outputs);
}

static StepKind
operator_named(const Planner *planner, const FuncExpr *marker, const RangeTblEntry *operand)
{
	static const char *const names[] = {"istream", "dstream", "rstream"};
	const Const *name = linitial(marker->args);

	for (int i = 0; i < lengthof(names) && IsA(name, Const) && !name->constisnull; i++)
		if (operand->rtekind == RTE_SUBQUERY &&
			strcmp(TextDatumGetCString(name->constvalue), names[i]) == 0)
			return STEP_ISTREAM + i;
	refuse(planner, marker->location, "a call of stream.emit()",
		   "Write IStream, DStream or RStream.");
}

/* Rows are compared whole, so the operand gives all of its columns. */
static Stage
plan_emitted(const Planner *planner, Query *wrapper, FuncExpr *marker)
{
	RangeTblEntry *operand = only_from_item(planner, wrapper);
	StepKind operator= operator_named(planner, marker, operand);
	Stage stage = {
		plan_select(planner, operand->subquery, all_targets(operand->subquery), operator)};

	expandRTE(operand, from_item_number(linitial(wrapper->jointree->fromlist)), 0, -1, false, NULL,
			  &stage.columns);
	return stage;
}

/* Moves a bound on a rank from the level's WHERE into its subquery. */
static void
bound_subquery(const Planner *planner, Query *query)
{
	RangeTblEntry *entry = only_from_item(planner, query);
	int number = from_item_number(linitial(query->jointree->fromlist));
	List *conjuncts = make_ands_implicit((Expr *) query->jointree->quals);

	if (entry->rtekind != RTE_SUBQUERY)
		return;
	entry = memcpy(palloc(sizeof(RangeTblEntry)), entry, sizeof(RangeTblEntry));
	entry->subquery = push_rank_bound(entry->subquery, number, &conjuncts);
	query->rtable = list_copy(query->rtable);
	lfirst(list_nth_cell(query->rtable, number - 1)) = entry;
	query->jointree->quals = conjuncts != NIL ? (Node *) make_ands_explicit(conjuncts) : NULL;
}

static Stage
plan_clauses(const Planner *planner, Query *query, List *outputs)
{
	bound_subquery(planner, query);

	List *keys = get_sortgrouplist_exprs(query->groupClause, query->targetList);
	List *needed = with_sort_keys(query, outputs);
	Stage stage = plan_from(planner, query,
							list_make4(needed, keys, query->jointree->quals, query->havingQual));

	if (stage.step->is_stream)
		stage.step = add_unbounded_window(stage.step);
	stage = add_filter(planner, stage, query->jointree->quals);
	if (query->hasAggs || keys != NIL || query->havingQual != NULL)
		stage = add_grouping(planner, stage, query, needed);
	stage = add_window_functions(planner, stage, query, outputs, NIL);
	stage = add_distinct_on(planner, stage, query, outputs, NIL);
	return add_limit(planner, stage, query, outputs, NIL);
}

/* A copy that the planner can work on. It shares the range table, and so the levels below. */
static Query *
prepare_level(const Planner *planner, Query *stored, StepKind operator)
{
	Query *query = memcpy(palloc(sizeof(Query)), stored, sizeof(Query));

	only_from_item(planner, stored);
	query->targetList = (List *) expand_whole_rows((Node *) stored->targetList, stored);
	query->jointree = (FromExpr *) expand_whole_rows((Node *) stored->jointree, stored);
	query->havingQual = expand_whole_rows(stored->havingQual, stored);

	List *timeless = list_make4(query->jointree->quals, query->havingQual,
								get_sortgrouplist_exprs(query->groupClause, query->targetList),
								operator== NO_OPERATOR ? query->targetList : NIL);

	refuse_instant((Node *) timeless, (Planner *) planner);
	refuse_aggregated_instant((Node *) query->targetList, (Planner *) planner);
	return query;
}

/* "wanted" numbers the targets to give. "operator" is the IStream or the like around the query. */
static Step *
plan_select(const Planner *planner, Query *stored, List *wanted, StepKind operator)
{
	Query *query = prepare_level(planner, stored, operator);
	List *outputs = NIL;
	FuncExpr *marker;
	Stage stage;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, wanted)
		outputs = lappend(outputs, get_tle_by_resno(query->targetList, lfirst_int(cell))->expr);
	if ((marker = query_marker(query, "in_window")) != NULL)
	{
		stage = plan_windowed(planner, query, marker, outputs);
		blank_unwanted(stored, wanted);
	}
	else if ((marker = query_marker(query, "emit")) != NULL)
		stage = plan_emitted(planner, query, marker);
	else
		stage = plan_clauses(planner, query, outputs);
	if (operator== NO_OPERATOR)
		return add_projection(planner, stage, outputs).step;

	if (stage.step->is_stream)
		stage.step = add_unbounded_window(stage.step);
	/* RStream repeats rows at later instants, so their Instant() must be worked out after it. */
	if (operator== STEP_RSTREAM && uses_instant((Node *) outputs))
	{
		stage.step = add_stream_operator(planner, operator, stage.step);
		return add_projection(planner, stage, outputs).step;
	}
	return add_stream_operator(planner, operator, add_projection(planner, stage, outputs).step);
}

/* Also strips the query of stream columns that it does not use. */
QueryPlan *
plan_query(Query *query, ParseState *pstate, List *relations)
{
	Planner planner = {palloc0(sizeof(QueryPlan)), pstate, relations};

	refuse_unsupported(&planner, query);
	planner.plan->root = as_stream_if_growing(
		&planner, plan_select(&planner, query, all_targets(query), NO_OPERATOR));
	refuse_stored_records(&planner, query);
	return planner.plan;
}
