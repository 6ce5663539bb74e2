#include "postgres.h"

#include "catalog/catalog.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog/internal.h"
#include "explain/clause_text.h"
#include "explain/detail.h"
#include "explain/fields.h"
#include "explain/sql_text.h"
#include "plan/planner.h"

typedef struct Writer
{
	const Step *step;
	List *names; /* of its output */
	Scope scope;
	StringInfoData json;
} Writer;

static void
write_text(Writer *writer, const char *field, const char *text)
{
	appendStringInfo(&writer->json, ", \"%s\": ", field);
	escape_json(&writer->json, text);
}

/* An empty list is left out. */
static void
write_list(Writer *writer, const char *field, List *texts)
{
	ListCell *cell;

	foreach(cell, texts)
	{
		appendStringInfoString(&writer->json,
							   cell == list_head(texts) ? psprintf(", \"%s\": [", field) : ", ");
		escape_json(&writer->json, lfirst(cell));
	}
	if (texts != NIL)
		appendStringInfoChar(&writer->json, ']');
}

static char *
quoted_name(List *names, int position)
{
	return pstrdup(quote_identifier(strVal(list_nth(names, position))));
}

static char *
input_column(const Writer *writer, int position)
{
	return quoted_name(linitial(writer->scope.names), position);
}

/* An item of a select list, for one of the step's columns. */
static char *
as_column(const Writer *writer, char *text, int position)
{
	char *name = quoted_name(writer->names, position);

	return strcmp(text, name) == 0 ? text : psprintf("%s AS %s", text, name);
}

/* The step's expressions, which give its columns from "first" on. */
static List *
as_columns(const Writer *writer, List *expressions, int first)
{
	List *items = NIL;
	ListCell *cell;

	foreach(cell, expressions)
		items = lappend(items, as_column(writer, sql_text(&writer->scope, lfirst(cell)),
										 first + foreach_current_index(cell)));
	return items;
}

static List *
as_conditions(const Writer *writer, List *expressions)
{
	List *items = NIL;
	ListCell *cell;

	foreach(cell, expressions)
		items = lappend(items, sql_text(&writer->scope, lfirst(cell)));
	return items;
}

static TypeCacheEntry *
input_type(const Step *input, int position)
{
	return lookup_type_cache(getBaseType(TupleDescAttr(input->desc, position)->atttypid),
							 TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);
}

/* SQL takes a column as a key only if its type has an equality; others need the marker. */
static char *
key_text(const Writer *writer, int position, const char *marker)
{
	char *name = input_column(writer, position);

	if (marker == NULL || OidIsValid(input_type(writer->step->input, position)->eq_opr))
		return name;
	return psprintf("stream.%s(%s)", marker, name);
}

static void
write_partition(Writer *writer, List *positions, const char *marker)
{
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, positions)
		keys = lappend(keys, key_text(writer, lfirst_int(cell), marker));
	write_list(writer, "partition_by", keys);
}

static void
write_window(Writer *writer)
{
	const Window *window = &writer->step->window;

	if (window->until)
	{
		write_text(writer, "window",
				   psprintf("Until (%s) Passes (%s)",
							input_column(writer, linitial_int(window->partition)),
							input_column(writer, lsecond_int(window->partition))));
		return;
	}
	write_text(writer, "window", writer->step->was_now ? "Now" : window_size_text(window));
	write_partition(writer, window->partition, NULL);
}

static char *
operator_text(Oid operator)
{
	Form_pg_operator form =
		(Form_pg_operator) GETSTRUCT(SearchSysCacheCopy1(OPEROID, ObjectIdGetDatum(operator)));

	if (IsCatalogNamespace(form->oprnamespace))
		return NameStr(form->oprname);
	return psprintf("OPERATOR(%s.%s)", quote_identifier(get_namespace_name(form->oprnamespace)),
					NameStr(form->oprname));
}

