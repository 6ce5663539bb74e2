/*
 * Any aggregate that can combine, over rows that leave. A group's rows form a binary trie by their
 * arrival numbers, whose leaves are panes of a few rows and whose nodes remember partials. A change
 * costs one pane and one path, and nothing is ever subtracted. The trie's shape follows from the
 * numbers present, so rounding depends neither on batching nor on checkpoints.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "engine/accumulator.h"
#include "engine/aggregates/kept_rows.h"
#include "engine/aggregates/memo.h"
#include "engine/aggregates/support.h"
#include "engine/pool.h"

#define PANE_ROWS 32

typedef struct Panes
{
	Accumulator accumulator;
	Arguments arguments;
	Support *support;
	Form_pg_attribute result_type;
	int64 arrivals; /* in all groups, as batching decides whether an emptied group starts anew */
} Panes;

/* Neighbouring rows. More than a pane's worth are halved at the first bit in which they differ. */
typedef struct PaneNode
{
	KeptRow *first;
	int64 rows;
	int bit;
	struct PaneNode *halves[2];
	Memo partial;
} PaneNode;

typedef struct PanesState
{
	KeptRows rows;
	PaneNode *root;
	Memo result;
} PanesState;

static int
first_difference(const KeptRow *a, const KeptRow *b)
{
	return pg_leftmost_one_pos64(a->number ^ b->number);
}

static int
half_for(const PaneNode *node, const KeptRow *row)
{
	return (int) (row->number >> node->bit) & 1;
}

static PaneNode *
create_node(Panes *panes, KeptRow *first, int64 rows)
{
	PaneNode *node = pool_alloc(panes->accumulator.context, sizeof(PaneNode));

	*node = (PaneNode){.first = first, .rows = rows};
	return node;
}

static void
free_node(Panes *panes, PaneNode *node)
{
	memo_forget(&node->partial, panes->support->partial_type);
	pool_free(node);
}

static void
split_pane(Panes *panes, KeptRows *rows, PaneNode *node, const KeptRow *last)
{
	KeptRow *middle = node->first;
	int64 before = 0;

	node->bit = first_difference(node->first, last);
	for (; half_for(node, middle) == 0; before++)
		middle = kept_rows_next(rows, middle);
	node->halves[0] = create_node(panes, node->first, before);
	node->halves[1] = create_node(panes, middle, node->rows - before);
}

/* Returns what takes the node's place once it has the row, which is newer than its others. */
static PaneNode *
with_row(Panes *panes, KeptRows *rows, PaneNode *node, KeptRow *row)
{
	if (node == NULL)
		return create_node(panes, row, 1);
	if (node->rows > PANE_ROWS && first_difference(node->first, row) > node->bit)
	{
		PaneNode *fork = create_node(panes, node->first, node->rows + 1);

		fork->bit = first_difference(node->first, row);
		fork->halves[0] = node;
		fork->halves[1] = create_node(panes, row, 1);
		return fork;
	}
	memo_forget(&node->partial, panes->support->partial_type);
	node->rows++;
	if (node->rows == PANE_ROWS + 1)
		split_pane(panes, rows, node, row);
	else if (node->rows > PANE_ROWS)
		node->halves[1] = with_row(panes, rows, node->halves[1], row);
	return node;
}

/* Returns what takes the node's place once the row is gone. */
static PaneNode *
without_row(Panes *panes, KeptRows *rows, PaneNode *node, KeptRow *row)
{
	PaneNode *heir = node;

	memo_forget(&node->partial, panes->support->partial_type);
	if (node->first == row)
		node->first = kept_rows_next(rows, row);
	node->rows--;
	if (node->rows == 0)
		heir = NULL;
	else if (node->rows == PANE_ROWS)
	{
		free_node(panes, node->halves[0]);
		free_node(panes, node->halves[1]);
	}
	else if (node->rows > PANE_ROWS)
	{
		int half = half_for(node, row);

		node->halves[half] = without_row(panes, rows, node->halves[half], row);
		if (node->halves[half] == NULL)
			heir = node->halves[!half];
	}
	if (heir != node)
		free_node(panes, node);
	return heir;
}

static void
remove_row(Panes *panes, PanesState *state, KeptRow *row)
{
	state->root = without_row(panes, &state->rows, state->root, row);
	kept_rows_remove(&panes->arguments, row);
}

