#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "engine/join_route.h"

typedef struct Router
{
	JoinRow row;
	const JoinSpec *spec;
	List *conditions;
	List *indexes; /* KnownIndexes */
	int start;
	Bitmapset *reached; /* the inputs that are in the row by now */
} Router;

typedef struct KnownIndex
{
	int input;
	List *columns;
	List *limits;
	JoinIndex *index;
} KnownIndex;

static Bitmapset *
inputs_used(const Router *router, Node *expression)
{
	Bitmapset *used = NULL;
	ListCell *cell;

	foreach(cell, pull_var_clause(expression, 0))
		for (int i = 0; i < router->row.ninputs; i++)
			if (list_member_int(router->row.inputs[i].cells, lfirst_node(Var, cell)->varattno - 1))
				used = bms_add_member(used, i);
	return used;
}

/* Which end of the key is the target's, if the other has been reached? Else -1. */
static int
target_end(const Router *router, const JoinKey *key, int target)
{
	for (int end = 0; end < 2; end++)
		if (key->inputs[end] == target && bms_is_member(key->inputs[!end], router->reached))
			return end;
	return -1;
}

/* The one with the most equalities to those reached. */
static int
next_target(const Router *router)
{
	int best = -1;
	int most = -1;
	ListCell *cell;

	for (int i = 0; i < router->row.ninputs; i++)
	{
		int keys = 0;

		if (bms_is_member(i, router->reached))
			continue;
		foreach(cell, router->spec->keys)
			keys += target_end(router, lfirst(cell), i) >= 0;
		if (keys > most)
		{
			best = i;
			most = keys;
		}
	}
	return best;
}

static List *
candidate_limits(const Router *router, int target)
{
	List *candidates = NIL;
	ListCell *cell;

	foreach(cell, router->spec->inequalities)
		for (int end = 0; end < 2; end++)
		{
			JoinInequality *inequality = lfirst(cell);

			if (inequality->inputs[end] != target ||
				!bms_is_member(inequality->inputs[!end], router->reached))
				continue;

			BandLimit *candidate = palloc(sizeof(BandLimit));

			*candidate =
				(BandLimit){inequality->operands[end], inequality->operands[!end], end == 0};
			candidates = lappend(candidates, candidate);
		}
	return candidates;
}

/* Two limits are likeliest to be narrow if they close in on one value from both ends. */
static int
narrowness(const BandLimit *a, const BandLimit *b)
{
	if (a->is_upper == b->is_upper)
		return 0;
	return 1 + (equal(a->stored, b->stored) || equal(a->probing, b->probing));
}

static List *
choose_limits(const Router *router, int target)
{
	List *candidates = candidate_limits(router, target);
	List *chosen = candidates;
	int best = -1;
	ListCell *a;
	ListCell *b;

	foreach(a, candidates)
		for_each_from(b, candidates, foreach_current_index(a) + 1)
			if (narrowness(lfirst(a), lfirst(b)) > best)
			{
				best = narrowness(lfirst(a), lfirst(b));
				chosen = list_make2(lfirst(a), lfirst(b));
			}
	return chosen;
}

/* An operand belongs to one inequality, and so tells its limit. */
static bool
same_limits(const List *a, const List *b)
{
	for (int i = 0; i < list_length(a) && i < list_length(b); i++)
		if (((BandLimit *) list_nth(a, i))->stored != ((BandLimit *) list_nth(b, i))->stored)
			return false;
	return list_length(a) == list_length(b);
}

static JoinIndex *
index_for(Router *router, int target, List *columns)
{
	List *limits = choose_limits(router, target);
	KnownIndex *known;
	ListCell *cell;

	foreach(cell, router->indexes)
	{
		known = lfirst(cell);
		if (known->input == target && equal(known->columns, columns) &&
			same_limits(known->limits, limits))
			return known->index;
	}
	known = palloc(sizeof(KnownIndex));
	*known = (KnownIndex){target, columns, limits,
						  join_side_index(router->row.inputs[target].side, columns, limits,
										  router->row.evaluator.context)};
	router->indexes = lappend(router->indexes, known);
	return known->index;
}

static void
add_keys(Router *router, Probe *probe, int target)
{
	const JoinInput *inputs = router->row.inputs;
	List *indexed = NIL; /* the target's columns, each once */
	List *hashed = NIL;
	List *own = NIL;
	List *compared = NIL;
	ListCell *cell;

	foreach(cell, router->spec->keys)
	{
		JoinKey *key = lfirst(cell);
		int end = target_end(router, key, target);

		if (end < 0)
			continue;
		compared = lappend_int(compared, list_nth_int(inputs[target].cells, key->columns[end]));
		probe->sources = lappend_int(
			probe->sources, list_nth_int(inputs[key->inputs[!end]].cells, key->columns[!end]));
		if (list_member_int(indexed, key->columns[end]))
			continue;
		indexed = lappend_int(indexed, key->columns[end]);
		hashed = lappend_int(hashed, llast_int(probe->sources));
		if (key->inputs[!end] == router->start)
			own = lappend_int(own, key->columns[!end]);
	}
	probe->index = index_for(router, target, indexed);
	probe->key = key_create(router->row.cells->desc, compared, KEY_BY_OPERATOR);
	if (list_length(own) == list_length(hashed))
		probe->hashes = join_side_hashes(inputs[router->start].side, own);
	probe->hashed = key_create(router->row.cells->desc, hashed, KEY_BY_OPERATOR);
}