static void
write_ordering(Writer *writer)
{
	List *keys = NIL;
	ListCell *cell;

	write_partition(writer, writer->step->ordering.partition, "partition_key");
	foreach(cell, writer->step->ordering.keys)
	{
		SortGroupClause *key = lfirst(cell);
		int position = (int) key->tleSortGroupRef - 1;
		TypeCacheEntry *type = input_type(writer->step->input, position);
		bool is_descending = key->sortop == type->gt_opr;
		bool is_usual = is_descending || key->sortop == type->lt_opr;
		const char *direction = !is_usual		? psprintf(" USING %s", operator_text(key->sortop))
								: is_descending ? " DESC"
												: "";
		const char *nulls = is_usual && key->nulls_first == is_descending ? ""
							: key->nulls_first							  ? " NULLS FIRST"
																		  : " NULLS LAST";

		keys = lappend(keys, psprintf("%s%s%s", input_column(writer, position), direction, nulls));
	}
	write_list(writer, "order_by", keys);
}

static void
write_source(Writer *writer, const QueryPlan *plan)
{
	List *columns = NIL;

	write_text(writer, "relation", qualified_name(step_relation(plan, writer->step)));
	for (int i = 0; i < list_length(writer->names); i++)
		columns = lappend(
			columns,
			as_column(writer, pstrdup(quote_identifier(source_column_name(plan, writer->step, i))),
					  i));
	/* With no list, a source gives all its columns. */
	if (columns == NIL)
		appendStringInfoString(&writer->json, ", \"columns\": []");
	write_list(writer, "columns", columns);
}

static char *
join_column(const Writer *writer, int input, int position)
{
	return psprintf("input%d.%s", input + 1,
					quoted_name(list_nth(writer->scope.names, input), position));
}

static char *
join_key_text(const Writer *writer, const JoinKey *key)
{
	char *left = join_column(writer, key->inputs[0], key->columns[0]);
	char *right = join_column(writer, key->inputs[1], key->columns[1]);
	const Step *input = list_nth(step_inputs(writer->step), key->inputs[0]);

	if (key->nulls_match)
		return psprintf("stream.same(%s, %s)", left, right);
	return psprintf("%s %s %s", left, operator_text(input_type(input, key->columns[0])->eq_opr),
					right);
}

static void
write_join(Writer *writer)
{
	const Step *step = writer->step;
	List *conditions = NIL;
	List *columns = NIL;
	ListCell *cell;

	write_text(writer, "type", join_type_name(step->join.type));
	foreach(cell, step->join.keys)
		conditions = lappend(conditions, join_key_text(writer, lfirst(cell)));
	write_list(writer, "conditions",
			   list_concat(conditions, as_conditions(writer, step->expressions)));
	foreach(cell, writer->scope.columns)
	{
		Var *var = lfirst(cell);

		columns = lappend(columns,
						  as_column(writer, join_column(writer, var->varno - 1, var->varattno - 1),
									foreach_current_index(cell)));
	}
	write_list(writer, "columns", columns);
}

static Node *
in_terms_of_keys(Node *node, List *keys)
{
	int position = node != NULL ? position_of(keys, node) : -1;

	if (position < 0)
		return expression_tree_mutator(node, in_terms_of_keys, keys);
	return (Node *) makeVar(1, (AttrNumber) (position + 1), exprType(node), exprTypmod(node),
							exprCollation(node), 0);
}

/* The planner makes a column of an ordered-set aggregate's direct argument. SQL wants its keys. */
static Node *
direct_arguments(Node *node, Step *aggregate)
{
	const Step *input = aggregate->input;

	if (node == NULL || !IsA(node, Var) || input->kind != STEP_PROJECT)
		return expression_tree_mutator(node, direct_arguments, aggregate);
	return in_terms_of_keys(
		list_nth(input->expressions, ((Var *) node)->varattno - 1),
		list_truncate(list_copy(input->expressions), list_length(aggregate->key)));
}

static void
write_aggregate(Writer *writer)
{
	const Step *step = writer->step;
	List *calls = copyObject(step->expressions);
	List *keys = NIL;
	ListCell *cell;

	for (int i = 0; i < list_length(step->key); i++)
		keys = lappend(keys, as_column(writer, key_text(writer, i, "group_key"), i));
	foreach(cell, calls)
		lfirst_node(Aggref, cell)->aggdirectargs = (List *) direct_arguments(
			(Node *) lfirst_node(Aggref, cell)->aggdirectargs, (Step *) step);
	write_list(writer, "group_by", keys);
	write_list(writer, "aggregates", as_columns(writer, calls, list_length(keys)));
	if (step->window.row_slide > 0)
		write_text(writer, "each", window_size_text(&step->window));
}