static void
update_panes(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Panes *panes = (Panes *) accumulator;

	for (int row = from; row < end; row++)
	{
		PanesState *state = (PanesState *) (groups[row - from] + accumulator->offset);

		if ((row - from) % ROW_SET_STRIDE == 0)
			arguments_prefetch(&panes->arguments, batch, row, Min(end - row, ROW_SET_STRIDE),
							   groups + (row - from),
							   accumulator->offset + offsetof(PanesState, rows));
		if (!arguments_take(&panes->arguments, batch, row))
			continue;
		memo_forget(&state->result, panes->result_type);
		if (batch->weights[row] > 0)
			state->root =
				with_row(panes, &state->rows, state->root,
						 kept_rows_add(&state->rows, &panes->arguments, panes->arrivals++));
		else
			remove_row(panes, state, kept_rows_find(&state->rows, &panes->arguments));
	}
}

static NullableDatum
fold_rows(Panes *panes, KeptRows *rows, KeptRow *row, int64 count)
{
	Transition transition = transition_start(panes->support, CurrentMemoryContext);

	for (; count > 0; count--, row = kept_rows_next(rows, row))
	{
		arguments_recall(&panes->arguments, row->twins);
		transition_advance(panes->support, &transition, panes->arguments.row);
	}
	return transition_partial(panes->support, &transition);
}

/* Works in the scratch context, which it resets. */
static NullableDatum
partial_of(Panes *panes, KeptRows *rows, PaneNode *node)
{
	Support *support = panes->support;

	if (node == NULL)
		return fold_rows(panes, rows, NULL, 0);
	if (node->partial.known)
		return memo_get(&node->partial);

	NullableDatum partial = node->rows <= PANE_ROWS
								? fold_rows(panes, rows, node->first, node->rows)
								: partial_combine(support, partial_of(panes, rows, node->halves[0]),
												  partial_of(panes, rows, node->halves[1]));

	memo_set(&node->partial, support->partial_type, partial, panes->accumulator.context);
	MemoryContextReset(support->scratch);
	return memo_get(&node->partial);
}

static Datum
finalize_panes(Accumulator *accumulator, void *pointer, bool *isnull)
{
	Panes *panes = (Panes *) accumulator;
	PanesState *state = pointer;

	if (!state->result.known)
	{
		MemoryContext caller = MemoryContextSwitchTo(panes->support->scratch);
		NullableDatum partial = partial_of(panes, &state->rows, state->root);

		memo_set(&state->result, panes->result_type, partial_finish(panes->support, partial),
				 accumulator->context);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(panes->support->scratch);
	}
	*isnull = state->result.isnull;
	return state->result.value;
}

static void
release_panes(Accumulator *accumulator, void *pointer)
{
	Panes *panes = (Panes *) accumulator;
	PanesState *state = pointer;

	memo_forget(&state->result, panes->result_type);
	while (state->root != NULL)
		remove_row(panes, state, kept_rows_next(&state->rows, NULL));
}

static void
persist_panes(Accumulator *accumulator, void *pointer, Archive *archive)
{
	Panes *panes = (Panes *) accumulator;
	PanesState *state = pointer;

	kept_rows_persist(&state->rows, &panes->arguments, archive);
	memo_persist(&state->result, panes->result_type, archive);
	for (KeptRow *row = NULL; archive->loading && (row = kept_rows_next(&state->rows, row));)
		state->root = with_row(panes, &state->rows, state->root, row);
}

static void
persist_arrivals(Accumulator *accumulator, Archive *archive)
{
	archive_field(archive, ((Panes *) accumulator)->arrivals);
}

AggregateCall
panes_call(const Aggref *aggref, TupleDesc input)
{
	static const AccumulatorMethods methods = {sizeof(PanesState), update_panes, release_panes,
											   persist_panes, persist_arrivals};
	Panes *panes = (Panes *) accumulator_create(&methods, sizeof(Panes));

	arguments_init(&panes->arguments, aggref, input);
	kept_rows_prepare(&panes->arguments);
	panes->support = support_create(panes->arguments.aggref);
	panes->result_type = attribute_of_type(aggref->aggtype);
	return (AggregateCall){&panes->accumulator, finalize_panes};
}
