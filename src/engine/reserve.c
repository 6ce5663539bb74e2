#include "postgres.h"

#include "lib/binaryheap.h"

#include "engine/graph.h"
#include "engine/reserve.h"

typedef struct Member
{
	int64 copies;
	dlist_node link;
} Member;

typedef struct Drawing
{
	const RowSet *set;
	const RowOrder *order;
} Drawing;

RowSet *
reserve_create_set(TupleDesc desc)
{
	return row_set_create(key_create(desc, all_columns(desc), KEY_BY_IMAGE), sizeof(Member));
}

static void
forget(RowSet *set, Reserve *reserve, Member *member)
{
	dlist_delete(&member->link);
	reserve->rows--;
	row_set_remove(set, member);
}

/* Negative "copies" remove the row. */
void
reserve_add(RowSet *set, Reserve *reserve, RowValues row, int64 copies)
{
	Member *member = row_set_enter_key(set, row);

	if (member->copies == 0)
	{
		dlist_push_tail(&reserve->members, &member->link);
		reserve->rows++;
	}
	member->copies += copies;
	if (member->copies < 0)
		report_unmatched_removal();
	if (member->copies == 0)
		forget(set, reserve, member);
}

/* The heap gives its greatest first. */
static int
compare_backwards(Datum a, Datum b, void *arg)
{
	const Drawing *drawing = arg;

	return row_order_compare(drawing->order, row_set_key(drawing->set, DatumGetPointer(b)),
							 row_set_key(drawing->set, DatumGetPointer(a)));
}

/* Hands over the first rows, in order. However few they are, this looks at all. */
void
reserve_draw(RowSet *set, Reserve *reserve, const RowOrder *order, ReserveTaker take, void *arg)
{
	Drawing drawing = {set, order};
	binaryheap *heap = binaryheap_allocate((int) reserve->rows, compare_backwards, &drawing);
	dlist_iter iter;

	dlist_foreach(iter, &reserve->members)
		binaryheap_add_unordered(heap, PointerGetDatum(dlist_container(Member, link, iter.cur)));
	binaryheap_build(heap);
	for (bool wanted = true; wanted && reserve->rows > 0;)
	{
		Member *member = (Member *) DatumGetPointer(binaryheap_remove_first(heap));

		wanted = take(row_set_key(set, member), member->copies, arg);
		forget(set, reserve, member);
	}
	binaryheap_free(heap);
}

void
reserve_visit(RowSet *set, Reserve *reserve, RowVisitor visit, void *arg)
{
	dlist_iter iter;

	dlist_foreach(iter, &reserve->members)
	{
		Member *member = dlist_container(Member, link, iter.cur);

		visit(row_set_key(set, member), member->copies, arg);
	}
}