static void
write_limit(Writer *writer)
{
	RowLimit limit = writer->step->limit;

	write_text(writer, "counting", numbering_name(limit.numbering));
	if (limit.last != NO_LIMIT)
		appendStringInfo(&writer->json, ", \"limit\": " INT64_FORMAT, limit.last - limit.skipped);
	if (limit.skipped > 0)
		appendStringInfo(&writer->json, ", \"offset\": " INT64_FORMAT, limit.skipped);
}

static void
write_window_functions(Writer *writer)
{
	const Step *step = writer->step;
	List *calls = NIL;
	ListCell *cell;

	write_ordering(writer);
	if (step->limit.last > 0)
		write_limit(writer);
	foreach(cell, step->expressions)
	{
		WindowFunc *call = lfirst(cell);
		char *text = sql_text(&writer->scope, (Node *) call);

		/* It ends in "OVER" and one more word. */
		*strrchr(text, ' ') = '\0';
		text = psprintf("%s %s", text,
						frame_text(&writer->scope, list_nth(step->frames, call->winref - 1)));
		calls = lappend(
			calls, as_column(writer, text, step->input->desc->natts + foreach_current_index(cell)));
	}
	write_list(writer, "functions", calls);
}

/* As it stands in ROWS FROM, which takes calls only. */
static char *
function_text(const Writer *writer, Node *call, TupleDesc result)
{
	bool is_call = IsA(call, FuncExpr) && ((FuncExpr *) call)->funcformat == COERCE_EXPLICIT_CALL;
	StringInfo text = makeStringInfo();

	appendStringInfo(text, is_call ? "%s" : "COALESCE(%s)", sql_text(&writer->scope, call));
	if (get_expr_result_type(call, NULL, NULL) != TYPEFUNC_RECORD)
		return text->data;
	for (int i = 0; i < result->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(result, i);

		appendStringInfo(text, "%s%s %s", i == 0 ? " AS (" : ", ",
						 quote_identifier(NameStr(column->attname)),
						 format_type_with_typemod(column->atttypid, column->atttypmod));
		if (column->attcollation != get_typcollation(column->atttypid))
			appendStringInfo(text, " COLLATE %s", generate_collation_name(column->attcollation));
	}
	return psprintf("%s)", text->data);
}

static void
write_expand(Writer *writer)
{
	int position = writer->step->input->desc->natts;
	List *calls = NIL;
	List *names = NIL;
	ListCell *call;
	ListCell *result;

	forboth(call, writer->step->expressions, result, writer->step->results)
	{
		TupleDesc desc = lfirst(result);

		calls = lappend(calls, function_text(writer, lfirst(call), desc));
		for (int i = 0; i < desc->natts; i++, position++)
			if (!TupleDescAttr(desc, i)->attisdropped)
				names = lappend(names, quoted_name(writer->names, position));
	}
	write_list(writer, "functions", calls);
	write_list(writer, "names", lappend(names, quoted_name(writer->names, position)));
}

char *
step_fields(const QueryPlan *plan, const Step *step, List **names)
{
	Writer writer = {step, names[step->number], scope_of(step, names)};

	initStringInfo(&writer.json);
	switch (step->kind)
	{
		case STEP_SOURCE:
			write_source(&writer, plan);
			break;
		case STEP_SAMPLE:
			appendStringInfo(&writer.json, ", \"percent\": %s, \"seed\": %d",
							 double_to_shortest_decimal(step->percent), step->seed);
			break;
		case STEP_WINDOW:
			write_window(&writer);
			break;
		case STEP_FILTER:
			write_list(&writer, "conditions", as_conditions(&writer, step_conditions(step)));
			break;
		case STEP_PROJECT:
			write_list(&writer, "columns", as_columns(&writer, step->expressions, 0));
			break;
		case STEP_EXPAND:
			write_expand(&writer);
			break;
		case STEP_JOIN:
			write_join(&writer);
			break;
		case STEP_INTERSECT_ALL:
		case STEP_EXCEPT_ALL:
			write_text(&writer, "is_second", input_column(&writer, step->desc->natts));
			break;
		case STEP_AGGREGATE:
			write_aggregate(&writer);
			break;
		case STEP_TOP:
			write_ordering(&writer);
			write_limit(&writer);
			break;
		case STEP_WINDOW_FUNCTIONS:
			write_window_functions(&writer);
			break;
		default:
			break;
	}
	return writer.json.data;
}
