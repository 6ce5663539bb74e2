/*
 * Join: inner, left or full. Each input is its key and then its row; the output is the two rows.
 * Each side keeps its distinct rows by key, so a change costs one probe and its matches. With no
 * key, all of a side's rows share one bucket. A side that is only probed keeps nothing.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "engine/expression.h"
#include "engine/junction.h"
#include "engine/operators.h"
#include "engine/row_set.h"

#define CACHED_ROWS 16384

typedef struct Bucket
{
	dlist_head members; /* zeroes are an empty list */
} Bucket;

typedef struct Member
{
	int64 copies;
	int64 matches; /* rows of the other side, counting copies */
	dlist_node link;
} Member;

typedef struct Side
{
	TupleDesc desc;
	int width;		  /* of its row */
	int first_output; /* where that stands in the output */
	bool preserved;	  /* its rows are padded with NULLs while they match nothing */
	bool only_grows;
	RowSet *buckets;
	RowSet *members;
} Side;

typedef struct JoinOperator
{
	Junction junction;
	JoinSpec spec;
	Side sides[2];
	ExprState *residual; /* or NULL */
	Evaluator evaluator;
	Batch *pair; /* one row: the output being put together */
	bool muted;
} JoinOperator;

static void
emit_pair(JoinOperator *join, int64 instant, int64 weight, int64 copies)
{
	Operator *op = &join->junction.op;

	join->pair->instants[0] = instant;
	join->pair->weights[0] = weight;
	for (int64 copy = 0; copy < copies && !join->muted; copy++)
	{
		batch_append_copies(op->out, join->pair, 0, 1);
		operator_send_if_full(op);
	}
}

/* Puts a row of an input in the pair, or NULLs if there is none. */
static void
set_half(JoinOperator *join, const Side *side, const Batch *batch, int row)
{
	Column *half = join->pair->columns + side->first_output;

	for (int i = 0; i < side->width; i++)
	{
		half[i].values[0] = batch ? batch->columns[join->spec.nkeys + i].values[row] : 0;
		half[i].nulls[0] = batch ? batch->columns[join->spec.nkeys + i].nulls[row] : true;
	}
}

static void
read_member(const Side *side, const Member *member, Column *columns)
{
	row_set_read_key(side->members, member, &(Batch){.columns = columns}, 0);
}

static bool
can_match(const JoinOperator *join, const Batch *batch, int row)
{
	for (int i = join->spec.null_matching_keys; i < join->spec.nkeys; i++)
		if (batch->columns[i].nulls[row])
			return false;
	return true;
}

static bool
pair_matches(JoinOperator *join)
{
	if (join->residual == NULL)
		return true;
	CHECK_FOR_INTERRUPTS();
	evaluator_load(&join->evaluator, join->pair, 0);
	return ExecQualAndReset(join->residual, join->evaluator.context);
}

/* Emits what a change makes of the other side's rows, and returns how many it matches. */
static int64
probe(JoinOperator *join, const Side *own, Side *other, const Batch *batch, int row)
{
	Bucket *bucket = can_match(join, batch, row) ? row_set_find(other->buckets, batch, row) : NULL;
	int64 instant = batch->instants[row];
	int64 weight = batch->weights[row];
	int64 matches = 0;
	dlist_iter iter;

	if (bucket == NULL)
		return 0;
	dlist_foreach(iter, &bucket->members)
	{
		Member *member = dlist_container(Member, link, iter.cur);

		read_member(other, member, join->pair->columns + other->first_output);
		if (!pair_matches(join))
			continue;
		emit_pair(join, instant, weight, member->copies);
		matches += member->copies;
		if (!other->preserved)
			continue;
		member->matches += weight;
		if (member->matches == (weight > 0 ? 1 : 0))
		{
			set_half(join, own, NULL, 0);
			emit_pair(join, instant, -weight, member->copies);
			set_half(join, own, batch, row);
		}
	}
	return matches;
}

static void
store(Side *side, const Batch *batch, int row, int64 copies, int64 matches)
{
	Member *member = row_set_enter(side->members, batch, row);

	if (member->copies + copies < 0)
		report_unmatched_removal();
	if (member->copies == 0)
		dlist_push_tail(&((Bucket *) row_set_enter(side->buckets, batch, row))->members,
						&member->link);
	member->copies += copies;
	member->matches = matches;
	if (member->copies > 0)
		return;

	bool was_alone = member->link.next == member->link.prev;

	dlist_delete(&member->link);
	if (was_alone)
		row_set_remove(side->buckets, dlist_container(Bucket, members.head, member->link.next));
	row_set_remove(side->members, member);
}

/* Large sides are out of the cache, so the misses of neighbouring rows are made to overlap. */
static void
prefetch_rows(const Side *own, Side *other, const Batch *batch, int from, int count)
{
	if (count == 1 || row_set_count(own->members) + row_set_count(other->members) < CACHED_ROWS)
		return;
	row_set_prefetch(other->buckets, batch, from, count);
	row_set_prefetch(own->members, batch, from, count);
	row_set_prefetch(own->buckets, batch, from, count);
	for (int row = from; row < from + count; row++)
	{
		Bucket *bucket = row_set_find(other->buckets, batch, row);

		if (bucket == NULL)
			continue;
		__builtin_prefetch(dlist_head_element(Member, link, &bucket->members) + 1);
		__builtin_prefetch(dlist_tail_element(Member, link, &bucket->members) + 1);
	}
}

