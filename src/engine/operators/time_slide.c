/*
 * Time slide: holds a stream's rows back until the next boundary of a grid, and gives them that
 * instant. A late row still makes a boundary whose instant is open.
 */
#include "postgres.h"

#include "engine/incident.h"
#include "engine/operators.h"

typedef struct TimeSlide
{
	Operator op;
	Grid grid;
	Span range;
	RowQueue *waiting;
	int64 boundary; /* the last one reached */
	bool is_open;	/* its instant has not closed */
	int64 next_boundary;
	int64 cut;		   /* off the range */
	int64 wanted_from; /* rows from the boundary up to this will be in no window */
} TimeSlide;

static Span
range_of(const TimeSlide *slide)
{
	return (Span){slide->range.months, slide->range.days, slide->range.ticks - slide->cut};
}

static void
find_wanted(TimeSlide *slide)
{
	slide->wanted_from = slide->boundary;
	if (slide->cut == 0 || slide->next_boundary == TIME_BEGINNING)
		return;

	int64 start = grid_window_start(&slide->grid, grid_index(&slide->grid, slide->next_boundary),
									range_of(slide));

	slide->wanted_from = Max(slide->boundary, start);
}

static void
reach(TimeSlide *slide, int64 time)
{
	if (time < slide->next_boundary || time == TIME_BEGINNING)
		return;

	int64 index = grid_index(&slide->grid, time);

	operator_drain(&slide->op, slide->waiting, slide->waiting->rows, slide->next_boundary, 1);
	slide->boundary = grid_boundary(&slide->grid, index);
	slide->is_open = true;
	slide->next_boundary = grid_boundary(&slide->grid, index + 1);
	find_wanted(slide);
}

/* For a row from before the last boundary. The first window that covers it may be final. */
static void
take_late_row(TimeSlide *slide, const Batch *batch, int row)
{
	bool makes_boundary = slide->is_open && batch->instants[row] == slide->boundary;
	int64 first = grid_index(&slide->grid, batch->ranks[row]) + 1;

	if (grid_window_start(&slide->grid, first, range_of(slide)) <= batch->ranks[row] &&
		!(makes_boundary && grid_boundary(&slide->grid, first) == slide->boundary))
		report_late_row(&slide->op, batch, row);
	if (makes_boundary)
		operator_emit(&slide->op, batch, row, 1);
	else
		row_queue_append(slide->waiting, batch, row, 1);
}

static void
time_slide_push(Operator *op, const Batch *batch)
{
	TimeSlide *slide = (TimeSlide *) op;

	for (int from = 0, end; from < batch->rows; from = end)
	{
		reach(slide, batch->instants[from]);
		end = from + 1;
		if (batch->ranks[from] < slide->wanted_from)
		{
			if (batch->ranks[from] < slide->boundary)
				take_late_row(slide, batch, from);
			continue;
		}
		while (end < batch->rows && batch->instants[end] < slide->next_boundary &&
			   batch->ranks[end] >= slide->wanted_from)
			end++;
		row_queue_append(slide->waiting, batch, from, end - from);
	}
}

static void
time_slide_advance(Operator *op, Clock clock)
{
	TimeSlide *slide = (TimeSlide *) op;

	reach(slide, clock.time);
	slide->is_open &= !clock.closed;
}

static void
time_slide_clear(Operator *op, int64 instant)
{
	TimeSlide *slide = (TimeSlide *) op;

	row_queue_clear(slide->waiting);
	slide->boundary = slide->next_boundary = slide->wanted_from = TIME_BEGINNING;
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

	archive_field(archive, slide->boundary);
	archive_field(archive, slide->is_open);
	archive_field(archive, slide->next_boundary);
	archive_field(archive, slide->cut);
	archive_field(archive, slide->wanted_from);
	row_queue_persist(slide->waiting, archive);
}

void
time_slide_shrink(Operator *op, int64 cut)
{
	((TimeSlide *) op)->cut = cut;
	find_wanted((TimeSlide *) op);
}

Operator *
time_slide_create(Operator *input, Grid grid, Span range)
{
	static const OperatorMethods methods = {.name = "time slide",
											.push = time_slide_push,
											.advance = time_slide_advance,
											.clear = time_slide_clear,
											.deadline = time_slide_deadline,
											.persist = time_slide_persist};
	TimeSlide *slide = operator_create(&methods, sizeof(TimeSlide), input, input->desc);

	slide->grid = grid;
	slide->range = range;
	slide->waiting = row_queue_create(input->desc, CHUNK_RANKS, &slide->op.meter->arena);
	slide->boundary = slide->next_boundary = slide->wanted_from = TIME_BEGINNING;
	return &slide->op;
}
