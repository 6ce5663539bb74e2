/* Filter: the changes whose rows satisfy a condition. */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/typcache.h"

#include "engine/columnwise.h"
#include "engine/dispatch.h"
#include "engine/incident.h"
#include "engine/operators.h"

typedef struct Filter
{
	Operator op;
	List *bounds;	 /* Guards on integers: tested first, a column at a time */
	ExprState *rest; /* NULL if the bounds are all of the condition */
	List *formulas;	 /* the same conditions, if all have one */
	Evaluator evaluator;
	Column *columns;
} Filter;

/* A list of rows that is being narrowed in place. */
typedef struct Selection
{
	Filter *filter;
	const Batch *batch;
	int *rows;
	int count;
	int tested;
	int kept;
} Selection;

static void
test_rest(void *arg)
{
	Selection *selection = arg;
	Filter *filter = selection->filter;

	while (selection->tested < selection->count)
	{
		int row = selection->rows[selection->tested++];

		evaluator_load(&filter->evaluator, selection->batch, row);
		if (ExecQualAndReset(filter->rest, filter->evaluator.context))
			selection->rows[selection->kept++] = row;
	}
}

/* If it gives up, the rows that are left in the list have yet to be tested. */
static bool
select_columnwise(Filter *filter, const Batch *batch, int *rows, int *count)
{
	ExprContext *context = filter->evaluator.context;
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	bool is_done = true;

	for (int i = 0; is_done && i < list_length(filter->formulas); i++)
		is_done = formula_select(list_nth(filter->formulas, i), batch, rows, count);
	MemoryContextSwitchTo(caller);
	ResetExprContext(context);
	return is_done;
}

/* Narrows the list of rows in place and returns its new length. */
static int
select_rows(Filter *filter, const Batch *batch, int *rows, int count)
{
	ListCell *cell;

	foreach(cell, filter->bounds)
	{
		Guard bound = *(Guard *) lfirst(cell);
		Column column = batch->columns[bound.column];
		int kept = 0;

		for (int i = 0; i < count; i++)
		{
			int row = rows[i];
			int64 value = DatumGetInt64(column.values[row]);

			rows[kept] = row;
			kept += !column.nulls[row] & (value >= bound.low) & (value <= bound.high);
		}
		count = kept;
	}
	if (filter->rest == NULL)
		return count;
	if (filter->formulas != NIL && suits_columnwise(&filter->op, count) &&
		select_columnwise(filter, batch, rows, &count))
		return count;

	Selection selection = {filter, batch, rows, count};

	while (selection.tested < count)
		try_evaluation(&filter->op, &filter->evaluator, test_rest, &selection);
	return selection.kept;
}

static void
filter_push(Operator *op, const Batch *batch)
{
	Filter *filter = (Filter *) op;
	int rows[BATCH_ROWS];

	for (int from = 0; from < batch->rows; from += BATCH_ROWS)
	{
		int count = Min(batch->rows - from, BATCH_ROWS);
		Batch slice;

		batch_slice(&slice, filter->columns, batch, from, count);
		for (int i = 0; i < count; i++)
			rows[i] = i;
		count = select_rows(filter, &slice, rows, count);
		if (count == batch->rows)
			operator_pass(op, batch);
		else
		{
			batch_gather(op->out, &slice, rows, count);
			operator_send(op);
		}
	}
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

static void
add_bound(Filter *filter, Guard *bound)
{
	ListCell *cell;

	foreach(cell, filter->bounds)
	{
		Guard *known = lfirst(cell);

		if (known->column != bound->column)
			continue;
		known->low = Max(known->low, bound->low);
		known->high = Min(known->high, bound->high);
		return;
	}
	filter->bounds = lappend(filter->bounds, bound);
}

static uint64
width_of(const Guard *guard)
{
	return guard->high < guard->low ? 0 : (uint64) guard->high - (uint64) guard->low;
}

Operator *
filter_create(Operator *input, Expr *condition, Oid time_type)
{
	static const OperatorMethods methods = {.name = "filter", .push = filter_push};
	Filter *filter = operator_create(&methods, sizeof(Filter), input, input->desc);
	Operator *op = &filter->op;
	List *rest = NIL;
	ListCell *cell;

	foreach(cell, make_ands_implicit(expression_planner(condition)))
	{
		Guard *bound = guard_of_comparison(lfirst(cell), input->desc);
		Guard *equality =
			bound == NULL && op->guard == NULL ? as_hash_guard(lfirst(cell), input->desc) : NULL;

		/* A guard is tested first, so that no other condition fails on a row that it turns away. */
		if (bound != NULL)
			add_bound(filter, bound);
		else
			rest = equality != NULL ? lcons(lfirst(cell), rest) : lappend(rest, lfirst(cell));
		if (equality != NULL)
			op->guard = equality;
	}
	foreach(cell, filter->bounds)
		if (op->guard == NULL || width_of(lfirst(cell)) < width_of(op->guard))
			op->guard = lfirst(cell);
	filter->rest = ExecInitQual(rest, NULL);
	foreach(cell, rest)
		filter->formulas = lappend(filter->formulas, formula_create(lfirst(cell), input->desc));
	if (list_member_ptr(filter->formulas, NULL))
		filter->formulas = NIL;
	filter->columns = palloc(sizeof(Column) * input->desc->natts);
	if (rest != NIL)
		evaluator_init(&filter->evaluator, input->desc, time_type);
	return op;
}