static void
join_receive(Operator *op, int port, const Batch *batch, int from, int end)
{
	JoinOperator *join = (JoinOperator *) op;
	Side *own = &join->sides[port];
	Side *other = &join->sides[1 - port];

	for (int row = from; row < end; row++)
	{
		if ((row - from) % ROW_SET_STRIDE == 0)
			prefetch_rows(own, other, batch, row, Min(end - row, ROW_SET_STRIDE));
		set_half(join, own, batch, row);

		int64 matches = probe(join, own, other, batch, row);

		if (matches == 0 && own->preserved)
		{
			set_half(join, other, NULL, 0);
			emit_pair(join, batch->instants[row], batch->weights[row], 1);
		}
		if (port != join->spec.probing_side && (own->preserved || can_match(join, batch, row)))
			store(own, batch, row, batch->weights[row], matches);
	}
}

/* A batch for one row of the side's input. */
static Batch *
whole_row(const Side *side)
{
	Batch *batch = batch_create(side->desc);

	batch_add_row(batch, 0, 1, 0);
	return batch;
}

static void
retract_side(JoinOperator *join, int port, int64 instant)
{
	Side *side = &join->sides[port];
	Batch *batch = whole_row(side);
	uint32 cursor = 0;
	Bucket *bucket;

	batch->instants[0] = instant;
	batch->weights[0] = -1;
	while ((bucket = row_set_next(side->buckets, &cursor)) != NULL)
		for (bool is_last = false; !is_last;)
		{
			Member *member = dlist_head_element(Member, link, &bucket->members);

			is_last = member->copies == 1 && !dlist_has_next(&bucket->members, &member->link);
			row_set_read_key(side->buckets, bucket, batch, 0);
			read_member(side, member, batch->columns + join->spec.nkeys);
			join_receive(&join->junction.op, port, batch, 0, 1);
		}
}

/* If the output only grows, the operators above it forget everything anyway. */
static void
join_clear(Operator *op, int64 instant)
{
	JoinOperator *join = (JoinOperator *) op;

	junction_clear(op, instant);
	join->muted = join->spec.only_grows;
	for (int port = 0; port < 2; port++)
		if (join->sides[port].only_grows)
			retract_side(join, port, instant);
	join->muted = false;
}

static void
persist_member(Side *side, Member *member, Batch *row, Archive *archive)
{
	archive_field(archive, member->copies);
	if (member->copies == 0)
		return;
	archive_field(archive, member->matches);
	for (int i = 0; i < side->desc->natts; i++)
	{
		archive_field(archive, row->columns[i].nulls[0]);
		if (!row->columns[i].nulls[0])
			archive_datum(archive, TupleDescAttr(side->desc, i), &row->columns[i].values[0]);
	}
}

/* Bucket by bucket, so that matches keep their order. A member with no copies ends the list. */
static void
save_side(JoinOperator *join, Side *side, Archive *archive)
{
	Batch *row = whole_row(side);
	uint32 cursor = 0;
	Bucket *bucket;
	dlist_iter iter;

	while ((bucket = row_set_next(side->buckets, &cursor)) != NULL)
		dlist_foreach(iter, &bucket->members)
		{
			Member *member = dlist_container(Member, link, iter.cur);

			row_set_read_key(side->buckets, bucket, row, 0);
			read_member(side, member, row->columns + join->spec.nkeys);
			persist_member(side, member, row, archive);
		}
	persist_member(side, &(Member){0}, row, archive);
}

static void
load_side(Side *side, Archive *archive)
{
	Batch *row = whole_row(side);
	MemoryContext values = batch_value_context(row);
	MemoryContext caller = MemoryContextSwitchTo(values);
	Member member;

	while (persist_member(side, &member, row, archive), member.copies > 0)
	{
		store(side, row, 0, member.copies, member.matches);
		MemoryContextReset(values);
	}
	MemoryContextSwitchTo(caller);
}

static void
join_persist(Operator *op, Archive *archive)
{
	JoinOperator *join = (JoinOperator *) op;

	junction_persist(op, archive);
	for (int port = 0; port < 2; port++)
		if (archive->loading)
			load_side(&join->sides[port], archive);
		else
			save_side(join, &join->sides[port], archive);
}

static void
init_side(Side *side, TupleDesc desc, int nkeys)
{
	side->desc = desc;
	side->width = desc->natts - nkeys;
	side->buckets = row_set_create(
		key_create(desc, list_truncate(all_columns(desc), nkeys), KEY_BY_OPERATOR), sizeof(Bucket));
	side->members = row_set_create(
		key_create(desc, list_copy_tail(all_columns(desc), nkeys), KEY_BY_IMAGE), sizeof(Member));
}

Operator *
join_create(Operator *left, Operator *right, JoinSpec spec, Expr *residual, TupleDesc desc)
{
	static const OperatorMethods methods = {.name = "join",
											.advance = junction_advance,
											.flush = junction_flush,
											.clear = join_clear,
											.persist = join_persist};
	JoinOperator *join = junction_create(&methods, sizeof(JoinOperator), list_make2(left, right),
										 desc, join_receive);

	join->spec = spec;
	join->junction.last_port = spec.probing_side;
	init_side(&join->sides[0], left->desc, spec.nkeys);
	init_side(&join->sides[1], right->desc, spec.nkeys);
	join->sides[1].first_output = join->sides[0].width;
	for (int port = 0; port < 2; port++)
	{
		join->sides[port].preserved =
			spec.type == JOIN_FULL || (spec.type == JOIN_LEFT && port == 0);
		join->sides[port].only_grows = spec.input_only_grows[port];
	}
	join->pair = batch_create(desc);
	batch_add_row(join->pair, 0, 1, 0);
	if (residual != NULL)
	{
		join->residual = ExecInitQual(list_make1(expression_planner(residual)), NULL);
		evaluator_init(&join->evaluator, desc, INT8OID);
	}
	return &join->junction.op;
}
