/*
 * The boxes that take one row at a time: filter, map, drop and group by. Under RStream with [Now],
 * a subquery sees its tables as they are when the row comes, and the planner drops the window.
 */
#include "postgres.h"

#include "rewrite/rewriteManip.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/varlena.h"

#include "api/box.h"
#include "catalog/internal.h"
#include "compat.h"
#include "cql/analyze.h"

#define ROUTES_HINT "Write ARRAY['hot', 'value > 90', 'other', 'true']."

typedef struct Route
{
	const char *key;
	TextArgument predicate;
} Route;

typedef struct RouteName
{
	const char *key;
	Datum name;
} RouteName;

SQL_FUNCTION(stream_box_filter)
{
	BoxInput input = box_input(box_argument(fcinfo, BOX_INPUT, "input"));
	TextArgument predicate = box_argument(fcinfo, 2, "predicate");
	Draft *draft = draft_create();

	check_expression(predicate, FRAGMENT_SUBQUERIES);
	draft_write(draft, "SELECT RStream(*) FROM ");
	box_write_input(draft, &input);
	draft_write(draft, " [Now] WHERE ");
	draft_copy(draft, predicate);
	PG_RETURN_OID(box_create(fcinfo, 3, draft));
}

static void
refuse_aggregates(const char *text, void *arg)
{
	Cql *cql = cql_begin(text);
	Query *select = linitial_node(RangeTblEntry, cql->query->rtable)->subquery;

	if (select->hasAggs)
		ereport(
			ERROR,
			(errcode(ERRCODE_GROUPING_ERROR), errmsg("an aggregate is not allowed here"),
			 errhint("Use stream.box_tumble(), stream.box_slide() or stream.box_latch()."),
			 parser_errposition(cql->pstate, locate_agg_of_level((Node *) select->targetList, 0))));
	cql_end(cql);
}

SQL_FUNCTION(stream_box_map)
{
	BoxInput input = box_input(box_argument(fcinfo, BOX_INPUT, "input"));
	TextArgument list = box_argument(fcinfo, 2, "select_list");
	Draft *draft = draft_create();

	check_select_list(list, FRAGMENT_SUBQUERIES | FRAGMENT_STARS);
	draft_write(draft, "SELECT RStream(");
	draft_copy(draft, list);
	draft_write(draft, ") FROM ");
	box_write_input(draft, &input);
	draft_write(draft, " [Now]");
	draft_use(draft, refuse_aggregates, NULL);
	PG_RETURN_OID(box_create(fcinfo, 3, draft));
}

SQL_FUNCTION(stream_box_drop)
{
	BoxInput input = box_input(box_argument(fcinfo, BOX_INPUT, "input"));
	TextArgument argument = box_argument(fcinfo, 2, "percent");
	double percent = PG_GETARG_FLOAT8(2);
	Draft *draft = draft_create();

	if (!(percent >= 0 && percent <= 100))
		refuse_argument(argument, psprintf("%s is not from 0 to 100", argument.text),
						"30 drops three rows in ten.");
	draft_write(draft, "SELECT * FROM ");
	box_write_input(draft, &input);
	draft_write(draft, " Sample(%.15g)", 100 - percent);
	PG_RETURN_OID(box_create(fcinfo, 3, draft));
}

static List *
array_strings(Datum array, TextArgument argument, const char *hint)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List *strings = NIL;
	Datum element;
	bool isnull;

	while (array_iterate(iterator, &element, &isnull))
	{
		if (isnull)
			refuse_argument(argument, "it has a NULL", hint);
		strings = lappend(strings, TextDatumGetCString(element));
	}
	if (strings == NIL)
		refuse_argument(argument, "it is empty", hint);
	return strings;
}

static void
parse_array(const char *text, void *array)
{
	*(Datum *) array = OidInputFunctionCall(F_ARRAY_IN, (char *) text, TEXTOID, -1);
}

/* An array in quotes comes as text. */
static List *
input_names(TextArgument argument)
{
	Datum array;

	if (argument.text[strspn(argument.text, " \t\n")] != '{' && argument.text[0] != '[')
		return list_make1((char *) argument.text);
	argument_check("", argument, parse_array, &array);
	return array_strings(array, argument, "Give a stream's name, or an array of them.");
}

static List *
read_inputs(TextArgument argument)
{
	List *inputs = NIL;
	List *seen = NIL;
	ListCell *cell;
	ListCell *column;

	foreach(cell, input_names(argument))
	{
		BoxInput *input = palloc(sizeof(BoxInput));

		*input = box_input((TextArgument){argument.name, lfirst(cell)});
		if (list_member_oid(seen, input->relation))
			refuse_argument(argument, psprintf("it has \"%s\" twice", input->name),
							"Name each stream once.");
		seen = lappend_oid(seen, input->relation);
		inputs = lappend(inputs, input);
		foreach(column, ((BoxInput *) linitial(inputs))->columns)
			box_column(input, lfirst(column), argument);
		foreach(column, input->columns)
			box_column(linitial(inputs), lfirst(column), argument);
	}
	return inputs;
}

