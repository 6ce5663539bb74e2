/*
 * Time slide: holds a stream's rows back until the next boundary of a grid, and gives them that
 * instant. A late row still makes a boundary whose instant is open.
 */
#include "postgres.h"

#include "engine/operators.h"

typedef struct TimeSlide
{
	Operator op;
	Grid grid;
	RowQueue *waiting;
	int64 open_boundary; /* the last one reached, until its instant closes; else TIME_BEGINNING */
	int64 next_boundary;
} TimeSlide;

static void
reach(TimeSlide *slide, int64 time)
{
	if (time < slide->next_boundary || time == TIME_BEGINNING)
		return;

	int64 index = grid_index(&slide->grid, time);

	operator_drain(&slide->op, slide->waiting, slide->waiting->rows, slide->next_boundary, 1);
	slide->open_boundary = grid_boundary(&slide->grid, index);
	slide->next_boundary = grid_boundary(&slide->grid, index + 1);
}

static inline bool
makes_open_boundary(const TimeSlide *slide, const Batch *batch, int row)
{
	return batch->instants[row] == slide->open_boundary && batch->ranks[row] < slide->open_boundary;
}

static void
time_slide_push(Operator *op, const Batch *batch)
{
	TimeSlide *slide = (TimeSlide *) op;

	for (int from = 0, end; from < batch->rows; from = end)
	{
		reach(slide, batch->instants[from]);
		end = from + 1;
		if (makes_open_boundary(slide, batch, from))
		{
			operator_emit(op, batch, from, 1);
			continue;
		}
		while (end < batch->rows && batch->instants[end] < slide->next_boundary &&
			   !makes_open_boundary(slide, batch, end))
			end++;
		row_queue_append(slide->waiting, batch, from, end - from);
	}
}

static void
time_slide_advance(Operator *op, Clock clock)
{
	TimeSlide *slide = (TimeSlide *) op;

	reach(slide, clock.time);
	if (clock.closed)
		slide->open_boundary = TIME_BEGINNING;
}

static void
time_slide_clear(Operator *op, int64 instant)
{
	TimeSlide *slide = (TimeSlide *) op;

	row_queue_clear(slide->waiting);
	slide->open_boundary = slide->next_boundary = TIME_BEGINNING;
}

static int64
time_slide_deadline(Operator *op)
{
	TimeSlide *slide = (TimeSlide *) op;

	return slide->waiting->rows > 0 ? slide->next_boundary : TIME_NEVER;
}

static void
time_slide_persist(Operator *op, Archive *archive)
{
	TimeSlide *slide = (TimeSlide *) op;

	archive_field(archive, slide->open_boundary);
	archive_field(archive, slide->next_boundary);
	row_queue_persist(slide->waiting, archive);
}

Operator *
time_slide_create(Operator *input, Grid grid)
{
	static const OperatorMethods methods = {.name = "time slide",
											.push = time_slide_push,
											.advance = time_slide_advance,
											.clear = time_slide_clear,
											.deadline = time_slide_deadline,
											.persist = time_slide_persist};
	TimeSlide *slide = operator_create(&methods, sizeof(TimeSlide), input, input->desc);

	slide->grid = grid;
	slide->waiting = row_queue_create(input->desc, CHUNK_RANKS, &slide->op.meter->arena);
	slide->open_boundary = slide->next_boundary = TIME_BEGINNING;
	return &slide->op;
}
