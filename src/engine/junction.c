#include "postgres.h"

#include "engine/junction.h"

typedef struct Port
{
	Operator op;
	Junction *junction;
	int number;
} Port;

/* Rows that are only looked up need wait for nothing but the lookups of earlier instants. */
static bool
must_wait(const Junction *junction, int port, const Batch *batch)
{
	return junction->last_port == NO_PORT || port == junction->last_port ||
		   junction->queues[port]->rows > 0 || batch->instants[batch->rows - 1] > junction->reached;
}

static void
port_push(Operator *op, const Batch *batch)
{
	Port *port = (Port *) op;
	Junction *junction = port->junction;

	if (junction->op.every_instant && must_wait(junction, port->number, batch))
	{
		row_queue_append_briefly(junction->queues[port->number], batch);
		return;
	}
	junction->receive(&junction->op, port->number, batch, 0, batch->rows);
	operator_send(&junction->op);
}

void *
junction_create(const OperatorMethods *methods, Size size, List *inputs, TupleDesc desc,
				JunctionReceiver receive)
{
	static const OperatorMethods port_methods = {.name = "port", .push = port_push};
	Graph *graph = ((Operator *) linitial(inputs))->graph;
	Junction *junction = graph_add_operator(graph, methods, size, desc);

	junction->receive = receive;
	junction->nports = list_length(inputs);
	junction->queues = palloc(sizeof(RowQueue *) * junction->nports);
	junction->last_port = NO_PORT;
	junction->reached = TIME_BEGINNING;
	for (int i = 0; i < junction->nports; i++)
	{
		Operator *input = list_nth(inputs, i);
		Port *port = operator_create(&port_methods, sizeof(Port), input, input->desc);

		port->junction = junction;
		port->number = i;
		junction->queues[i] =
			row_queue_create(input->desc, CHUNK_ALL_HEADERS, &junction->op.meter->arena);
	}
	return junction;
}

static int64
next_instant(RowQueue *queue)
{
	if (queue->rows == 0)
		return TIME_NEVER;

	Batch *front = row_queue_front(queue);

	return front->instants[queue->next];
}

/* Passes on all that waits, but of the last port only the rows before a time. */
static void
release(Junction *junction, int64 last_port_before)
{
	for (;;)
	{
		int port = NO_PORT;
		int64 earliest = TIME_NEVER;
		int64 second = TIME_NEVER;

		for (int i = 0; i < junction->nports; i++)
		{
			int64 instant = next_instant(junction->queues[i]);

			if (i == junction->last_port && instant >= last_port_before)
				continue;
			if (instant < earliest ||
				(instant == earliest && port == junction->last_port && port != NO_PORT))
			{
				second = earliest;
				earliest = instant;
				port = i;
			}
			else
				second = Min(second, instant);
		}
		if (port == NO_PORT)
			return;

		RowQueue *queue = junction->queues[port];
		Batch *front = row_queue_front(queue);
		int64 through = port == junction->last_port ? Min(second, last_port_before) - 1 : second;
		int end = queue->next + 1;

		while (end < front->rows && front->instants[end] <= through)
			end++;
		junction->receive(&junction->op, port, front, queue->next, end);
		row_queue_pop(queue, end - queue->next);
		if (end == front->rows)
			operator_send(&junction->op);
	}
}

void
junction_advance(Operator *op, Clock clock)
{
	Junction *junction = (Junction *) op;

	junction->reached = clock.time + clock.closed;
	release(junction, junction->reached);
}

void
junction_flush(Operator *op)
{
	release((Junction *) op, TIME_BEGINNING);
}

void
junction_clear(Operator *op, int64 instant)
{
	release((Junction *) op, TIME_NEVER);
	((Junction *) op)->reached = TIME_BEGINNING;
}

void
junction_persist(Operator *op, Archive *archive)
{
	Junction *junction = (Junction *) op;

	if (junction->last_port != NO_PORT)
		row_queue_persist(junction->queues[junction->last_port], archive);
}
