#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"

#include "scan/clauses.h"

bool
clause_tests_column(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *clause, AttrNumber attnum,
					ColumnTest *test)
{
	return attnum != InvalidAttrNumber &&
		   read_column_test((Node *) clause->clause, (int) rel->relid, attnum, test) &&
		   restriction_is_securely_promotable(clause, rel) &&
		   !bms_is_member((int) rel->relid, pull_varnos(root, test->value)) &&
		   !contain_volatile_functions(test->value);
}

static bool
is_member(PlannerInfo *root, RelOptInfo *rel, EquivalenceClass *class, EquivalenceMember *member,
		  void *attnum)
{
	return is_column((Node *) member->em_expr, (int) rel->relid, *(AttrNumber *) attnum);
}

List *
relations_joined_to(PlannerInfo *root, RelOptInfo *rel, AttrNumber attnum)
{
	List *joins = NIL;
	List *sets = NIL;
	ListCell *cell;

	if (rel->has_eclass_joins)
		joins = generate_implied_equalities_for_column(root, rel, is_member, &attnum,
													   rel->lateral_referencers);
	foreach(cell, list_concat(joins, rel->joininfo))
	{
		RestrictInfo *join = lfirst(cell);
		Relids outer =
			bms_difference(bms_union(join->clause_relids, rel->lateral_relids), rel->relids);
		ColumnTest test;

		if (join_clause_is_movable_to(join, rel) && !bms_is_empty(outer) &&
			clause_tests_column(root, rel, join, attnum, &test))
			sets = lappend(sets, outer);
	}
	return sets;
}
