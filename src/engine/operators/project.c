/* Project: each change, with a list of expressions over its row in place of the row. */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "utils/memutils.h"

#include "engine/incident.h"
#include "engine/operators.h"

/* Rows are passed on early when their values, and the garbage made for them, reach this size. */
#define MAX_RESULT_BYTES ((Size) 4 * 1024 * 1024)

typedef struct Target
{
	int column;			   /* the input column that is passed through, or -1 */
	ExprState *expression; /* otherwise */
} Target;

typedef struct Project
{
	Operator op;
	Target *targets;
	bool computes;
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
		bool skips_next =
			project->computes && !try_evaluation(op, &project->evaluator, compute, &stretch);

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
	for (int i = 0; i < desc->natts; i++)
	{
		Expr *expression = expression_planner(list_nth(expressions, i));

		project->targets[i].column = plain_column(expression, input->desc);
		if (project->targets[i].column < 0)
		{
			project->targets[i].expression = ExecInitExpr(expression, NULL);
			project->computes = true;
		}
	}
	if (project->computes)
		evaluator_init(&project->evaluator, input->desc, time_type);
	return &project->op;
}
