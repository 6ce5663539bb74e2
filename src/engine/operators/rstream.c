/* RStream: the whole relation, at each instant of the query once that has closed. */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/operators.h"
#include "engine/row_set.h"

/* A distinct row. The list lets an instant cost no more than the rows it emits. */
typedef struct Member
{
	int64 copies;
	dlist_node link;
} Member;

typedef struct RStream
{
	Operator op;
	List *pulses;
	bool only_grows;
	RowSet *rows;
	dlist_head members;
} RStream;

static void
emit_relation(RStream *rstream, int64 instant)
{
	Operator *op = &rstream->op;
	dlist_iter iter;

	dlist_foreach(iter, &rstream->members)
	{
		Member *member = dlist_container(Member, link, iter.cur);

		for (int64 copy = 0; copy < member->copies; copy++)
		{
			int row = batch_add_row(op->out, instant, 1, instant);

			row_set_read_key(rstream->rows, member, op->out, row);
			batch_own_values(op->out, row);
			operator_send_if_full(op);
		}
	}
}

static int64
next_instant(const RStream *rstream)
{
	int64 earliest = TIME_NEVER;
	ListCell *cell;

	foreach(cell, rstream->pulses)
	{
		int64 instant = pulse_next(lfirst(cell));

		earliest = Min(earliest, instant);
	}
	return earliest;
}

static void
emit_before(RStream *rstream, int64 limit)
{
	int64 instant;
	ListCell *cell;

	while ((instant = next_instant(rstream)) < limit)
	{
		CHECK_FOR_INTERRUPTS();
		emit_relation(rstream, instant);
		foreach(cell, rstream->pulses)
			if (pulse_next(lfirst(cell)) == instant)
				pulse_consume(lfirst(cell));
	}
}

static void
remove_member(RStream *rstream, Member *member)
{
	dlist_delete(&member->link);
	row_set_remove(rstream->rows, member);
}

static void
rstream_push(Operator *op, const Batch *batch)
{
	RStream *rstream = (RStream *) op;

	for (int row = 0; row < batch->rows; row++)
	{
		if (row == 0 || batch->instants[row] != batch->instants[row - 1])
			emit_before(rstream, batch->instants[row]);

		Member *member = row_set_enter(rstream->rows, batch, row);

		if (member->copies == 0)
			dlist_push_tail(&rstream->members, &member->link);
		member->copies += batch->weights[row];
		if (member->copies < 0)
			report_unmatched_removal();
		if (member->copies == 0)
			remove_member(rstream, member);
	}
}

static void
rstream_advance(Operator *op, Clock clock)
{
	emit_before((RStream *) op, clock.time + clock.closed);
}

static void
rstream_clear(Operator *op, int64 instant)
{
	RStream *rstream = (RStream *) op;

	while (rstream->only_grows && !dlist_is_empty(&rstream->members))
		remove_member(rstream, dlist_head_element(Member, link, &rstream->members));
	emit_before(rstream, TIME_NEVER);
}

static void
persist_member(void *payload, Archive *archive, void *members)
{
	Member *member = payload;

	archive_field(archive, member->copies);
	if (archive->loading)
		dlist_push_tail(members, &member->link);
}

static void
rstream_persist(Operator *op, Archive *archive)
{
	RStream *rstream = (RStream *) op;

	row_set_persist(rstream->rows, archive, persist_member, &rstream->members);
}

Operator *
rstream_create(Operator *input, List *pulses, Removal removal)
{
	static const OperatorMethods methods = {.name = "rstream",
											.push = rstream_push,
											.advance = rstream_advance,
											.clear = rstream_clear,
											.persist = rstream_persist};
	RStream *rstream = operator_create(&methods, sizeof(RStream), input, input->desc);

	rstream->pulses = pulses;
	rstream->only_grows = removal == REMOVAL_NONE;
	rstream->rows = row_set_create(key_create(input->desc, all_columns(input->desc), KEY_BY_IMAGE),
								   sizeof(Member));
	dlist_init(&rstream->members);
	return &rstream->op;
}
