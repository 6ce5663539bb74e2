/* Restamp: the IStream of a relation that only grows. Each row's timestamp becomes its instant. */
#include "postgres.h"

#include "engine/operators.h"

static void
restamp_push(Operator *op, const Batch *batch)
{
	Batch stamped = *batch;

	stamped.ranks = batch->instants;
	operator_pass(op, &stamped);
}

Operator *
restamp_create(Operator *input)
{
	static const OperatorMethods methods = {.name = "restamp", .push = restamp_push};

	return operator_create(&methods, sizeof(Operator), input, input->desc);
}
