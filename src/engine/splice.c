#include "postgres.h"

#include "utils/memutils.h"

#include "engine/dispatch.h"
#include "engine/splice.h"

bool
meters_match(const Meter *a, const Meter *b)
{
	ListCell *ours;
	ListCell *theirs;

	forboth(ours, a->operators, theirs, b->operators)
	{
		const Operator *op = lfirst(ours);
		const Operator *other = lfirst(theirs);

		if (op->methods != other->methods ||
			(a->holds_state && op->every_instant != other->every_instant))
			return false;
	}
	return list_length(a->operators) == list_length(b->operators) && a->may_skip == b->may_skip;
}

Operator *
operator_twin(Operator *op)
{
	ListCell *cell;

	foreach(cell, op->meter->twin != NULL ? op->meter->operators : NIL)
		if (lfirst(cell) == op)
			return list_nth(op->meter->twin->operators, foreach_current_index(cell));
	return op;
}

void
graph_absorb(Graph *host, Graph *guest)
{
	MemoryContext caller = MemoryContextSwitchTo(host->context);
	List *moved = list_copy_tail(guest->meters, 1);
	ListCell *cell;

	foreach(cell, moved)
		if (((Meter *) lfirst(cell))->holds_state)
			MemoryContextSetParent(((Meter *) lfirst(cell))->context, host->context);
	host->meters = list_concat(host->meters, moved);
	guest->meters = list_truncate(guest->meters, 1);
	list_free(moved);
	foreach(cell, guest->operators)
	{
		Operator *op = lfirst(cell);

		op->graph = host;
		if (op->meter->twin != NULL)
		{
			op->input = NULL;
			continue;
		}
		graph_enlist(host, op);
		if (op->input != NULL && op->input->meter->twin != NULL)
			operator_connect(op, operator_twin(op->input));
	}
	MemoryContextSwitchTo(caller);
}

void
graph_release(Graph *graph, Meter *meter)
{
	Meter *home = meter->home;
	ListCell *cell;

	if (--meter->users > 0)
		return;
	foreach(cell, meter->operators)
	{
		Operator *op = lfirst(cell);

		if (op->input != NULL)
		{
			op->input->consumers = list_delete_ptr(op->input->consumers, op);
			dispatch_forget(op->input);
		}
		dispatch_forget(op);
		graph->operators = list_delete_ptr(graph->operators, op);
		graph->timed = list_delete_ptr(graph->timed, op);
	}
	graph->meters = list_delete_ptr(graph->meters, meter);
	arena_free_all(&meter->arena);
	if (meter->holds_state)
		MemoryContextDelete(meter->context);
	if (home != NULL)
		graph_release(graph, home);
}
