/* Project: each change, with a list of expressions over its row in place of the row. */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "utils/memutils.h"

#include "engine/columnwise.h"
#include "engine/incident.h"
#include "engine/operators.h"

typedef struct Target
{
	int column;			   /* the input column that is passed through, or -1 */
	ExprState *expression; /* otherwise */
	Formula *formula;	   /* the same, or NULL */
} Target;

typedef struct Project
{
	Operator op;
	Target *targets;
	bool computes;
	bool has_formulas;	 /* for all that it computes */
	int columnwise_rows; /* how many it takes at once, so that their values fit */
	Evaluator evaluator;
	Batch *results;
	Column *columns;
} Project;

typedef struct Stretch
{
	Project *project;
	const Batch *batch;
	int from;
	int count; /* the rows that have been computed */
} Stretch;

/* Returns false if the values would take too much room. */
static bool
compute_columnwise(Project *project, const Batch *batch, int from, int count)
{
	ExprContext *context = project->evaluator.context;
	TupleDesc desc = project->op.desc;
	int rows[BATCH_ROWS];
	Batch slice;
	bool fits = true;

	ResetExprContext(context);
	batch_reserve(project->results, count);

	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);

	batch_slice(&slice, palloc(sizeof(Column) * batch->desc->natts), batch, from, count);
	for (int row = 0; row < count; row++)
		rows[row] = row;
	for (int i = 0; fits && i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		Column result = project->results->columns[i];
		Column found;

		if (project->targets[i].column >= 0)
			continue;
		fits = formula_evaluate(project->targets[i].formula, &slice, rows, count, &found);
		for (int row = 0; fits && row < count; row++)
		{
			result.nulls[row] = found.nulls[row];
			result.values[row] = found.nulls[row] ? 0 : plain_value(attribute, found.values[row]);
		}
	}
	MemoryContextSwitchTo(caller);
	return fits;
}

static bool
try_columnwise(Stretch *stretch)
{
	Project *project = stretch->project;
	int count = Min(stretch->batch->rows - stretch->from, project->columnwise_rows);

	if (!project->has_formulas || !suits_columnwise(&project->op, count))
		return false;
	if (!compute_columnwise(project, stretch->batch, stretch->from, count))
	{
		project->columnwise_rows = count / 2;
		return false;
	}
	stretch->count = count;
	return true;
}

/* Row by row, until their values reach MAX_RESULT_BYTES. */
static void
compute(void *arg)
{
	Stretch *stretch = arg;
	Project *project = stretch->project;
	const Batch *batch = stretch->batch;
	ExprContext *context = project->evaluator.context;
	TupleDesc desc = project->op.desc;
	int from = stretch->from;

	ResetExprContext(context);
	batch_reserve(project->results, batch->rows - from);

	MemoryContext memory = context->ecxt_per_tuple_memory;
	MemoryContext caller = MemoryContextSwitchTo(memory);

	for (int count = 0; from + count < batch->rows && memory->mem_allocated < MAX_RESULT_BYTES;
		 stretch->count = ++count)
	{
		evaluator_load(&project->evaluator, batch, from + count);
		for (int i = 0; i < desc->natts; i++)
		{
			if (project->targets[i].column >= 0)
				continue;

			Column result = project->results->columns[i];
			Datum value =
				ExecEvalExpr(project->targets[i].expression, context, &result.nulls[count]);

			result.values[count] =
				result.nulls[count] ? 0 : plain_value(TupleDescAttr(desc, i), value);
		}
	}
	MemoryContextSwitchTo(caller);
}

static void
project_push(Operator *op, const Batch *batch)
{
	Project *project = (Project *) op;

	for (int from = 0, next; from < batch->rows; from = next)
	{
		Stretch stretch = {project, batch, from, project->computes ? 0 : batch->rows};
		bool skips_next = project->computes && !try_columnwise(&stretch) &&
						  !try_evaluation(op, &project->evaluator, compute, &stretch);

		next = from + stretch.count + skips_next;

		Batch output = {.desc = op->desc,
						.rows = stretch.count,
						.columns = project->columns,
						.instants = batch->instants + from,
						.weights = batch->weights + from,
						.ranks = batch->ranks + from};

		for (int i = 0; i < op->desc->natts; i++)
		{
			int column = project->targets[i].column;

			output.columns[i] = column < 0 ? project->results->columns[i]
										   : (Column){batch->columns[column].values + from,
													  batch->columns[column].nulls + from};
		}
		operator_pass(op, &output);
	}
}

Operator *
project_create(Operator *input, List *expressions, TupleDesc desc, Oid time_type)
{
	static const OperatorMethods methods = {.name = "project", .push = project_push};
	Project *project = operator_create(&methods, sizeof(Project), input, desc);

	project->targets = palloc0(sizeof(Target) * desc->natts);
	project->columns = palloc(sizeof(Column) * desc->natts);
	project->results = batch_create(desc);
	project->has_formulas = true;
	project->columnwise_rows = BATCH_ROWS;
	for (int i = 0; i < desc->natts; i++)
	{
		Expr *expression = expression_planner(list_nth(expressions, i));

		project->targets[i].column = plain_column(expression, input->desc);
		if (project->targets[i].column < 0)
		{
			project->targets[i].expression = ExecInitExpr(expression, NULL);
			project->targets[i].formula = formula_create(expression, input->desc);
			project->has_formulas &= project->targets[i].formula != NULL;
			project->computes = true;
		}
	}
	if (project->computes)
		evaluator_init(&project->evaluator, input->desc, time_type);
	return &project->op;
}
