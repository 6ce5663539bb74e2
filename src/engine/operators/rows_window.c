/* [Rows N]: the N rows admitted last. A row's rank is its number in the stream. */
#include "postgres.h"

#include "engine/operators.h"

typedef struct RowsWindow
{
	Operator op;
	int64 size;
	RowQueue *rows;
	Batch *numbered;
} RowsWindow;

static void
rows_window_push(Operator *op, const Batch *input)
{
	RowsWindow *window = (RowsWindow *) op;
	Batch *batch = window->numbered;
	int64 held = window->rows->rows;

	batch_reset(batch);
	batch_append(batch, input, 0, input->rows);
	for (int row = 0; row < batch->rows; row++)
		batch->ranks[row] = window->rows->appended + row;
	row_queue_append(window->rows, batch, 0, batch->rows);

	for (int from = 0, end; from < batch->rows; from = end)
	{
		end = operator_step_end(op, batch, from);
		held += end - from;
		operator_emit(op, batch, from, end - from);
		operator_drain(op, window->rows, held - window->size, batch->instants[end - 1], -1);
		held = Min(held, window->size);
	}
}

static void
rows_window_clear(Operator *op, int64 instant)
{
	RowQueue *rows = ((RowsWindow *) op)->rows;

	operator_drain(op, rows, rows->rows, instant, -1);
}

static void
rows_window_persist(Operator *op, Archive *archive)
{
	archive_field(archive, ((RowsWindow *) op)->size);
	row_queue_persist(((RowsWindow *) op)->rows, archive);
}

void
rows_window_resize(Operator *op, int64 size, int64 instant)
{
	RowsWindow *window = (RowsWindow *) op;

	window->size = size;
	operator_drain(op, window->rows, window->rows->rows - size, instant, -1);
}

Operator *
rows_window_create(Operator *input, int64 size)
{
	static const OperatorMethods methods = {.name = "rows window",
											.push = rows_window_push,
											.clear = rows_window_clear,
											.persist = rows_window_persist};
	RowsWindow *window = operator_create(&methods, sizeof(RowsWindow), input, input->desc);

	window->size = size;
	window->rows = row_queue_create(input->desc, 0, &window->op.meter->arena);
	window->numbered = batch_create(input->desc);
	return &window->op;
}
