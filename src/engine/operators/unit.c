/* Unit: the relation of one row and no columns, which a SELECT without FROM reads. */
#include "postgres.h"

#include "engine/operators.h"

typedef struct Unit
{
	Operator op;
	bool emitted;
} Unit;

static void
unit_flush(Operator *op)
{
	if (!((Unit *) op)->emitted)
		batch_add_row(op->out, TIME_BEGINNING, 1, 0);
	((Unit *) op)->emitted = true;
}

static void
unit_persist(Operator *op, Archive *archive)
{
	archive_field(archive, ((Unit *) op)->emitted);
}

Operator *
unit_create(Graph *graph, TupleDesc desc)
{
	static const OperatorMethods methods = {
		.name = "unit", .flush = unit_flush, .persist = unit_persist};

	return graph_add_operator(graph, &methods, sizeof(Unit), desc);
}
