#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "nodes/parsenodes.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "engine/key.h"
#include "engine/pool.h"
#include "engine/row_order.h"

/* A value of a user's type may hold OIDs, whose order changes in a restore. Its own does not. */
static SortSupport
tie_breakers_for(TupleDesc desc)
{
	SortSupport columns = palloc0(sizeof(SortSupportData) * desc->natts);

	for (int i = 0; i < desc->natts; i++)
	{
		Oid type = getBaseType(TupleDescAttr(desc, i)->atttypid);
		Oid less = lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr;

		if (type < FirstNormalObjectId || !OidIsValid(less))
			continue;
		columns[i].ssup_cxt = CurrentMemoryContext;
		columns[i].ssup_collation = C_COLLATION_OID;
		PrepareSortSupportFromOrderingOp(less, &columns[i]);
	}
	return columns;
}

RowOrder *
row_order_create(TupleDesc desc, List *keys, bool tell_peers_apart, Size payload_size)
{
	RowOrder *order =
		palloc0(offsetof(RowOrder, keys) + sizeof(SortSupportData) * list_length(keys));

	order->desc = desc;
	order->tell_peers_apart = tell_peers_apart;
	order->payload_offset =
		MAXALIGN(offsetof(TreeRow, values) + desc->natts * (sizeof(Datum) + sizeof(bool)));
	order->row_size = order->payload_offset + MAXALIGN(payload_size);
	order->context = CurrentMemoryContext;
	pg_prng_seed(&order->priorities, 0);
	order->tie_breakers = tell_peers_apart ? tie_breakers_for(desc) : NULL;
	order->nkeys = list_length(keys);
	for (int i = 0; i < order->nkeys; i++)
	{
		SortGroupClause *clause = list_nth(keys, i);
		SortSupport key = &order->keys[i];

		key->ssup_cxt = CurrentMemoryContext;
		key->ssup_attno = (AttrNumber) clause->tleSortGroupRef;
		key->ssup_collation = TupleDescAttr(desc, key->ssup_attno - 1)->attcollation;
		key->ssup_nulls_first = clause->nulls_first;
		PrepareSortSupportFromOrderingOp(clause->sortop, key);
	}
	order->starts_with_integer =
		order->nkeys > 0 && (order->keys[0].comparator == ssup_datum_signed_cmp ||
							 order->keys[0].comparator == ssup_datum_int32_cmp);
	for (int i = 0; i < desc->natts; i++)
		order->has_references |= !TupleDescAttr(desc, i)->attbyval;
	return order;
}

static inline int
compare_keys(const RowOrder *order, RowValues a, RowValues b)
{
	int result = 0;

	for (int i = 0; i < order->nkeys && result == 0; i++)
	{
		int column = order->keys[i].ssup_attno - 1;

		result = ApplySortComparator(a.values[column], a.nulls[column], b.values[column],
									 b.nulls[column], (SortSupport) &order->keys[i]);
	}
	return result;
}

static int
break_tie(const RowOrder *order, int column, Datum a, Datum b)
{
	SortSupport by_value = &order->tie_breakers[column];
	int result = by_value->comparator != NULL ? by_value->comparator(a, b, by_value) : 0;

	return result != 0 ? result : compare_images(TupleDescAttr(order->desc, column), a, b);
}

int
row_order_compare_slowly(const RowOrder *order, RowValues a, RowValues b, bool keys_only)
{
	int result = compare_keys(order, a, b);

	if (keys_only || !order->tell_peers_apart)
		return result;
	for (int i = 0; i < order->desc->natts && result == 0; i++)
		if (a.nulls[i] || b.nulls[i])
			result = a.nulls[i] - b.nulls[i];
		else if (a.values[i] != b.values[i])
			result = break_tie(order, i, a.values[i], b.values[i]);
	return result;
}

static inline Size
referenced_size(const RowOrder *order, RowValues row, int column)
{
	Form_pg_attribute attribute = TupleDescAttr(order->desc, column);

	return attribute->attbyval || row.nulls[column]
			   ? 0
			   : att_addlength_datum(0, attribute->attlen, row.values[column]);
}

/* The row starts with no copies. Its values that go by reference share one allocation. */
void
tree_row_init(const RowOrder *order, TreeRow *row, RowValues values)
{
	RowValues own = tree_row_values(order, memset(row, 0, order->row_size));
	int natts = order->desc->natts;
	Size total = 0;

	for (int i = 0; i < natts; i++)
	{
		own.values[i] = values.values[i];
		own.nulls[i] = values.nulls[i];
	}
	for (int i = 0; order->has_references && i < natts; i++)
		total += MAXALIGN(referenced_size(order, values, i));
	if (total == 0)
		return;

	char *next = pool_alloc(order->context, total);

	for (int i = 0; i < natts; i++)
	{
		Size size = referenced_size(order, values, i);

		if (size > 0)
			own.values[i] = PointerGetDatum(memcpy(next, DatumGetPointer(values.values[i]), size));
		next += MAXALIGN(size);
	}
}

void
tree_row_release(const RowOrder *order, TreeRow *row)
{
	RowValues own = tree_row_values(order, row);

	for (int i = 0; order->has_references && i < order->desc->natts; i++)
		if (!own.nulls[i] && !TupleDescAttr(order->desc, i)->attbyval)
		{
			pool_free(DatumGetPointer(own.values[i]));
			return;
		}
}
