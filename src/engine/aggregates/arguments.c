#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "engine/aggregates/arguments.h"
#include "engine/expression.h"

/* Repeats are numbered too, so that plain arguments and columns correspond. */
static Node *
number_vars(Node *node, List **vars)
{
	if (node == NULL)
		return NULL;
	if (!IsA(node, Var))
		return expression_tree_mutator(node, number_vars, vars);

	Var *var = (Var *) node;

	*vars = lappend(*vars, var);
	return (Node *) makeVar(1, (AttrNumber) list_length(*vars), var->vartype, var->vartypmod,
							var->varcollid, 0);
}

void
arguments_init(Arguments *arguments, const Aggref *aggref, TupleDesc input)
{
	Aggref *local = copyObject(unconstify(Aggref *, aggref));
	List *vars = NIL;
	ListCell *cell;

	/* A direct argument is read from any row of the group, even one that FILTER rejects. */
	arguments->filter = -1;
	if (local->aggfilter != NULL && !contain_var_clause((Node *) local->aggdirectargs))
	{
		arguments->filter = plain_column(local->aggfilter, input);
		local->aggfilter = NULL;
	}
	arguments->aggref = (Aggref *) number_vars((Node *) local, &vars);
	arguments->desc = ExecTypeFromExprList(vars);
	foreach(cell, vars)
		arguments->columns = lappend_int(arguments->columns, plain_column(lfirst(cell), input));
	arguments->row =
		batch_create(ExecTypeFromExprList(lappend(vars, makeNullConst(INT8OID, -1, InvalidOid))));
	batch_add_row(arguments->row, 0, 1, 0);
}

/* Makes an input row the row at hand, unless FILTER rejects it. */
bool
arguments_take(Arguments *arguments, const Batch *batch, int row)
{
	if (!arguments_pass(arguments, batch, row))
		return false;
	for (int i = 0; i < arguments->desc->natts; i++)
	{
		Column column = batch->columns[list_nth_int(arguments->columns, i)];

		arguments->row->columns[i].values[0] = column.values[row];
		arguments->row->columns[i].nulls[0] = column.nulls[row];
	}
	return true;
}

void
arguments_create_set(Arguments *arguments, KeyEquality equality, Size entry_size)
{
	TupleDesc desc = arguments->row->desc;

	arguments->set = row_set_create(key_create(desc, all_columns(desc), equality), entry_size);
	arguments->stride = palloc(sizeof(Column) * desc->natts);
}

/* For up to ROW_SET_STRIDE input rows, whose owners lie at "offset" in their groups. */
void
arguments_prefetch(Arguments *arguments, const Batch *batch, int from, int count, char **groups,
				   Size offset)
{
	Datum owners[ROW_SET_STRIDE];
	bool nulls[ROW_SET_STRIDE] = {0};

	for (int i = 0; i < arguments->desc->natts; i++)
	{
		Column column = batch->columns[list_nth_int(arguments->columns, i)];

		arguments->stride[i] = (Column){column.values + from, column.nulls + from};
	}
	for (int row = 0; row < count; row++)
		owners[row] = PointerGetDatum(groups[row] + offset);
	arguments->stride[arguments->desc->natts] = (Column){owners, nulls};
	row_set_prefetch(arguments->set, &(Batch){.columns = arguments->stride}, 0, count);
}

/* The entry for the row at hand. */
void *
arguments_enter(Arguments *arguments, const void *owner)
{
	Column column = arguments->row->columns[arguments->desc->natts];

	column.values[0] = PointerGetDatum(owner);
	column.nulls[0] = false;
	return row_set_enter(arguments->set, arguments->row, 0);
}

/* Makes an entry's values the row at hand. */
void
arguments_recall(Arguments *arguments, const void *entry)
{
	row_set_read_key(arguments->set, entry, arguments->row, 0);
}

/* Saves the values of "entry", or loads some and returns their entry. */
void *
arguments_persist(Arguments *arguments, const void *owner, void *entry, Archive *archive)
{
	Column *columns = arguments->row->columns;

	if (!archive->loading)
		arguments_recall(arguments, entry);
	for (int i = 0; i < arguments->desc->natts; i++)
	{
		archive_field(archive, columns[i].nulls[0]);
		if (!columns[i].nulls[0])
			archive_datum(archive, TupleDescAttr(arguments->desc, i), &columns[i].values[0]);
	}
	if (!archive->loading)
		return entry;

	entry = arguments_enter(arguments, owner);
	for (int i = 0; i < arguments->desc->natts; i++)
		if (!columns[i].nulls[0] && !TupleDescAttr(arguments->desc, i)->attbyval)
			pfree(DatumGetPointer(columns[i].values[0]));
	arguments_recall(arguments, entry);
	return entry;
}
