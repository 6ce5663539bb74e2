#include "postgres.h"

#include "engine/aggregates/memo.h"
#include "engine/pool.h"

Form_pg_attribute
attribute_of_type(Oid type)
{
	TupleDesc desc = CreateTemplateTupleDesc(1);

	TupleDescInitEntry(desc, 1, NULL, type, -1, 0);
	return TupleDescAttr(desc, 0);
}

/* Copies the value into a memo that holds none. */
void
memo_set(Memo *memo, Form_pg_attribute type, NullableDatum value, MemoryContext context)
{
	*memo = (Memo){.isnull = value.isnull, .known = true};
	if (!value.isnull)
		memo->value =
			pool_copy_datum(context, plain_value(type, value.value), type->attbyval, type->attlen);
}

void
memo_forget(Memo *memo, Form_pg_attribute type)
{
	if (memo->known && !memo->isnull && !type->attbyval)
		pool_free(DatumGetPointer(memo->value));
	memo->known = false;
}

void
memo_persist(Memo *memo, Form_pg_attribute type, Archive *archive)
{
	archive_field(archive, memo->known);
	archive_field(archive, memo->isnull);
	if (memo->known && !memo->isnull)
		archive_kept_datum(archive, type, &memo->value);
}
