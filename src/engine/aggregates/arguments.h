/* The input columns that an aggregate reads, and a store for the values it meets in them. */
#ifndef STREAM_ARGUMENTS_H
#define STREAM_ARGUMENTS_H

#include "nodes/primnodes.h"

#include "engine/row_set.h"

typedef struct Arguments
{
	Aggref *aggref; /* its Vars count the columns of "desc" */
	TupleDesc desc;
	List *columns; /* where in the input each of those is */
	int filter;	   /* the input column that says whether a row counts, or -1 */

	/* The row at hand. After the arguments comes its owner, so one set serves all groups. */
	Batch *row;
	RowSet *set;
	Column *stride; /* room for prefetching */
} Arguments;

extern void arguments_init(Arguments *arguments, const Aggref *aggref, TupleDesc input);
extern bool arguments_take(Arguments *arguments, const Batch *batch, int row);

/* An entry is a payload for one owner and one combination of values. */
extern void arguments_create_set(Arguments *arguments, KeyEquality equality, Size entry_size);
extern void arguments_prefetch(Arguments *arguments, const Batch *batch, int from, int count,
							   char **groups, Size offset);
extern void *arguments_enter(Arguments *arguments, const void *owner);
extern void arguments_recall(Arguments *arguments, const void *entry);
extern void *arguments_persist(Arguments *arguments, const void *owner, void *entry,
							   Archive *archive);

/* Does FILTER let the input row through? */
static inline bool
arguments_pass(const Arguments *arguments, const Batch *batch, int row)
{
	return arguments->filter < 0 || (!batch->columns[arguments->filter].nulls[row] &&
									 DatumGetBool(batch->columns[arguments->filter].values[row]));
}

#endif
