/*
 * Any aggregate with a storable state, over rows that never leave or with an exact inverse: only
 * the state is kept.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/accumulator.h"
#include "engine/aggregates/arguments.h"
#include "engine/aggregates/memo.h"
#include "engine/aggregates/support.h"

typedef struct Running
{
	Accumulator accumulator;
	Arguments arguments;
	Support *support;
	Form_pg_attribute result_type;
} Running;

typedef struct RunningState
{
	Transition transition; /* has no context until it is first needed */
	Memo result;
} RunningState;

/* An internal state can be freed only by deleting a context of its own. */
static MemoryContext
context_for_state(Running *running)
{
	if (!running->support->is_internal)
		return running->accumulator.context;
	return AllocSetContextCreate(running->accumulator.context, "stream aggregate state",
								 ALLOCSET_SMALL_SIZES);
}

static Transition *
transition_of(Running *running, RunningState *state)
{
	if (state->transition.context == NULL)
		state->transition = transition_start(running->support, context_for_state(running));
	return &state->transition;
}

static void
update_running(Accumulator *accumulator, char **groups, const Batch *batch, int from, int end)
{
	Running *running = (Running *) accumulator;
	MemoryContext caller = MemoryContextSwitchTo(running->support->scratch);

	for (int row = from; row < end; row++)
	{
		RunningState *state = (RunningState *) (groups[row - from] + accumulator->offset);

		if (!arguments_take(&running->arguments, batch, row))
			continue;
		memo_forget(&state->result, running->result_type);
		(batch->weights[row] > 0 ? transition_advance : transition_retreat)(
			running->support, transition_of(running, state), running->arguments.row);
		MemoryContextReset(running->support->scratch);
	}
	MemoryContextSwitchTo(caller);
}

static Datum
finalize_running(Accumulator *accumulator, void *pointer, bool *isnull)
{
	Running *running = (Running *) accumulator;
	RunningState *state = pointer;

	if (!state->result.known)
	{
		Support *support = running->support;
		MemoryContext caller = MemoryContextSwitchTo(support->scratch);
		NullableDatum partial = transition_partial(support, transition_of(running, state));

		memo_set(&state->result, running->result_type, partial_finish(support, partial),
				 accumulator->context);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(support->scratch);
	}
	*isnull = state->result.isnull;
	return state->result.value;
}

static void
release_running(Accumulator *accumulator, void *pointer)
{
	Running *running = (Running *) accumulator;
	RunningState *state = pointer;

	memo_forget(&state->result, running->result_type);
	if (state->transition.context == accumulator->context)
		transition_release(running->support, &state->transition);
	else if (state->transition.context != NULL)
		MemoryContextDelete(state->transition.context);
}

static void
persist_running(Accumulator *accumulator, void *pointer, Archive *archive)
{
	Running *running = (Running *) accumulator;
	Support *support = running->support;
	RunningState *state = pointer;
	MemoryContext caller = MemoryContextSwitchTo(support->scratch);
	Memo partial = {0};

	if (!archive->loading)
		memo_set(&partial, support->partial_type,
				 transition_partial(support, transition_of(running, state)), support->scratch);
	MemoryContextSwitchTo(caller);
	memo_persist(&partial, support->partial_type, archive);
	if (archive->loading)
	{
		MemoryContextSwitchTo(support->scratch);
		state->transition =
			transition_resume(support, memo_get(&partial), context_for_state(running));
		MemoryContextSwitchTo(caller);
	}
	memo_forget(&partial, support->partial_type);
	MemoryContextReset(support->scratch);
	archive_field(archive, state->transition.awaits_first);
	memo_persist(&state->result, running->result_type, archive);
}

AggregateCall
running_call(const Aggref *aggref, TupleDesc input)
{
	static const AccumulatorMethods methods = {sizeof(RunningState), update_running,
											   release_running, persist_running};
	Running *running = (Running *) accumulator_create(&methods, sizeof(Running));

	arguments_init(&running->arguments, aggref, input);
	running->support = support_create(running->arguments.aggref);
	running->result_type = attribute_of_type(aggref->aggtype);
	return (AggregateCall){&running->accumulator, finalize_running};
}
