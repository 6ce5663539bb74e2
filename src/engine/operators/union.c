/* UNION ALL: the changes of all its inputs. */
#include "postgres.h"

#include "engine/junction.h"
#include "engine/operators.h"

static void
union_receive(Operator *op, int port, const Batch *batch, int from, int end)
{
	operator_emit(op, batch, from, end - from);
}

Operator *
union_create(List *inputs, TupleDesc desc)
{
	static const OperatorMethods methods = {.name = "union",
											.advance = junction_advance,
											.flush = junction_flush,
											.clear = junction_clear};

	return junction_create(&methods, sizeof(Junction), inputs, desc, union_receive);
}
