#include "postgres.h"

#include "access/stratnum.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"
#include "lib/qunique.h"
#include "nodes/bitmapset.h"
#include "utils/memutils.h"

#include "engine/dispatch.h"
#include "engine/expression.h"

/* A guard that spans more segments would let so much through that it is not worth indexing. */
#define MAX_SEGMENTS_OF_GUARD 16

/* The guards on one column. Their ends cut its values into segments, of which the first is empty.
 */
typedef struct GuardIndex
{
	const Guard *like;
	int nsegments;
	int64 *starts;
	List **consumers; /* of each segment, by position */
	int *segments;	  /* of the batch's rows */
} GuardIndex;

typedef struct Part
{
	bool is_indexed;
	int count;
	int end; /* of its row numbers, so far */
} Part;

struct Dispatch
{
	MemoryContext context;
	List *indexes;
	Part *parts; /* by consumer */
	int *rows;
	int capacity;
	Batch *gathered;
};

static const Guard *
guard_of(const Operator *op, int consumer)
{
	return ((Operator *) list_nth(op->consumers, consumer))->guard;
}

static bool
belongs_in(const GuardIndex *index, const Guard *guard)
{
	return guard != NULL && guard->column == index->like->column &&
		   (guard->hashed_by == NULL) == (index->like->hashed_by == NULL);
}

static int
compare_int64(const void *a, const void *b)
{
	return (*(const int64 *) a > *(const int64 *) b) - (*(const int64 *) a < *(const int64 *) b);
}

static inline int
segment_of(const GuardIndex *index, int64 value)
{
	int first = 1;

	for (int count = index->nsegments - 1; count > 1; count -= count / 2)
		first += index->starts[first + count / 2] <= value ? count / 2 : 0;
	return first;
}

static void
cut_segments(GuardIndex *index, const Operator *op)
{
	int count = 1;
	int64 *starts = palloc(sizeof(int64) * (2 * list_length(op->consumers) + 2));

	starts[count++] = PG_INT64_MIN;
	for (int i = 0; i < list_length(op->consumers); i++)
	{
		const Guard *guard = guard_of(op, i);

		if (!belongs_in(index, guard))
			continue;
		starts[count++] = guard->low;
		if (guard->high != PG_INT64_MAX)
			starts[count++] = guard->high + 1;
	}
	qsort(starts + 1, count - 1, sizeof(int64), compare_int64);
	index->nsegments = 1 + (int) qunique(starts + 1, count - 1, sizeof(int64), compare_int64);
	index->starts = starts;
	index->consumers = palloc0(sizeof(List *) * index->nsegments);
}

/* Returns whether it has taken enough guards to pay. */
static bool
fill_index(GuardIndex *index, const Operator *op, Part *parts)
{
	List *taken = NIL;
	ListCell *cell;

	for (int i = 0; i < list_length(op->consumers); i++)
	{
		const Guard *guard = guard_of(op, i);

		if (belongs_in(index, guard) &&
			segment_of(index, guard->high) - segment_of(index, guard->low) < MAX_SEGMENTS_OF_GUARD)
			taken = lappend_int(taken, i);
	}
	foreach(cell, list_length(taken) >= MIN_DISPATCHED_CONSUMERS ? taken : NIL)
	{
		const Guard *guard = guard_of(op, lfirst_int(cell));

		parts[lfirst_int(cell)].is_indexed = true;
		for (int i = segment_of(index, guard->low); i <= segment_of(index, guard->high); i++)
			index->consumers[i] = lappend_int(index->consumers[i], lfirst_int(cell));
	}
	return list_length(taken) >= MIN_DISPATCHED_CONSUMERS;
}

