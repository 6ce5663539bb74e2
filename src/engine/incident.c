#include "postgres.h"

#include "utils/memutils.h"

#include "engine/incident.h"
#include "engine/subtransaction.h"

typedef struct Test
{
	ExprState *condition;
	ExprContext *context;
	bool passed;
} Test;

static void
report(const Incident *incident)
{
	const Graph *graph = incident->op->graph;

	if (graph->report != NULL)
		graph->report(incident, graph->supervisor);
}

void
report_late_row(const Operator *op, const Batch *batch, int row)
{
	report(&(Incident){op, batch, row});
}

/* Lists, among the errors, a row at which a limit has cut the results short. */
void
report_limit(const Operator *op, const Batch *batch, int row, char *message)
{
	ErrorData error = {.sqlerrcode = ERRCODE_PROGRAM_LIMIT_EXCEEDED, .message = message};

	report(&(Incident){op, batch, row, &error});
}

/* The others say nothing about the row, and might not recur when it leaves. */
static bool
follows_from_values(const ErrorData *error)
{
	static const int circumstances[] = {
		ERRCODE_CONNECTION_EXCEPTION,	ERRCODE_TRANSACTION_ROLLBACK,
		ERRCODE_INSUFFICIENT_RESOURCES, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		ERRCODE_OPERATOR_INTERVENTION,	ERRCODE_SYSTEM_ERROR,
		ERRCODE_INTERNAL_ERROR};

	for (int i = 0; i < lengthof(circumstances); i++)
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == circumstances[i])
			return false;
	return ERRCODE_TO_CATEGORY(error->sqlerrcode) !=
			   ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		   error->sqlerrcode == ERRCODE_SYNTAX_ERROR;
}

/* A row that fails as it leaves has failed as it entered, and was left out then. */
bool
try_evaluation(const Operator *op, Evaluator *evaluator, void (*work)(void *arg), void *arg)
{
	if (!op->meter->may_skip)
	{
		work(arg);
		return true;
	}

	ErrorData *error = try_subtransaction(work, arg, true);

	if (error == NULL)
		return true;

	bool enters = evaluator->batch->weights[evaluator->row] > 0;

	if (!follows_from_values(error) || (enters && !op->graph->skips_errors))
		ReThrowError(error);
	if (enters)
		report(&(Incident){op, evaluator->batch, evaluator->row, error});
	FreeErrorData(error);
	return false;
}

static void
run_test(void *arg)
{
	Test *test = arg;

	test->passed = ExecQualAndReset(test->condition, test->context);
}

/* For a row that the evaluator has loaded. Where many are tested at once, try them together. */
bool
row_passes(const Operator *op, Evaluator *evaluator, ExprState *condition)
{
	Test test = {condition, evaluator->context};

	return try_evaluation(op, evaluator, run_test, &test) && test.passed;
}
