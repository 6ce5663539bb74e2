/* Plans the reading of a stream, a table or another continuous query. */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/internal.h"
#include "catalog/partitions.h"
#include "catalog/stream_options.h"
#include "log/capture.h"
#include "compat.h"
#include "plan/planner.h"

static const char *
time_name(Oid type)
{
	if (type == INT8OID)
		return "integer time";
	return type == TIMESTAMPOID ? "timestamp time" : "arrival or timestamptz time";
}

static void
adopt_time(const Planner *planner, TimeKind kind, Oid type, int64 unit, int location)
{
	QueryPlan *plan = planner->plan;

	if (plan->time_kind != TIME_NONE && (plan->time_type != type || plan->time_unit != unit))
		refuse(planner, location,
			   plan->time_type != type
				   ? psprintf("mixing %s with %s", time_name(plan->time_type), time_name(type))
				   : "mixing time units",
			   "Give the streams time columns of one type and unit.");
	plan->time_kind = plan->time_kind == TIME_NONE || plan->time_kind == kind ? kind : TIME_MIXED;
	plan->time_type = type;
	plan->time_unit = unit;
}

static void
describe_stream(const Planner *planner, PlanInput *input, Relation stream, int location)
{
	StreamOptions options = stream_options_of(stream);

	input->kind = INPUT_STREAM;
	input->time_column = options.time_column;
	input->time_kind = options.time_column == InvalidAttrNumber ? TIME_ARRIVAL : TIME_EVENT;
	input->source->is_stream = true;
	adopt_time(planner, input->time_kind, options.time_type,
			   options.time_type == INT8OID ? options.time_unit : 1, location);
}

static void
describe_query(const Planner *planner, PlanInput *input, int location)
{
	QueryDefinition *definition = definition_get(input->relation);

	if (definition->time_kind == TIME_MIXED)
		refuse(planner, location, "reading a query that mixes arrival time with event time",
			   "Write its text as a subquery in FROM.");
	input->kind = INPUT_QUERY;
	input->time_kind = definition->time_kind == TIME_EVENT ? TIME_EVENT : TIME_ARRIVAL;
	input->source->is_stream = definition->yields_stream;
	input->source->is_origin = input->source->revises = !definition->yields_stream;
	input->source->removal = definition->yields_stream ? REMOVAL_NONE : REMOVAL_ANY;
	adopt_time(planner, input->time_kind, definition->time_type, definition->time_unit, location);
}

/* Its changes are caught by triggers, and must be all that ever happens to it. */
static void
describe_table(const Planner *planner, PlanInput *input, Relation table, int location)
{
	const char *name = RelationGetRelationName(table);
	ListCell *cell;

	foreach(cell, table_leaves(input->relation, AccessShareLock))
		if (is_stream(lfirst_oid(cell)))
			refuse(planner, location,
				   psprintf("reading \"%s\", which has a stream as a partition,", name),
				   "Read the streams themselves, with UNION ALL.");
		else if (!capture_is_possible(lfirst_oid(cell)))
			refuse(planner, location, psprintf("reading \"%s\"", get_rel_name(lfirst_oid(cell))),
				   "The inputs are streams, ordinary tables, views and continuous queries.");
	input->kind = INPUT_TABLE;
	input->source->is_origin = true;
	input->source->removal = REMOVAL_ANY;
}

static PlanInput *
input_for(const Planner *planner, Oid relid, int location)
{
	ListCell *cell;

	foreach(cell, planner->plan->inputs)
		if (((PlanInput *) lfirst(cell))->relation == relid)
			return lfirst(cell);

	Relation relation = table_open(relid, AccessShareLock);
	PlanInput *input = palloc0(sizeof(PlanInput));

	refuse_child_tables(relid, planner->pstate, location);
	input->relation = relid;
	input->location = location;
	input->source = palloc0(sizeof(Step));
	input->source->kind = STEP_SOURCE;
	input->source->desc = CreateTemplateTupleDesc(0);
	if (is_stream(relid))
		describe_stream(planner, input, relation, location);
	else if (is_query(relid))
		describe_query(planner, input, location);
	else
		describe_table(planner, input, relation, location);
	table_close(relation, NoLock);
	planner->plan->inputs = lappend(planner->plan->inputs, input);
	check_limit(LIMIT_INPUTS, list_length(planner->plan->inputs));
	return input;
}

