/* Row slide: holds a stream's rows back until every Mth arrival, and gives them its instant. */
#include "postgres.h"

#include "engine/operators.h"

typedef struct RowSlide
{
	Operator op;
	int64 step;
	RowQueue *waiting;
} RowSlide;

static void
row_slide_push(Operator *op, const Batch *batch)
{
	RowSlide *slide = (RowSlide *) op;
	int from = 0;

	while (slide->waiting->rows + batch->rows - from >= slide->step)
	{
		int count = (int) (slide->step - slide->waiting->rows);
		int64 instant = batch->instants[from + count - 1];

		operator_drain(op, slide->waiting, slide->waiting->rows, instant, 1);
		operator_emit_at(op, batch, from, count, instant, 1);
		from += count;
	}
	row_queue_append(slide->waiting, batch, from, batch->rows - from);
}

static void
row_slide_clear(Operator *op, int64 instant)
{
	row_queue_clear(((RowSlide *) op)->waiting);
}

static void
row_slide_persist(Operator *op, Archive *archive)
{
	row_queue_persist(((RowSlide *) op)->waiting, archive);
}

Operator *
row_slide_create(Operator *input, int64 step)
{
	static const OperatorMethods methods = {.name = "row slide",
											.push = row_slide_push,
											.clear = row_slide_clear,
											.persist = row_slide_persist};
	RowSlide *slide = operator_create(&methods, sizeof(RowSlide), input, input->desc);

	slide->step = step;
	slide->waiting = row_queue_create(input->desc, CHUNK_RANKS, &slide->op.meter->arena);
	return &slide->op;
}
