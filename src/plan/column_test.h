/* A condition that compares one column with something else, as an index can use it. */
#ifndef STREAM_COLUMN_TEST_H
#define STREAM_COLUMN_TEST_H

#include "nodes/primnodes.h"

typedef struct ColumnTest
{
	const Var *column;
	Oid comparison; /* the operator, with the column on its left */
	Oid collation;
	Node *value;
	bool is_array; /* the column is compared with any of the value's elements */
} ColumnTest;

extern bool is_column(Node *node, int varno, AttrNumber attnum);
extern bool read_column_test(Node *condition, int varno, AttrNumber attnum, ColumnTest *test);

/* Would a value that passes also hash like the column's? */
extern bool test_is_hashable(const ColumnTest *test);

/* Its B-tree strategy if it compares integers or times; else InvalidStrategy. */
extern int test_range_strategy(const ColumnTest *test);

#endif
