/* Sink: hands a query's output to its owner. */
#include "postgres.h"

#include "engine/operators.h"

typedef struct Sink
{
	Operator op;
	SinkReceiver receive;
	void *arg;
} Sink;

static void
sink_push(Operator *op, const Batch *batch)
{
	((Sink *) op)->receive(batch, ((Sink *) op)->arg);
}

Operator *
sink_create(Operator *input, SinkReceiver receive, void *arg)
{
	static const OperatorMethods methods = {.name = "sink", .push = sink_push};
	Sink *sink = operator_create(&methods, sizeof(Sink), input, input->desc);

	sink->receive = receive;
	sink->arg = arg;
	return &sink->op;
}
