#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/typcache.h"

#include "engine/condition.h"
#include "engine/incident.h"
#include "engine/infallible.h"

/* A list of rows that is being narrowed in place. */
typedef struct Selection
{
	ExprState *state;
	Evaluator *evaluator;
	const Batch *batch;
	int *rows;
	int count;
	int tested;
	int kept;
} Selection;

static int
select_within(Guard bound, const Batch *batch, int *rows, int count)
{
	Column column = batch->columns[bound.column];
	int kept = 0;

	for (int i = 0; i < count; i++)
	{
		int row = rows[i];
		int64 value = DatumGetInt64(column.values[row]);

		rows[kept] = row;
		kept += !column.nulls[row] & (value >= bound.low) & (value <= bound.high);
	}
	return kept;
}

static void
select_row_by_row(void *arg)
{
	Selection *selection = arg;

	while (selection->tested < selection->count)
	{
		int row = selection->rows[selection->tested++];

		evaluator_load(selection->evaluator, selection->batch, row);
		if (ExecQualAndReset(selection->state, selection->evaluator->context))
			selection->rows[selection->kept++] = row;
	}
}

/* If it gives up, the list is as it was. */
static bool
select_columnwise(Formula *formula, ExprContext *context, const Batch *batch, int *rows, int *count)
{
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	bool is_done = formula_select(formula, batch, rows, count);

	MemoryContextSwitchTo(caller);
	ResetExprContext(context);
	return is_done;
}

int
condition_select(const Condition *condition, const Operator *op, Evaluator *evaluator,
				 const Batch *batch, int *rows, int count)
{
	if (condition->bound != NULL)
		return select_within(*condition->bound, batch, rows, count);
	if (condition->formula != NULL && suits_columnwise(op, count) &&
		select_columnwise(condition->formula, evaluator->context, batch, rows, &count))
		return count;

	Selection selection = {condition->state, evaluator, batch, rows, count};

	if (!condition->can_fail)
		select_row_by_row(&selection);
	while (selection.tested < count)
		try_evaluation(op, evaluator, select_row_by_row, &selection);
	return selection.kept;
}

/* For an equality of a column with a constant, as the column's own type and collation have it. */
static Guard *
as_hash_guard(Expr *clause, TupleDesc input)
{
	if (!is_opclause(clause) || get_rightop(clause) == NULL || !IsA(get_rightop(clause), Const))
		return NULL;

	OpExpr *equality = (OpExpr *) clause;
	Const *constant = (Const *) get_rightop(clause);
	int column = plain_column((Expr *) get_leftop(clause), input);

	if (column < 0 || constant->constisnull)
		return NULL;

	Form_pg_attribute attribute = TupleDescAttr(input, column);

	if (equality->opno != lookup_type_cache(attribute->atttypid, TYPECACHE_EQ_OPR)->eq_opr ||
		equality->inputcollid != attribute->attcollation || contain_leaked_vars((Node *) clause))
		return NULL;

	Key *key = key_create(input, list_make1_int(column), KEY_BY_OPERATOR);
	uint32 hash = (uint32) key_hash_step(0, key->columns,
										 plain_value(attribute, constant->constvalue), false);

	return memcpy(palloc(sizeof(Guard)), &(Guard){column, hash, hash, key}, sizeof(Guard));
}

/* Bounds on one column are one condition. */
static List *
add_bound(List *bounds, Guard *bound, int written)
{
	ListCell *cell;

	foreach(cell, bounds)
	{
		Condition *known = lfirst(cell);

		if (known->bound->column != bound->column)
			continue;
		known->bound->low = Max(known->bound->low, bound->low);
		known->bound->high = Min(known->bound->high, bound->high);
		known->written = bms_add_member(known->written, written);
		return bounds;
	}

	Condition *condition = palloc(sizeof(Condition));

	*condition = (Condition){bms_make_singleton(written), bound};
	return lappend(bounds, condition);
}

static Condition *
compile(Expr *clause, TupleDesc input, int written)
{
	Condition *condition = palloc(sizeof(Condition));

	*condition = (Condition){.written = bms_make_singleton(written),
							 .state = ExecInitQual(list_make1(clause), NULL),
							 .formula = formula_create(clause, input),
							 .can_fail = !cannot_fail((Node *) clause)};
	return condition;
}

static bool
is_false(const Expr *clause)
{
	const Const *constant = (const Const *) clause;

	return IsA(clause, Const) && !constant->constisnull && !DatumGetBool(constant->constvalue);
}

static uint64
width_of(const Guard *guard)
{
	return guard->high < guard->low ? 0 : (uint64) guard->high - (uint64) guard->low;
}

/* A guard comes first, so that no other condition fails on a row that it turns away. */
List *
compile_conditions(Operator *op, List *written)
{
	TupleDesc input = op->desc;
	List *bounds = NIL;
	List *rest = NIL;
	ListCell *whole;
	ListCell *cell;

	foreach(whole, written)
	{
		Expr *planned = expression_planner(lfirst(whole));
		int number = foreach_current_index(whole);

		/* As in PostgreSQL, the others are then never evaluated. */
		if (is_false(planned))
			return list_make1(compile(planned, input, number));
		foreach(cell, make_ands_implicit(planned))
		{
			Guard *bound = guard_of_comparison(lfirst(cell), input);

			if (bound != NULL)
				bounds = add_bound(bounds, bound, number);
			else if (op->guard == NULL && (op->guard = as_hash_guard(lfirst(cell), input)) != NULL)
				rest = lcons(compile(lfirst(cell), input, number), rest);
			else
				rest = lappend(rest, compile(lfirst(cell), input, number));
		}
	}
	foreach(cell, bounds)
	{
		const Guard *bound = ((Condition *) lfirst(cell))->bound;

		if (op->guard == NULL || width_of(bound) < width_of(op->guard))
			op->guard = bound;
	}
	return list_concat(bounds, rest);
}