/* The source's column for a Var, which it gains if it has none yet. */
static Var *
source_column(PlanInput *input, const Var *var)
{
	Step *source = input->source;
	int position = 0;

	while (position < list_length(input->columns) &&
		   list_nth_int(input->columns, position) != var->varattno)
		position++;

	Var *column =
		makeVar(1, (AttrNumber) (position + 1), var->vartype, var->vartypmod, var->varcollid, 0);

	if (position == list_length(input->columns))
	{
		input->columns = lappend_int(input->columns, var->varattno);
		source->expressions = lappend(source->expressions, column);
		source->desc = ExecTypeFromExprList(source->expressions);
	}
	return column;
}

static Node *
use_source_columns(Node *node, PlanInput *input)
{
	if (node != NULL && IsA(node, Var))
		return (Node *) source_column(input, (Var *) node);
	return expression_tree_mutator(node, use_source_columns, input);
}

static int
compare_columns(const ListCell *a, const ListCell *b)
{
	return lfirst_node(Var, a)->varattno - lfirst_node(Var, b)->varattno;
}

/* A virtual generated column is stored as NULL, and computed from the others. */
static List *
source_expressions(PlanInput *input, List *vars)
{
	Relation relation = table_open(input->relation, NoLock);
	List *expressions = NIL;
	ListCell *cell;

	foreach(cell, vars)
		expressions =
			lappend(expressions, expand_generated_columns_in_expr(lfirst(cell), relation,
																  lfirst_node(Var, cell)->varno));
	table_close(relation, NoLock);

	/* In one order, however the query names them, so that more queries can share the source. */
	List *stored = pull_var_clause((Node *) expressions, 0);

	list_sort(stored, compare_columns);
	foreach(cell, stored)
		source_column(input, lfirst(cell));
	return (List *) use_source_columns((Node *) expressions, input);
}

Stage
plan_relation(const Planner *planner, Query *query, const RangeTblEntry *entry, List *vars)
{
	const Permissions *asked = query_permissions(query, entry);
	int location = entry_location(planner, entry);

	if (entry->tablesample != NULL)
		refuse(planner, location, "TABLESAMPLE", "Write Sample(30) after the stream's name.");
	if (entry->relkind == RELKIND_PARTITIONED_TABLE && !entry->inh)
		refuse(planner, location, "ONLY on a partitioned table", "Leave it out.");

	PlanInput *input = input_for(planner, entry->relid, location);
	List *columns = list_concat_unique(list_copy(vars), policy_columns(query, entry));
	Stage stage = {step_create(STEP_PROJECT, input->source), columns};
	Access *access = palloc0(sizeof(Access));
	ListCell *cell;

	*access = (Access){entry->relid, .role = asked->checkAsUser};
	stage.step->desc = ExecTypeFromExprList(columns);
	stage.step->expressions = source_expressions(input, columns);
	foreach(cell, vars)
		access->columns = lappend_int(access->columns, lfirst_node(Var, cell)->varattno);
	/* Windows and Instant() give its values away. */
	if (input->time_column != InvalidAttrNumber)
		access->columns = lappend_int(access->columns, input->time_column);
	planner->plan->accesses = lappend(planner->plan->accesses, access);
	if (bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, asked->selectedCols))
		planner->plan->frozen = list_append_unique_oid(planner->plan->frozen, entry->relid);
	/* Nested triggers can report a row's removal before its insertion. */
	if (input->kind == INPUT_TABLE)
		stage = add_net(stage);
	return add_projection(planner, add_policies(planner, stage, query, entry), vars);
}
