/* The network that leads to a query, for Graphviz. Nodes go by OID; names occur only in labels. */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "catalog/internal.h"
#include "explain/explain.h"

#define WRAP_AFTER_BYTES 30
#define MAX_DETAIL_CHARACTERS 300

typedef struct Drawing
{
	StringInfo nodes;
	StringInfo edges; /* they come last, as one would draw its ends into a cluster */
	List *drawn;	  /* OIDs of relations */
	List *definitions;
} Drawing;

static void draw_relation(Drawing *drawing, Oid relation);

/* Graphviz reads backslash escapes and HTML entities within quotes. */
static char *
label_text(const char *text)
{
	StringInfo label = makeStringInfo();
	int line_start = 0;

	for (const char *next = text; *next != '\0'; next++)
		if (*next == '\n' || (*next == ' ' && label->len - line_start >= WRAP_AFTER_BYTES))
		{
			appendStringInfoString(label, "\\n");
			line_start = label->len;
		}
		else if (*next == '"' || *next == '\\')
			appendStringInfo(label, "\\%c", *next);
		else if (*next == '&')
			appendStringInfoString(label, "&amp;");
		else if ((unsigned char) *next < ' ') /* SVG has no way to hold these */
			appendStringInfoChar(label, ' ');
		else
			appendStringInfoChar(label, *next);
	return label->data;
}

static char *
shortened(const char *detail)
{
	int length = pg_mbcharcliplen(detail, (int) strlen(detail), MAX_DETAIL_CHARACTERS);

	return psprintf("%s%s", pnstrdup(detail, length), detail[length] != '\0' ? "..." : "");
}

/* A query's last step stands for the query, so that an edge can start there without its plan. */
static char *
step_node(Oid query, List *steps, int number)
{
	return number == list_length(steps) ? psprintf("r%u", query)
										: psprintf("r%u_%d", query, number);
}

static void
draw_step(Drawing *drawing, Oid query, List *steps, const ExplainedStep *step)
{
	char *node = step_node(query, steps, step->number);
	ListCell *cell;

	appendStringInfo(drawing->nodes, "    %s [label=\"#%d %s", node, step->number, step->kind);
	if (step->detail != NULL)
		appendStringInfo(drawing->nodes, "\\n%s", label_text(shortened(step->detail)));
	appendStringInfo(drawing->nodes, "\\n%s\"];\n", step_counters_text(step));
	foreach(cell, step->inputs)
		appendStringInfo(drawing->edges, "  %s -> %s;\n", step_node(query, steps, lfirst_int(cell)),
						 node);
	if (OidIsValid(step->relation))
		appendStringInfo(drawing->edges, "  r%u -> %s;\n", step->relation, node);
}

static void
draw_outputs(Drawing *drawing, const QueryDefinition *definition)
{
	Oid query = definition->query;

	if (OidIsValid(definition->into_table))
	{
		draw_relation(drawing, definition->into_table);
		appendStringInfo(drawing->edges, "  r%u -> r%u [style=dashed];\n", query,
						 definition->into_table);
	}
	if (definition_notifies(definition))
	{
		appendStringInfo(drawing->nodes, "  n%u [shape=note, label=\"notify\\n%s\"];\n", query,
						 label_text(NameStr(definition->channel)));
		appendStringInfo(drawing->edges, "  r%u -> n%u [style=dashed];\n", query, query);
	}
}

static void
draw_query(Drawing *drawing, Oid query, List *steps)
{
	QueryDefinition *definition = definition_get(query);
	ListCell *cell;

	appendStringInfo(drawing->nodes, "  subgraph cluster_%u {\n    label=\"%s\";\n", query,
					 label_text(qualified_name(query)));
	foreach(cell, steps)
		draw_step(drawing, query, steps, lfirst(cell));
	appendStringInfoString(drawing->nodes, "  }\n");
	foreach(cell, definition->inputs)
		draw_relation(drawing, lfirst_oid(cell));
	draw_outputs(drawing, definition);
}

/* A stream, a table, or a query that the role may not read. */
static void
draw_closed(Drawing *drawing, Oid relation)
{
	const char *look = is_query(relation)	 ? "shape=box3d, fillcolor=gray85, label=\"query"
					   : is_stream(relation) ? "shape=ellipse, fillcolor=lightblue, label=\"stream"
											 : "shape=cylinder, fillcolor=wheat, label=\"table";
	ListCell *cell;

	appendStringInfo(drawing->nodes, "  r%u [%s\\n%s\"];\n", relation, look,
					 label_text(qualified_name(relation)));
	foreach(cell, drawing->definitions)
	{
		QueryDefinition *writer = lfirst(cell);

		if (writer->into_table == relation && may_read(writer->query))
			draw_relation(drawing, writer->query);
	}
}

static void
draw_relation(Drawing *drawing, Oid relation)
{
	if (list_member_oid(drawing->drawn, relation))
		return;
	check_stack_depth();
	drawing->drawn = lappend_oid(drawing->drawn, relation);

	List *steps = explain_steps(relation, false);

	if (steps != NIL)
		draw_query(drawing, relation, steps);
	else
		draw_closed(drawing, relation);
}

char *
explain_as_dot(Oid query, List *steps)
{
	Drawing drawing = {makeStringInfo(), makeStringInfo(), list_make1_oid(query),
					   definition_list()};

	draw_query(&drawing, query, steps);
	return psprintf("digraph network {\n"
					"  graph [fontname=Helvetica, labeljust=r, ranksep=0.25, style=filled, "
					"color=gray70, fillcolor=gray96];\n"
					"  node [fontname=Helvetica, fontsize=10, shape=box, style=filled, "
					"fillcolor=white];\n"
					"%s%s}",
					drawing.nodes->data, drawing.edges->data);
}