/* Takes from "pending" the positions of the conditions whose inputs have been reached. */
static void
add_conditions(const Router *router, Probe *probe, List **pending)
{
	List *exact = NIL;
	ListCell *cell;

	foreach(cell, *pending)
	{
		Expr *condition = list_nth(router->conditions, lfirst_int(cell));

		if (!bms_is_subset(inputs_used(router, (Node *) condition), router->reached))
			continue;
		condition = expression_planner(condition);
		if (list_member_int(router->spec->tentative, lfirst_int(cell)))
			probe->tentative = lappend(probe->tentative, ExecInitExpr(condition, NULL));
		else
			exact = lappend(exact, condition);
		*pending = foreach_delete_current(*pending, cell);
	}
	probe->condition = ExecInitQual(exact, NULL);
}

static void
add_route(Router *router, int start)
{
	Probe **link = &router->row.inputs[start].route;
	List *pending = NIL;

	for (int i = 0; i < list_length(router->conditions); i++)
		pending = lappend_int(pending, i);
	router->start = start;
	router->reached = bms_make_singleton(start);
	for (int target; (target = next_target(router)) >= 0; link = &(*link)->next)
	{
		CHECK_FOR_INTERRUPTS();
		*link = palloc0(sizeof(Probe));
		(*link)->target = &router->row.inputs[target];
		add_keys(router, *link, target);
		router->reached = bms_add_member(router->reached, target);
		add_conditions(router, *link, &pending);
	}
}

/* One row whose values are the slot's. */
static Batch *
alias_cells(TupleDesc desc, const TupleTableSlot *slot, const List *cells)
{
	Batch *batch = batch_create(desc);

	batch_add_row(batch, 0, 1, 0);
	for (int i = 0; i < desc->natts; i++)
		batch->columns[i] = (Column){slot->tts_values + list_nth_int(cells, i),
									 slot->tts_isnull + list_nth_int(cells, i)};
	return batch;
}

static TupleDesc
lay_out(JoinRow *row, List *inputs, List *widths)
{
	int next_output = 0;
	int next_key = 0;
	int total = 0;

	for (int i = 0; i < row->ninputs; i++)
	{
		row->inputs[i].width = list_nth_int(widths, i);
		next_key += row->inputs[i].width;
		total += ((Operator *) list_nth(inputs, i))->desc->natts;
	}

	TupleDesc desc = CreateTemplateTupleDesc(total);

	for (int i = 0; i < row->ninputs; i++)
	{
		JoinInput *input = &row->inputs[i];
		TupleDesc own = ((Operator *) list_nth(inputs, i))->desc;

		for (int column = 0; column < own->natts; column++)
		{
			input->cells =
				lappend_int(input->cells, column < input->width ? next_output++ : next_key++);
			TupleDescCopyEntry(desc, (AttrNumber) (llast_int(input->cells) + 1), own,
							   (AttrNumber) (column + 1));
		}
	}
	return desc;
}

/* If one input only probes, the others have nothing to probe, and get no route. */
JoinRow
join_row_create(List *inputs, const JoinSpec *spec, List *conditions, TupleDesc output)
{
	JoinRow row = {.ninputs = list_length(inputs),
				   .inputs = palloc0(sizeof(JoinInput) * list_length(inputs))};
	TupleDesc desc = lay_out(&row, inputs, spec->widths);
	ListCell *cell;

	evaluator_init(&row.evaluator, desc, INT8OID);
	row.cells = alias_cells(desc, row.evaluator.slot, all_columns(desc));
	row.evaluator.batch = row.output = alias_cells(output, row.evaluator.slot, all_columns(output));
	row.evaluator.row = 0;
	for (int i = 0; i < row.ninputs; i++)
	{
		JoinInput *input = &row.inputs[i];

		input->row =
			alias_cells(((Operator *) list_nth(inputs, i))->desc, row.evaluator.slot, input->cells);
		input->preserved = spec->type == JOIN_FULL || (spec->type == JOIN_LEFT && i == 0);
		input->side = join_side_create(input->row, input->preserved);
	}
	foreach(cell, spec->keys)
		for (int end = 0; end < 2 && !((JoinKey *) lfirst(cell))->nulls_match; end++)
		{
			JoinKey *key = lfirst(cell);
			JoinInput *input = &row.inputs[key->inputs[end]];

			input->not_null = list_append_unique_int(input->not_null, key->columns[end]);
		}

	Router router = {row, spec, conditions};

	for (int i = 0; i < row.ninputs; i++)
		if (spec->probing_side < 0 || spec->probing_side == i)
			add_route(&router, i);
	return row;
}