static Dispatch *
build(const Operator *op)
{
	MemoryContext context =
		AllocSetContextCreate(op->meter->context, "stream dispatch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Dispatch *dispatch = palloc(sizeof(Dispatch));
	Bitmapset *seen = NULL;

	*dispatch = (Dispatch){context, .parts = palloc0(sizeof(Part) * list_length(op->consumers)),
						   .rows = palloc(0), .gathered = batch_create(op->desc)};
	for (int i = 0; i < list_length(op->consumers); i++)
	{
		const Guard *guard = guard_of(op, i);
		int kind = guard != NULL ? guard->column * 2 + (guard->hashed_by != NULL) : -1;

		if (guard == NULL || bms_is_member(kind, seen))
			continue;
		seen = bms_add_member(seen, kind);

		GuardIndex *index = palloc(sizeof(GuardIndex));

		*index = (GuardIndex){guard, .segments = palloc(0)};
		cut_segments(index, op);
		if (fill_index(index, op, dispatch->parts))
			dispatch->indexes = lappend(dispatch->indexes, index);
	}
	MemoryContextSwitchTo(caller);
	return dispatch;
}

static void
count_rows(GuardIndex *index, const Batch *batch, Part *parts)
{
	const Key *key = index->like->hashed_by;
	Column column = batch->columns[index->like->column];
	ListCell *cell;

	index->segments = repalloc(index->segments, sizeof(int) * Max(batch->rows, 2 * BATCH_ROWS));
	for (int row = 0; row < batch->rows; row++)
	{
		int64 value = key ? key_hash_row(key, batch, row) : DatumGetInt64(column.values[row]);

		index->segments[row] = column.nulls[row] ? 0 : segment_of(index, value);
		foreach(cell, index->consumers[index->segments[row]])
			parts[lfirst_int(cell)].count++;
	}
}

static void
place_rows(const GuardIndex *index, int count, Dispatch *dispatch)
{
	ListCell *cell;

	for (int row = 0; row < count; row++)
		foreach(cell, index->consumers[index->segments[row]])
			dispatch->rows[dispatch->parts[lfirst_int(cell)].end++] = row;
}

void
dispatch_batch(Operator *op, const Batch *batch)
{
	Dispatch *dispatch = op->dispatch = op->dispatch != NULL ? op->dispatch : build(op);
	Part *parts = dispatch->parts;
	ListCell *index;
	int total = 0;

	for (int i = 0; i < list_length(op->consumers); i++)
		parts[i].count = 0;
	foreach(index, dispatch->indexes)
		count_rows(lfirst(index), batch, parts);
	for (int i = 0; i < list_length(op->consumers); total += parts[i++].count)
		parts[i].end = total;
	if (total > dispatch->capacity)
		dispatch->rows = repalloc(dispatch->rows, sizeof(int) * (dispatch->capacity = total));
	foreach(index, dispatch->indexes)
		place_rows(lfirst(index), batch->rows, dispatch);
}

const Batch *
dispatched_part(const Operator *op, const Batch *batch, int consumer)
{
	const Dispatch *dispatch = op->dispatch;
	Part part = dispatch->parts[consumer];

	if (!part.is_indexed)
		return batch;
	if (part.count == 0)
		return NULL;
	batch_reset(dispatch->gathered);
	batch_gather(dispatch->gathered, batch, dispatch->rows + part.end - part.count, part.count);
	return dispatch->gathered;
}

void
dispatch_forget(Operator *op)
{
	if (op->dispatch != NULL)
		MemoryContextDelete(op->dispatch->context);
	op->dispatch = NULL;
}

static bool
same_scale(Oid a, Oid b)
{
	return a == b ? is_integer_type(a) : is_plain_integer(a) && is_plain_integer(b);
}

/* For a comparison of an integer or time column with a constant; otherwise NULL. */
Guard *
guard_of_comparison(Expr *clause, TupleDesc input)
{
	if (!is_opclause(clause) || !IsA(get_leftop(clause), Var) || get_rightop(clause) == NULL ||
		!IsA(get_rightop(clause), Const))
		return NULL;

	Var *var = (Var *) get_leftop(clause);
	Const *constant = (Const *) get_rightop(clause);
	int64 value = constant->constlen == sizeof(int32) ? DatumGetInt32(constant->constvalue)
													  : DatumGetInt64(constant->constvalue);
	Guard bound = {plain_column((Expr *) var, input), PG_INT64_MIN, PG_INT64_MAX};

	if (bound.column < 0 || constant->constisnull ||
		!same_scale(var->vartype, constant->consttype) || value == PG_INT64_MIN ||
		value == PG_INT64_MAX)
		return NULL;

	Oid family = lookup_type_cache(var->vartype, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	int strategy = get_op_opfamily_strategy(((OpExpr *) clause)->opno, family);

	if (strategy == InvalidStrategy)
		return NULL;
	if (strategy <= BTEqualStrategyNumber)
		bound.high = value - (strategy == BTLessStrategyNumber);
	if (strategy >= BTEqualStrategyNumber)
		bound.low = value + (strategy == BTGreaterStrategyNumber);
	return memcpy(palloc(sizeof(Guard)), &bound, sizeof(Guard));
}
