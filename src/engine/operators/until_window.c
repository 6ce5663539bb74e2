/*
 * [Until mark Passes expiry]: a row leaves one tick after the first instant that ends with the
 * latest mark greater than its expiry. A row with a NULL expiry gives its mark and does not enter.
 * Taking the latest mark, not the greatest, keeps one wild value from emptying the window for good.
 */
#include "postgres.h"

#include "utils/sortsupport.h"
#include "utils/typcache.h"

#include "engine/held_row.h"
#include "engine/incident.h"
#include "engine/operators.h"
#include "engine/pool.h"

typedef struct Member
{
	pairingheap_node by_expiry;
	dlist_node by_arrival;
	Datum expiry;
	HeldRow *row;
} Member;

typedef struct UntilWindow
{
	Operator op;
	int mark_column;
	int expiry_column;
	Form_pg_attribute attribute; /* of both */
	SortSupportData order;
	HeldRows rows;
	pairingheap *by_expiry;
	dlist_head by_arrival;
	int64 count;
	NullableDatum mark;
	NullableDatum passed; /* the greatest expiry of a row that has left */
	int64 due;			  /* the tick after the last instant with input */
} UntilWindow;

static inline int
compare(UntilWindow *window, Datum a, Datum b)
{
	return ApplySortComparator(a, false, b, false, &window->order);
}

/* The heap gives its greatest first, so the least counts as greatest. */
static int
compare_members(const pairingheap_node *a, const pairingheap_node *b, void *window)
{
	return compare(window, pairingheap_const_container(Member, by_expiry, b)->expiry,
				   pairingheap_const_container(Member, by_expiry, a)->expiry);
}

static Datum
copy_value(const UntilWindow *window, Datum value)
{
	return pool_copy_datum(window->op.meter->context, value, window->attribute->attbyval,
						   window->attribute->attlen);
}

static void
forget_value(const UntilWindow *window, NullableDatum *value)
{
	if (!value->isnull && !window->attribute->attbyval)
		pool_free(DatumGetPointer(value->value));
	value->isnull = true;
}

static void
set_value(const UntilWindow *window, NullableDatum *target, Datum value)
{
	forget_value(window, target);
	*target = (NullableDatum){copy_value(window, value), false};
}

static void
add_member(UntilWindow *window, HeldRow *row, Datum expiry)
{
	Member *member = pool_alloc(window->op.meter->context, sizeof(Member));

	*member = (Member){.expiry = copy_value(window, expiry), .row = row};
	pairingheap_add(window->by_expiry, &member->by_expiry);
	dlist_push_tail(&window->by_arrival, &member->by_arrival);
	window->count++;
}

static Datum
least_expiry(UntilWindow *window)
{
	return pairingheap_container(Member, by_expiry, pairingheap_first(window->by_expiry))->expiry;
}

static void
retract_first(UntilWindow *window, int64 instant)
{
	Member *member =
		pairingheap_container(Member, by_expiry, pairingheap_remove_first(window->by_expiry));

	if (window->passed.isnull || compare(window, member->expiry, window->passed.value) > 0)
		set_value(window, &window->passed, member->expiry);
	held_rows_retract(&window->rows, member->row, instant);
	dlist_delete(&member->by_arrival);
	forget_value(window, &(NullableDatum){member->expiry, false});
	pool_free(member);
	window->count--;
}

static bool
has_passed_rows(UntilWindow *window)
{
	return window->count > 0 && !window->mark.isnull &&
		   compare(window, window->mark.value, least_expiry(window)) > 0;
}

static void
reach(UntilWindow *window, int64 time)
{
	while (window->due <= time && has_passed_rows(window))
		retract_first(window, window->due);
}

static void
until_window_push(Operator *op, const Batch *batch)
{
	UntilWindow *window = (UntilWindow *) op;
	Column marks = batch->columns[window->mark_column];
	Column expiries = batch->columns[window->expiry_column];

	for (int row = 0; row < batch->rows; row++)
	{
		reach(window, batch->instants[row]);
		window->due = batch->instants[row] + 1;
		if (!marks.nulls[row])
		{
			if (!window->passed.isnull &&
				compare(window, marks.values[row], window->passed.value) <= 0)
				report_late_row(op, batch, row);
			set_value(window, &window->mark, marks.values[row]);
		}
		if (expiries.nulls[row])
			continue;
		add_member(window, held_rows_add(&window->rows, batch, row, TIME_NEVER),
				   expiries.values[row]);
		operator_emit(op, batch, row, 1);
	}
}

static void
until_window_advance(Operator *op, Clock clock)
{
	reach((UntilWindow *) op, clock.time);
}

static int64
until_window_deadline(Operator *op)
{
	UntilWindow *window = (UntilWindow *) op;

	return has_passed_rows(window) ? window->due : TIME_NEVER;
}

static void
until_window_clear(Operator *op, int64 instant)
{
	UntilWindow *window = (UntilWindow *) op;

	while (window->count > 0)
		retract_first(window, instant);
	forget_value(window, &window->mark);
	forget_value(window, &window->passed);
}

static void
persist_value(const UntilWindow *window, NullableDatum *value, Archive *archive)
{
	archive_field(archive, value->isnull);
	if (!value->isnull)
		archive_kept_datum(archive, window->attribute, &value->value);
}

static void
until_window_persist(Operator *op, Archive *archive)
{
	UntilWindow *window = (UntilWindow *) op;
	int64 count = window->count;
	dlist_iter iter;

	archive_field(archive, window->due);
	persist_value(window, &window->mark, archive);
	persist_value(window, &window->passed, archive);
	archive_field(archive, count);
	dlist_foreach(iter, &window->by_arrival)
		held_rows_persist_one(&window->rows, dlist_container(Member, by_arrival, iter.cur)->row,
							  archive);
	while (window->count < count)
	{
		HeldRow *row = held_rows_persist_one(&window->rows, NULL, archive);

		held_row_read(row, window->rows.slot);
		add_member(window, row, window->rows.slot->tts_values[window->expiry_column]);
	}
}

Operator *
until_window_create(Operator *input, int mark_column, int expiry_column)
{
	static const OperatorMethods methods = {.name = "until window",
											.push = until_window_push,
											.advance = until_window_advance,
											.clear = until_window_clear,
											.deadline = until_window_deadline,
											.persist = until_window_persist};
	UntilWindow *window = operator_create(&methods, sizeof(UntilWindow), input, input->desc);

	window->mark_column = mark_column;
	window->expiry_column = expiry_column;
	window->attribute = TupleDescAttr(input->desc, expiry_column);
	window->order.ssup_cxt = CurrentMemoryContext;
	window->order.ssup_collation = window->attribute->attcollation;
	PrepareSortSupportFromOrderingOp(
		lookup_type_cache(window->attribute->atttypid, TYPECACHE_LT_OPR)->lt_opr, &window->order);
	held_rows_init(&window->rows, &window->op);
	window->by_expiry = pairingheap_allocate(compare_members, window);
	dlist_init(&window->by_arrival);
	window->mark.isnull = window->passed.isnull = true;
	return &window->op;
}
