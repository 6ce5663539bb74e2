/*
 * Pulse: watches a window or a table, and notes the query's instants for an RStream, which filters
 * and groups might hide them from. They are the times at which the window changes, and the slide
 * boundaries at which it holds rows.
 */
#include "postgres.h"

#include "engine/operators.h"

/* The instants first, first + 1, ... last; on the grid, those boundaries by number. */
typedef struct Beat
{
	int64 first;
	int64 last;
} Beat;

typedef struct Pulse
{
	Operator op;
	Grid slide;
	bool slides;
	int64 held;			 /* rows in the window */
	int64 noted_through; /* the last boundary noted, by number */
	Beat *beats;
	int head;
	int count;
	int capacity;
} Pulse;

static void
note(Pulse *pulse, int64 first, int64 last)
{
	if (pulse->head < pulse->count)
		first = Max(first, pulse->beats[pulse->count - 1].last + 1);
	if (first > last)
		return;
	if (pulse->count == pulse->capacity)
	{
		pulse->count -= pulse->head;
		memmove(pulse->beats, pulse->beats + pulse->head, sizeof(Beat) * pulse->count);
		pulse->head = 0;
		pulse->capacity = Max(pulse->capacity, pulse->count * 2);
		pulse->beats = repalloc_huge(pulse->beats, sizeof(Beat) * pulse->capacity);
	}
	pulse->beats[pulse->count++] = (Beat){first, last};
}

/* Notes the boundaries up to "time" that the window's rows have stood through. */
static void
pass_boundaries(Pulse *pulse, int64 time)
{
	int64 index = grid_index(&pulse->slide, time);

	if (pulse->held > 0)
		note(pulse, pulse->noted_through + 1, index);
	pulse->noted_through = index;
}

static void
pulse_push(Operator *op, const Batch *batch)
{
	Pulse *pulse = (Pulse *) op;

	for (int from = 0, end; from < batch->rows; from = end)
	{
		int64 beat = batch->instants[from];

		end = batch_instant_end(batch, from);
		if (pulse->slides)
		{
			pass_boundaries(pulse, beat);
			/* Only a truncation changes the window between boundaries. */
			if (grid_boundary(&pulse->slide, pulse->noted_through) == beat)
				note(pulse, pulse->noted_through, pulse->noted_through);
		}
		else if (beat != TIME_BEGINNING)
			note(pulse, beat, beat);
		for (int row = from; row < end; row++)
			pulse->held += batch->weights[row];
	}
}

static void
pulse_advance(Operator *op, Clock clock)
{
	Pulse *pulse = (Pulse *) op;

	if (pulse->slides && pulse->held > 0)
		pass_boundaries(pulse, clock.time);
}

static int64
pulse_deadline(Operator *op)
{
	Pulse *pulse = (Pulse *) op;

	if (!pulse->slides || pulse->held == 0)
		return TIME_NEVER;
	return grid_boundary(&pulse->slide, pulse->noted_through + 1);
}

/* The earliest instant not yet consumed, or TIME_NEVER. */
int64
pulse_next(Operator *op)
{
	Pulse *pulse = (Pulse *) op;

	if (pulse->head == pulse->count)
		return TIME_NEVER;

	int64 beat = pulse->beats[pulse->head].first;

	return pulse->slides ? grid_boundary(&pulse->slide, beat) : beat;
}

void
pulse_consume(Operator *op)
{
	Pulse *pulse = (Pulse *) op;

	if (pulse->beats[pulse->head].first++ == pulse->beats[pulse->head].last)
		pulse->head++;
}

static void
pulse_persist(Operator *op, Archive *archive)
{
	Pulse *pulse = (Pulse *) op;
	int count = pulse->count - pulse->head;

	archive_field(archive, pulse->held);
	archive_field(archive, pulse->noted_through);
	archive_field(archive, count);
	for (int i = 0; i < count; i++)
	{
		Beat beat = archive->loading ? (Beat){0} : pulse->beats[pulse->head + i];

		archive_field(archive, beat);
		if (archive->loading)
			note(pulse, beat.first, beat.last);
	}
}

Operator *
pulse_create(Operator *input, Grid slide)
{
	static const OperatorMethods methods = {.name = "pulse",
											.push = pulse_push,
											.advance = pulse_advance,
											.deadline = pulse_deadline,
											.persist = pulse_persist};
	Pulse *pulse = graph_add_operator(input->graph, &methods, sizeof(Pulse), input->desc);

	/* An instant must be noted before any later rows can reach the RStream. */
	pulse->op.watches = true;
	operator_connect(&pulse->op, input);
	pulse->slide = slide;
	pulse->slides = !span_is_zero(slide.step);
	pulse->capacity = 16;
	pulse->beats = palloc(sizeof(Beat) * pulse->capacity);
	return &pulse->op;
}
