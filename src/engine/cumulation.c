#include "postgres.h"

#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "engine/aggregates/support.h"
#include "engine/cumulation.h"
#include "engine/expression.h"

#define RESULT 0
#define PARTIAL 1

struct Cumulation
{
	Support *support;
	bool includes_peers;
	Evaluator evaluator;
	List *arguments; /* ExprStates */
	ExprState *filter;
	Batch *row; /* of the arguments' values */

	/* The run at hand. The value of a NULL partial tells whether it awaits its first input. */
	Transition transition;
	MemoryContext state;
	Batch *rows;
	int finished; /* those that have their result */
};

static Aggref *
as_aggregate(const WindowFunc *function)
{
	Aggref *aggref = makeNode(Aggref);
	ListCell *cell;

	aggref->aggfnoid = function->winfnoid;
	aggref->aggtype = function->wintype;
	aggref->aggcollid = function->wincollid;
	aggref->inputcollid = function->inputcollid;
	aggref->aggkind = AGGKIND_NORMAL;
	foreach(cell, function->args)
		aggref->aggargtypes = lappend_oid(aggref->aggargtypes, exprType(lfirst(cell)));
	return aggref;
}

/* Each row keeps a state, and a user's that goes by reference might hold all the rows before it. */
static bool
has_small_partials(const Aggref *aggref)
{
	FormData_pg_aggregate definition = aggregate_definition(aggref->aggfnoid);

	if (definition.aggfinalmodify != AGGMODIFY_READ_ONLY || !has_partials(aggref))
		return false;
	return aggref->aggfnoid < FirstGenbkiObjectId ||
		   (get_typbyval(definition.aggtranstype) &&
			get_typtype(definition.aggtranstype) != TYPTYPE_PSEUDO);
}

Cumulation *
cumulation_create(const WindowFunc *function, const WindowClause *frame, TupleDesc input)
{
	int options = frame->frameOptions;
	Aggref *aggref = as_aggregate(function);

	/* With no order, all rows are peers and share one value. */
	if (frame->orderClause == NIL && !(options & FRAMEOPTION_ROWS))
		return NULL;
	if (!(options & FRAMEOPTION_START_UNBOUNDED_PRECEDING) ||
		!(options & FRAMEOPTION_END_CURRENT_ROW) || (options & FRAMEOPTION_EXCLUSION) ||
		!has_small_partials(aggref))
		return NULL;

	Cumulation *cumulation = palloc0(sizeof(Cumulation));
	TupleDesc desc = CreateTemplateTupleDesc(2);

	cumulation->support = support_create(aggref);
	cumulation->includes_peers = !(options & FRAMEOPTION_ROWS);
	evaluator_init(&cumulation->evaluator, input, INT8OID);
	cumulation->arguments =
		ExecInitExprList((List *) expression_planner((Expr *) function->args), NULL);
	if (function->aggfilter != NULL)
		cumulation->filter =
			ExecInitQual(list_make1(expression_planner(function->aggfilter)), NULL);
	cumulation->row = batch_create(ExecTypeFromExprList(function->args));
	batch_add_row(cumulation->row, 0, 1, 0);
	cumulation->state =
		AllocSetContextCreate(CurrentMemoryContext, "stream cumulation", ALLOCSET_DEFAULT_SIZES);
	TupleDescInitEntry(desc, RESULT + 1, NULL, function->wintype, -1, 0);
	TupleDescInitEntry(desc, PARTIAL + 1, NULL, cumulation_partial_type(cumulation)->atttypid, -1,
					   0);
	cumulation->rows = batch_create(desc);
	return cumulation;
}

Form_pg_attribute
cumulation_partial_type(const Cumulation *cumulation)
{
	return cumulation->support->partial_type;
}

void
cumulation_begin(Cumulation *cumulation, const NullableDatum *partial)
{
	Support *support = cumulation->support;

	if (partial == NULL)
		cumulation->transition = transition_start(support, cumulation->state);
	else
	{
		cumulation->transition = transition_resume(support, *partial, cumulation->state);
		cumulation->transition.awaits_first = partial->isnull && DatumGetBool(partial->value);
	}
}

static void
advance(Cumulation *cumulation, RowValues row)
{
	ExprContext *context = cumulation->evaluator.context;
	TupleTableSlot *slot = cumulation->evaluator.slot;
	Column *column = cumulation->row->columns;
	ListCell *cell;

	for (int i = 0; i < slot->tts_tupleDescriptor->natts - 1; i++)
	{
		slot->tts_values[i] = row.values[i];
		slot->tts_isnull[i] = row.nulls[i];
	}
	if (!ExecQual(cumulation->filter, context))
		return;
	foreach(cell, cumulation->arguments)
	{
		column->values[0] = ExecEvalExpr(lfirst(cell), context, column->nulls);
		column++;
	}
	transition_advance(cumulation->support, &cumulation->transition, cumulation->row);
}

static inline void
put(Cumulation *cumulation, int column, int number, NullableDatum value)
{
	cumulation->rows->columns[column].values[number] = value.value;
	cumulation->rows->columns[column].nulls[number] = value.isnull;
}

static inline NullableDatum
get(const Cumulation *cumulation, int column, int64 number)
{
	return (NullableDatum){cumulation->rows->columns[column].values[number],
						   cumulation->rows->columns[column].nulls[number]};
}

void
cumulation_add(Cumulation *cumulation, RowValues row, bool is_last_peer)
{
	ExprContext *context = cumulation->evaluator.context;
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	bool ends_frame = is_last_peer || !cumulation->includes_peers;
	int number = batch_add_row(cumulation->rows, 0, 1, 0);

	advance(cumulation, row);

	NullableDatum partial = transition_partial(cumulation->support, &cumulation->transition);

	put(cumulation, RESULT, number,
		ends_frame ? partial_finish(cumulation->support, partial)
				   : (NullableDatum){.isnull = true});
	if (partial.isnull)
		partial.value = BoolGetDatum(cumulation->transition.awaits_first);
	put(cumulation, PARTIAL, number, partial);
	batch_own_values(cumulation->rows, number);
	while (ends_frame && cumulation->finished <= number)
		put(cumulation, RESULT, cumulation->finished++, get(cumulation, RESULT, number));
	MemoryContextSwitchTo(caller);
	ResetExprContext(context);
}

void
cumulation_end(Cumulation *cumulation)
{
	batch_reset(cumulation->rows);
	cumulation->finished = 0;
	MemoryContextReset(cumulation->state);
}

NullableDatum
cumulation_result(const Cumulation *cumulation, int64 number)
{
	return get(cumulation, RESULT, number);
}

NullableDatum
cumulation_partial(const Cumulation *cumulation, int64 number)
{
	return get(cumulation, PARTIAL, number);
}
