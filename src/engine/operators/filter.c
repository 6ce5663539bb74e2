/*
 * Filter: the changes whose rows satisfy all of a list of conditions.
 *
 * Now and then it tries each condition by itself on a few rows, and sorts them by the share of rows
 * rejected for each nanosecond. A condition that can fail keeps its place, and none moves past it.
 * So it meets the same rows in every order, and the order need not be recorded for a replay.
 */
#include "postgres.h"

#include "engine/condition.h"
#include "engine/operators.h"

#define TRIAL_ROWS 128

/* Rows between trials: as many as make a trial this small a part of the work, within limits. */
#define WORK_PER_TRIAL 50
#define MIN_TRIAL_SPACING 4096
#define MAX_TRIAL_SPACING 65536

/* Reading the clock costs as much as testing a few rows, so of short lists only some are timed. */
#define MIN_TIMED_ROWS 256
#define TIMED_ONE_IN 32

typedef struct Filter
{
	Operator op;
	List *conditions;  /* in the present order */
	int64 until_trial; /* rows; 0 or less during one */
	int64 tried_rows;
	uint32 selections;
	Evaluator evaluator;
	Column *columns;
} Filter;

static Condition *
condition_at(const Filter *filter, int place)
{
	return list_nth(filter->conditions, place);
}

/* May it change places with a neighbour? */
static bool
can_move(const Filter *filter, int place)
{
	return !condition_at(filter, place)->can_fail &&
		   ((place > 0 && !condition_at(filter, place - 1)->can_fail) ||
			(place + 1 < list_length(filter->conditions) &&
			 !condition_at(filter, place + 1)->can_fail));
}

static int
select_and_tally(Filter *filter, Condition *condition, Tally *tally, bool is_timed,
				 const Batch *batch, int *rows, int count)
{
	int64 start = is_timed ? monotonic_nanoseconds() : 0;
	int kept = condition_select(condition, &filter->op, &filter->evaluator, batch, rows, count);

	tally->rows += count;
	tally->rejected += count - kept;
	if (is_timed)
	{
		tally->timed_rows += count;
		tally->nanoseconds += monotonic_nanoseconds() - start;
	}
	return kept;
}

/*
 * Tests the conditions from "place" up to the next that can fail, each on the same few of the rows.
 * In the course of the work, each sees only what those before it have passed.
 */
static void
try_conditions(Filter *filter, int place, const Batch *batch, const int *rows, int count)
{
	int size = Min(count, TRIAL_ROWS);
	int sample[TRIAL_ROWS];

	for (; place < list_length(filter->conditions) && can_move(filter, place); place++)
	{
		Condition *condition = condition_at(filter, place);

		/* Neighbours, since an even stride could fall in step with a pattern in the data. */
		memcpy(sample, rows + filter->selections * TRIAL_ROWS % (count - size + 1),
			   sizeof(int) * size);
		select_and_tally(filter, condition, &condition->trial, true, batch, sample, size);
	}
}

static void
judge_trial(Condition *condition)
{
	Tally trial = condition->trial;
	double cost = (double) (trial.nanoseconds + 1) / (double) trial.rows;

	/* The process may have lost the CPU, so a cost rises only by steps. */
	condition->cost = condition->cost > 0 ? Min(cost, 2 * condition->cost) : cost;
	condition->payoff = (double) trial.rejected / (double) trial.rows / condition->cost;
}

/* An insertion sort, in which equals keep their order. */
static void
sort_conditions(Filter *filter)
{
	for (int next = 1; next < list_length(filter->conditions); next++)
		for (int place = next; place > 0; place--)
		{
			Condition *earlier = condition_at(filter, place - 1);
			Condition *later = condition_at(filter, place);

			if (earlier->can_fail || later->can_fail || earlier->payoff >= later->payoff)
				break;
			lfirst(list_nth_cell(filter->conditions, place - 1)) = later;
			lfirst(list_nth_cell(filter->conditions, place)) = earlier;
		}
}

static void
end_trial(Filter *filter)
{
	double trial_cost = 0;
	double first_cost = 0;
	ListCell *cell;

	foreach(cell, filter->conditions)
		if (((Condition *) lfirst(cell))->trial.rows > 0)
			judge_trial(lfirst(cell));
	sort_conditions(filter);
	foreach(cell, filter->conditions)
	{
		Condition *condition = lfirst(cell);

		trial_cost += condition->cost * TRIAL_ROWS;
		first_cost = first_cost > 0 ? first_cost : condition->cost;
		condition->trial = (Tally){0};
	}

	double spacing = first_cost > 0 ? WORK_PER_TRIAL * trial_cost / first_cost : 0;

	filter->until_trial = (int64) Max(Min(spacing, MAX_TRIAL_SPACING), MIN_TRIAL_SPACING);
}

/* Narrows the list of rows in place and returns its new length. */
static int
select_rows(Filter *filter, const Batch *batch, int *rows, int count)
{
	bool is_timed = filter->selections++ % TIMED_ONE_IN == 0 || count >= MIN_TIMED_ROWS;
	bool is_trial = filter->until_trial <= 0;

	filter->until_trial -= count;
	for (int place = 0; place < list_length(filter->conditions) && count > 0; place++)
	{
		Condition *condition = condition_at(filter, place);

		if (is_trial && (place == 0 || condition_at(filter, place - 1)->can_fail))
			try_conditions(filter, place, batch, rows, count);
		count = select_and_tally(filter, condition, &condition->work,
								 is_timed || condition->work.rows == 0, batch, rows, count);
	}
	if (is_trial && (filter->tried_rows += batch->rows) >= TRIAL_ROWS)
	{
		filter->tried_rows = 0;
		end_trial(filter);
	}
	return count;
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

/* Planning may have split the condition, or made it one with others, or done away with it. */
ConditionCounters
filter_measured(const Operator *op, int written)
{
	ConditionCounters counters = {0};
	ListCell *cell;

	foreach(cell, ((const Filter *) op)->conditions)
	{
		const Condition *condition = lfirst(cell);
		Tally work = condition->work;

		if (!bms_is_member(written, condition->written))
			continue;
		if (counters.place == 0)
			counters = (ConditionCounters){foreach_current_index(cell) + 1};
		counters.rows_in = Max(counters.rows_in, work.rows);
		counters.rejected += work.rejected;
		if (work.timed_rows > 0)
			counters.nanoseconds +=
				(int64) ((double) work.nanoseconds * (double) work.rows / (double) work.timed_rows);
	}
	return counters;
}

Operator *
filter_create(Operator *input, List *conditions, Oid time_type)
{
	static const OperatorMethods methods = {.name = "filter", .push = filter_push};
	Filter *filter = operator_create(&methods, sizeof(Filter), input, input->desc);
	bool evaluates = false;

	filter->conditions = compile_conditions(&filter->op, conditions);
	filter->until_trial = PG_INT64_MAX;
	for (int place = 0; place < list_length(filter->conditions); place++)
	{
		evaluates |= condition_at(filter, place)->bound == NULL;
		if (can_move(filter, place))
			filter->until_trial = 0;
	}
	filter->columns = palloc(sizeof(Column) * input->desc->natts);
	if (evaluates)
		evaluator_init(&filter->evaluator, input->desc, time_type);
	return &filter->op;
}