/* Their columns are matched by name. */
static void
write_inputs(Draft *draft, List *inputs)
{
	const BoxInput *first = linitial(inputs);
	ListCell *cell;

	if (list_length(inputs) == 1)
	{
		box_write_input(draft, first);
		return;
	}
	foreach(cell, inputs)
	{
		draft_write(draft, "%s", lfirst(cell) == first ? "(" : " UNION ALL ");
		draft_render(draft, first->argument,
					 psprintf("SELECT %s FROM %s", quoted_list(first->columns),
							  qualified_name(((BoxInput *) lfirst(cell))->relation)));
	}
	draft_write(draft, ") AS input");
}

static Route *
read_route(TextArgument argument, const char *key, const char *predicate, List *earlier)
{
	Route *route = palloc(sizeof(Route));
	List *names;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(key), '.', &names) || list_length(names) != 1)
		refuse_argument(argument, psprintf("key \"%s\" is not a name", key), ROUTES_HINT);
	*route = (Route){
		linitial(names),
		{psprintf("%s, at key \"%s\"", argument.name, (char *) linitial(names)), predicate}};
	foreach(cell, earlier)
		if (strcmp(((Route *) lfirst(cell))->key, route->key) == 0)
			refuse_argument(argument, psprintf("it has key \"%s\" twice", route->key),
							"Join the two predicates with OR.");
	check_expression(route->predicate, FRAGMENT_SUBQUERIES);
	return route;
}

static List *
read_routes(FunctionCallInfo fcinfo)
{
	TextArgument argument = box_argument(fcinfo, 2, "routes");
	List *strings = array_strings(PG_GETARG_DATUM(2), argument, ROUTES_HINT);
	List *routes = NIL;

	if (list_length(strings) % 2 != 0)
		refuse_argument(argument, "its last key has no predicate", ROUTES_HINT);
	for (int i = 0; i < list_length(strings); i += 2)
		routes = lappend(
			routes, read_route(argument, list_nth(strings, i), list_nth(strings, i + 1), routes));
	return routes;
}

static void
add_key_to_name(const char *text, void *arg)
{
	RouteName *result = arg;
	RangeVar *name = relation_name(text);
	char *longer = psprintf("%s_%s", name->relname, result->key);

	if (strlen(longer) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_NAME_TOO_LONG),
						errmsg("\"%s\" is longer than %d bytes", longer, NAMEDATALEN - 1),
						errhint("Shorten it, or the key in routes.")));
	result->name = CStringGetTextDatum(quote_qualified_identifier(name->schemaname, longer));
}

static Datum
name_for_route(TextArgument argument, const Route *route)
{
	RouteName result = {route->key};

	argument_check("", argument, add_key_to_name, &result);
	return result.name;
}

/* CASE keeps a row that an earlier route took from the later predicates, which it might fail. */
static Draft *
draft_route(List *inputs, List *routes, const Route *route)
{
	Draft *draft = draft_create();
	ListCell *cell;

	draft_write(draft, "SELECT RStream(*) FROM ");
	write_inputs(draft, inputs);
	draft_write(draft, " [Now] WHERE CASE");
	foreach(cell, routes)
	{
		draft_write(draft, " WHEN (");
		draft_copy(draft, ((Route *) lfirst(cell))->predicate);
		draft_write(draft, ") THEN %s", lfirst(cell) == route ? "true" : "false");
		if (lfirst(cell) == route)
			break;
	}
	draft_write(draft, " END");
	return draft;
}

SQL_FUNCTION(stream_box_group_by)
{
	const int first_option = 3;
	TextArgument name = box_argument(fcinfo, BOX_NAME, "name");
	TextArgument table = box_optional_argument(fcinfo, first_option, "into_table");
	List *inputs = read_inputs(box_argument(fcinfo, BOX_INPUT, "input"));
	List *routes = read_routes(fcinfo);
	FunctionCallInfo call = palloc(SizeForFunctionCallInfo(PG_NARGS()));
	ArrayBuildState *created = NULL;
	ListCell *cell;

	memcpy(call, fcinfo, SizeForFunctionCallInfo(PG_NARGS()));
	foreach(cell, routes)
	{
		call->args[BOX_NAME].value = name_for_route(name, lfirst(cell));
		if (table.text != NULL && table.text[0] != '\0')
			call->args[first_option].value = name_for_route(table, lfirst(cell));

		Oid query = box_create(call, first_option, draft_route(inputs, routes, lfirst(cell)));

		created = accumArrayResult(created, ObjectIdGetDatum(query), false, REGCLASSOID,
								   CurrentMemoryContext);
	}
	return makeArrayResult(created, CurrentMemoryContext);
}
