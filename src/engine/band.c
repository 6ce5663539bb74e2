/*
 * A treap sorted by the first limit, in which each node knows the least second limit below it: an
 * interval tree. A sorted order alone would not do, since for a probe from y, "y.t BETWEEN x.start
 * AND x.stop" limits two different values of x.
 *
 * Plain SQL evaluates an operand only for rows that meet. So one that fails here, by overflow say,
 * limits nothing, and the exact test raises the error if it comes to that.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/datum.h"
#include "utils/fmgrtab.h"
#include "utils/lsyscache.h"
#include "utils/sortsupport.h"

#include "engine/band.h"

#define LEFT 0
#define RIGHT 1

#define BEFORE_ALL (-1)
#define AFTER_ALL 1

typedef struct Bound
{
	Datum value;
	int8 infinity; /* 0 if there is a value */
} pg_attribute_packed() Bound;

struct BandNode
{
	BandNode *children[2];
	int64 serial;
	uint32 record;
	Bound bounds[BAND_LIMITS];
	Bound least; /* of the second bounds in its subtree */
};

typedef struct Axis
{
	ExprState *stored; /* NULL if there is no such limit */
	ExprState *probing;
	SortSupportData order;
	int16 length;
	bool by_value;
} Axis;

typedef struct Found
{
	int64 serial;
	uint32 record;
} Found;

struct Band
{
	Axis axes[BAND_LIMITS];
	ExprContext *row;
	MemoryContext context;
	int64 serial;
	Found *found;
	Size capacity;
	Size nfound;
	Size next;
};

#define ST_SORT sort_found
#define ST_ELEMENT_TYPE Found
#define ST_COMPARE(a, b) (((a)->serial > (b)->serial) - ((a)->serial < (b)->serial))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static bool
is_not_built_in(Oid function, void *context)
{
	return function > fmgr_last_builtin_oid ||
		   fmgr_builtin_oid_index[function] == InvalidOidBuiltinMapping;
}

static bool
is_not_arithmetic(Node *node, void *context)
{
	if (IsA(node, Var) || IsA(node, Const))
		return false;
	if (!IsA(node, OpExpr) && !IsA(node, FuncExpr) && !IsA(node, CoalesceExpr) &&
		!IsA(node, RelabelType) && !IsA(node, List))
		return true;

	ListCell *cell;

	foreach(cell, IsA(node, OpExpr)		? ((OpExpr *) node)->args
				  : IsA(node, FuncExpr) ? ((FuncExpr *) node)->args
										: NIL)
	{
		TYPCATEGORY category = TypeCategory(exprType(lfirst(cell)));

		if (category != TYPCATEGORY_NUMERIC && category != TYPCATEGORY_DATETIME &&
			category != TYPCATEGORY_TIMESPAN)
			return true;
	}
	return check_functions_in_node(node, is_not_built_in, NULL) ||
		   expression_tree_walker(node, is_not_arithmetic, NULL);
}

bool
band_can_evaluate(Node *operand)
{
	return !is_not_arithmetic(operand, NULL);
}

