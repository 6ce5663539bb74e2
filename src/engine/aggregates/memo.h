/*
 * A value that is remembered until what it came from changes. An aggregate's result is kept in
 * one, checkpoints included, so a group's old row is retracted with the very bytes it had.
 */
#ifndef STREAM_MEMO_H
#define STREAM_MEMO_H

#include "engine/archive.h"

/* Starts zeroed. */
typedef struct Memo
{
	Datum value;
	bool isnull;
	bool known;
} Memo;

extern Form_pg_attribute attribute_of_type(Oid type);
extern void memo_set(Memo *memo, Form_pg_attribute type, NullableDatum value,
					 MemoryContext context);
extern void memo_forget(Memo *memo, Form_pg_attribute type);
extern void memo_persist(Memo *memo, Form_pg_attribute type, Archive *archive);

static inline NullableDatum
memo_get(const Memo *memo)
{
	return (NullableDatum){memo->value, memo->isnull};
}

#endif
