#include "postgres.h"

#include "common/hashfn.h"
#include "nodes/parsenodes.h"

#include "engine/key_numbers.h"
#include "engine/row_tree.h"

struct KeyNumbers
{
	RowOrder *order;
	RowTree *values; /* their copies are the uses, and their payloads the numbers */
	uint32 last_number;
	RowValues row; /* room for a key */
};

KeyNumbers *
key_numbers_create(const Key *key)
{
	if (key_is_hashable(key))
		return NULL;

	KeyNumbers *numbers = palloc0(sizeof(KeyNumbers));
	TupleDesc desc = CreateTemplateTupleDesc(key->ncolumns);
	List *sort_keys = NIL;

	for (int i = 0; i < key->ncolumns; i++)
	{
		SortGroupClause *clause = makeNode(SortGroupClause);

		memcpy(TupleDescAttr(desc, i), key->columns[i].attribute, ATTRIBUTE_FIXED_PART_SIZE);
		clause->tleSortGroupRef = i + 1;
		clause->sortop = key->columns[i].less;
		if (OidIsValid(clause->sortop))
			sort_keys = lappend(sort_keys, clause);
	}
	numbers->order = row_order_create(desc, sort_keys, false, sizeof(uint32));
	numbers->row = (RowValues){palloc(sizeof(Datum) * key->ncolumns), palloc(key->ncolumns)};
	return numbers;
}

uint32
key_numbers_use(KeyNumbers *numbers, RowValues key, int64 uses)
{
	if (uses > 0)
		row_tree_add(numbers->order, &numbers->values, key, uses);

	TreeRow *found = row_tree_find(numbers->order, numbers->values, key);

	if (found == NULL)
		return 0;

	uint32 *number = tree_row_payload(numbers->order, found);

	while (*number == 0)
		*number = ++numbers->last_number;

	uint32 hash = murmurhash32(*number);

	if (uses < 0)
		row_tree_add(numbers->order, &numbers->values, key, uses);
	return hash;
}

uint32
key_numbers_use_row(KeyNumbers *numbers, const Key *key, const Batch *batch, int row, int64 uses)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		const Column *column = &batch->columns[key->columns[i].column];

		numbers->row.values[i] = column->values[row];
		numbers->row.nulls[i] = column->nulls[row];
	}
	return key_numbers_use(numbers, numbers->row, uses);
}