/* Returns false if the values are such that it fails. */
static bool
try_to_evaluate(ExprState *expression, ExprContext *row, NullableDatum *result)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool succeeded = true;

	PG_TRY();
	{
		result->value = ExecEvalExprSwitchContext(expression, row, &result->isnull);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
			geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

/* True also if it fails. A search finds every row for which this is true. */
bool
band_may_hold(ExprState *inequality, ExprContext *context)
{
	NullableDatum result;

	return !try_to_evaluate(inequality, context, &result) ||
		   (!result.isnull && DatumGetBool(result.value));
}

/* "lenient" is the infinity that passes any test. */
static Bound
evaluate_bound(const Band *band, ExprState *operand, int8 lenient)
{
	NullableDatum result;

	if (operand == NULL || !try_to_evaluate(operand, band->row, &result))
		return (Bound){0, lenient};
	return result.isnull ? (Bound){0, (int8) -lenient} : (Bound){result.value, 0};
}

Band *
band_create(List *limits, ExprContext *context)
{
	Band *band = palloc0(sizeof(Band));
	ListCell *cell;

	band->row = context;
	band->context = CurrentMemoryContext;
	band->capacity = 16;
	band->found = palloc(sizeof(Found) * band->capacity);
	foreach(cell, limits)
	{
		BandLimit *limit = lfirst(cell);
		Axis *axis = &band->axes[foreach_current_index(cell)];

		axis->stored = ExecInitExpr(expression_planner(limit->stored), NULL);
		axis->probing = ExecInitExpr(expression_planner(limit->probing), NULL);
		axis->order.ssup_cxt = CurrentMemoryContext;
		axis->order.ssup_collation = limit->collation;
		PrepareSortSupportFromOrderingOp(limit->sort_operator, &axis->order);
		get_typlenbyval(exprType((Node *) limit->stored), &axis->length, &axis->by_value);
	}
	return band;
}

static inline int
compare_bounds(Band *band, int axis, Bound a, Bound b)
{
	if (a.infinity != 0 || b.infinity != 0)
		return a.infinity - b.infinity;
	return ApplySortComparator(a.value, false, b.value, false, &band->axes[axis].order);
}

static int
side_for(Band *band, const BandNode *node, const BandNode *parent)
{
	int order = compare_bounds(band, 0, node->bounds[0], parent->bounds[0]);

	return order > 0 || (order == 0 && node->serial > parent->serial) ? RIGHT : LEFT;
}

static inline uint32
priority(const BandNode *node)
{
	return hash_bytes_uint32((uint32) node->serial);
}

static BandNode *
sum_up(Band *band, BandNode *node)
{
	node->least = node->bounds[1];
	for (int side = LEFT; side <= RIGHT; side++)
		if (node->children[side] != NULL &&
			compare_bounds(band, 1, node->children[side]->least, node->least) < 0)
			node->least = node->children[side]->least;
	return node;
}

/* These return the subtree's new root. */
static BandNode *
insert(Band *band, BandNode *root, BandNode *node)
{
	if (root == NULL)
		return sum_up(band, node);

	int side = side_for(band, node, root);

	root->children[side] = insert(band, root->children[side], node);
	if (root->children[side] == node && priority(node) > priority(root))
	{
		root->children[side] = node->children[!side];
		node->children[!side] = sum_up(band, root);
		return sum_up(band, node);
	}
	if (compare_bounds(band, 1, node->bounds[1], root->least) < 0)
		root->least = node->bounds[1];
	return root;
}

static BandNode *
merge(Band *band, BandNode *left, BandNode *right)
{
	if (left == NULL || right == NULL)
		return left != NULL ? left : right;

	bool left_rises = priority(left) > priority(right);
	BandNode *root = left_rises ? left : right;

	root->children[left_rises] = left_rises ? merge(band, left->children[RIGHT], right)
											: merge(band, left, right->children[LEFT]);
	return sum_up(band, root);
}

static BandNode *
without(Band *band, BandNode *root, const BandNode *node)
{
	if (root == node)
		return merge(band, node->children[LEFT], node->children[RIGHT]);

	int side = side_for(band, node, root);

	root->children[side] = without(band, root->children[side], node);
	return compare_bounds(band, 1, node->bounds[1], root->least) == 0 ? sum_up(band, root) : root;
}

BandNode *
band_add(Band *band, BandNode **tree, uint32 record)
{
	MemoryContext caller = MemoryContextSwitchTo(band->context);
	BandNode *node = palloc(sizeof(BandNode));

	*node = (BandNode){.serial = ++band->serial, .record = record};
	for (int i = 0; i < BAND_LIMITS; i++)
	{
		const Axis *axis = &band->axes[i];
		Bound bound = evaluate_bound(band, axis->stored, BEFORE_ALL);

		if (bound.infinity == 0)
			bound.value = datumCopy(bound.value, axis->by_value, axis->length);
		node->bounds[i] = bound;
	}
	MemoryContextSwitchTo(band->row->ecxt_per_tuple_memory);
	*tree = insert(band, *tree, node);
	MemoryContextSwitchTo(caller);
	ResetExprContext(band->row);
	return node;
}

void
band_remove(Band *band, BandNode **tree, BandNode *node)
{
	MemoryContext caller = MemoryContextSwitchTo(band->row->ecxt_per_tuple_memory);

	*tree = without(band, *tree, node);
	MemoryContextSwitchTo(caller);
	ResetExprContext(band->row);
	for (int i = 0; i < BAND_LIMITS; i++)
		if (node->bounds[i].infinity == 0 && !band->axes[i].by_value)
			pfree(DatumGetPointer(node->bounds[i].value));
	pfree(node);
}

static void
collect(Band *band, const BandNode *node, const Bound *limits)
{
	for (; node != NULL && compare_bounds(band, 1, node->least, limits[1]) <= 0;
		 node = node->children[LEFT])
	{
		if (compare_bounds(band, 0, node->bounds[0], limits[0]) > 0)
			continue;
		collect(band, node->children[RIGHT], limits);
		if (compare_bounds(band, 1, node->bounds[1], limits[1]) > 0)
			continue;
		if (band->nfound == band->capacity)
		{
			band->capacity *= 2;
			band->found = repalloc_huge(band->found, sizeof(Found) * band->capacity);
		}
		band->found[band->nfound++] = (Found){node->serial, node->record};
	}
}

void
band_search(Band *band, const BandNode *tree)
{
	MemoryContext caller = MemoryContextSwitchTo(band->row->ecxt_per_tuple_memory);
	Bound limits[BAND_LIMITS];

	for (int i = 0; i < BAND_LIMITS; i++)
		limits[i] = evaluate_bound(band, band->axes[i].probing, AFTER_ALL);
	band->nfound = band->next = 0;
	collect(band, tree, limits);
	sort_found(band->found, band->nfound);
	MemoryContextSwitchTo(caller);
	ResetExprContext(band->row);
}

uint32
band_next(Band *band)
{
	return band->next < band->nfound ? band->found[band->next++].record : 0;
}
