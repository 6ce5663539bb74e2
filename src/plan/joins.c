/* Plans one join of two stages or more. */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "engine/band.h"
#include "engine/expression.h"
#include "plan/planner.h"

/* A join being planned. */
typedef struct Joining
{
	const Planner *planner;
	List *inputs;  /* Dependents */
	List *columns; /* of the output */
	List **stored; /* for each input, its columns and then any other keys */
	JoinSpec spec;
} Joining;

/* An operand in the type, and with the collation, that its comparison works in. */
static Node *
as_key(const OpExpr *test, Node *operand, bool widens)
{
	if (widens)
		return coerce_to_common_type(NULL, operand, INT8OID, "JOIN");
	if (exprCollation(operand) == test->inputcollid || !OidIsValid(exprCollation(operand)))
		return operand;
	return (Node *) makeRelabelType((Expr *) operand, exprType(operand), exprTypmod(operand),
									test->inputcollid, COERCE_IMPLICIT_CAST);
}

static bool
belongs_to(List *columns, Node *operand)
{
	return can_bind(columns, operand) && !can_bind(NIL, operand);
}

/*
 * If the conjunct compares the two lists of columns in their type's own order, gives the operands
 * and returns the B-tree strategy by which the left one is compared with the right.
 */
static int
split_comparison(Node *conjunct, List *left, List *right, Node **operands)
{
	OpExpr *test = (OpExpr *) conjunct;

	if (!IsA(test, OpExpr) || list_length(test->args) != 2)
		return InvalidStrategy;

	bool commuted =
		!belongs_to(left, linitial(test->args)) || !belongs_to(right, lsecond(test->args));
	Node *a = list_nth(test->args, commuted);
	Node *b = list_nth(test->args, !commuted);
	Oid a_type = getBaseType(exprType(a));
	Oid b_type = getBaseType(exprType(b));
	TypeCacheEntry *type = lookup_type_cache(a_type, TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);
	bool widens = a_type != b_type && is_plain_integer(a_type) && is_plain_integer(b_type);

	if (!belongs_to(left, a) || !belongs_to(right, b) || a_type == RECORDOID ||
		(a_type != b_type && !widens))
		return InvalidStrategy;
	operands[0] = as_key(test, a, widens);
	operands[1] = as_key(test, b, widens);
	if (test->opno == type->eq_opr)
		return BTEqualStrategyNumber;

	int strategy = OidIsValid(type->lt_opr) ? get_op_opfamily_strategy(test->opno, type->btree_opf)
											: InvalidStrategy;

	return commuted && strategy != InvalidStrategy ? BTCommuteStrategyNumber(strategy) : strategy;
}

/* Is the conjunct an equality between the two lists of columns that can be a hash key? */
bool
split_equality(Node *conjunct, List *left, List *right, Node **left_key, Node **right_key)
{
	Node *operands[2];

	if (split_comparison(conjunct, left, right, operands) != BTEqualStrategyNumber)
		return false;
	*left_key = operands[0];
	*right_key = operands[1];
	return true;
}

/* Has the stage at most one row for each value of the expressions? */
bool
is_unique_on(Stage stage, List *keys)
{
	ListCell *cell;

	foreach(cell, stage.step->key)
		if (!list_member(keys, list_nth(stage.columns, lfirst_int(cell))))
			return false;
	return stage.step->has_key;
}

static Stage
input_rows(const Joining *joining, int input)
{
	return ((Dependent *) list_nth(joining->inputs, input))->rows;
}

/* As split_comparison(), for any two inputs. The earlier one comes first. */
static int
find_comparison(const Joining *joining, Node *conjunct, int *inputs, Node **operands)
{
	for (inputs[1] = 1; inputs[1] < list_length(joining->inputs); inputs[1]++)
		for (inputs[0] = 0; inputs[0] < inputs[1]; inputs[0]++)
		{
			int strategy = split_comparison(conjunct, input_rows(joining, inputs[0]).columns,
											input_rows(joining, inputs[1]).columns, operands);

			if (strategy != InvalidStrategy)
				return strategy;
		}
	return InvalidStrategy;
}

static void
add_key(Joining *joining, const int *inputs, Node **operands, bool nulls_match)
{
	JoinKey *key = palloc0(sizeof(JoinKey));

	for (int end = 0; end < 2; end++)
	{
		List **stored = &joining->stored[inputs[end]];

		*stored = list_append_unique(*stored, operands[end]);
		key->inputs[end] = inputs[end];
		key->columns[end] = position_of(*stored, operands[end]);
	}
	key->nulls_match = nulls_match;
	joining->spec.keys = lappend(joining->spec.keys, key);
}

/* Returns whether the conjunct is stream.same() of two inputs. */
static bool
add_same_key(Joining *joining, Node *conjunct)
{
	List *operands = same_operands(conjunct);
	int inputs[] = {-1, -1};

	for (int end = 0; end < list_length(operands); end++)
		for (int i = list_length(joining->inputs) - 1; i >= 0; i--)
			if (belongs_to(input_rows(joining, i).columns, list_nth(operands, end)))
				inputs[end] = i;

	int first = inputs[1] < inputs[0];

	if (inputs[first] < 0 || inputs[0] == inputs[1])
		return false;
	add_key(joining, (int[]){inputs[first], inputs[!first]},
			(Node *[]){list_nth(operands, first), list_nth(operands, !first)}, true);
	return true;
}

static void
add_input(Joining *joining, int number)
{
	Dependent *input = list_nth(joining->inputs, number);
	ListCell *outer;
	ListCell *param;

	joining->columns = list_concat(joining->columns, input->rows.columns);
	joining->stored[number] = list_copy(input->rows.columns);
	joining->spec.widths = lappend_int(joining->spec.widths, list_length(input->rows.columns));
	forboth(outer, input->outer, param, input->params)
	{
		int owner = 0;

		while (owner < number - 1 && !can_bind(input_rows(joining, owner).columns, lfirst(outer)))
			owner++;
		add_key(joining, (int[]){owner, number}, (Node *[]){lfirst(outer), lfirst(param)}, true);
	}
}

/* Does the bound expression use the input's columns alone? An earlier one may have their names. */
static bool
is_from_input(const Joining *joining, Node *bound, int input)
{
	int first = 0;
	ListCell *cell;

	for (int i = 0; i < input; i++)
		first += list_nth_int(joining->spec.widths, i);
	foreach(cell, pull_var_clause(bound, 0))
		if (lfirst_node(Var, cell)->varattno <= first ||
			lfirst_node(Var, cell)->varattno > first + list_nth_int(joining->spec.widths, input))
			return false;
	return true;
}

/* Returns whether the conjunct is an inequality that an index can serve. */
static bool
add_inequality(Joining *joining, Node *conjunct)
{
	JoinInequality *inequality = palloc0(sizeof(JoinInequality));
	int inputs[2];
	Node *operands[2];
	int strategy = find_comparison(joining, conjunct, inputs, operands);

	if (strategy == InvalidStrategy ||
		!band_can_evaluate(
			bind_to(joining->planner, joining->columns, (Node *) ((OpExpr *) conjunct)->args)))
		return false;
	for (int end = 0; end < 2; end++)
	{
		Node *bound = bind_to(joining->planner, joining->columns, operands[end]);
		int place = strategy < BTEqualStrategyNumber ? end : !end;

		if (!is_from_input(joining, bound, inputs[end]))
			return false;
		inequality->inputs[place] = inputs[end];
		inequality->operands[place] = (Expr *) bound;
	}
	joining->spec.inequalities = lappend(joining->spec.inequalities, inequality);
	return true;
}

/*
 * Midway through an instant, a new row meets old ones. What could fail waits until those pairs
 * have cancelled, unless that would let the whole product of two windows through. In a multiway
 * join it always waits, so that it does not matter in which order the inputs are probed.
 */
static bool
failures_can_wait(const Joining *joining, const Step *step)
{
	return list_length(joining->inputs) > 2 ||
		   (joining->spec.type == JOIN_INNER && step->removal != REMOVAL_NONE &&
			(joining->spec.keys != NIL || step->revises ||
			 is_unique_on(input_rows(joining, 0), NIL) ||
			 is_unique_on(input_rows(joining, 1), NIL)));
}

/* Returns those that are left for a filter above. */
static List *
add_conditions(Joining *joining, Step *step, List *conjuncts)
{
	bool can_wait = failures_can_wait(joining, step);
	List *after = NIL;
	ListCell *cell;

	foreach(cell, conjuncts)
	{
		bool is_indexed = add_inequality(joining, lfirst(cell));

		if (can_wait && contain_leaked_vars(lfirst(cell)))
		{
			after = lappend(after, lfirst(cell));
			if (!is_indexed)
				continue;
			joining->spec.tentative =
				lappend_int(joining->spec.tentative, list_length(step->expressions));
		}
		step->expressions =
			lappend(step->expressions, bind_to(joining->planner, joining->columns, lfirst(cell)));
	}
	return after;
}

/* Does a row of the inputs before it match one of its rows at most? */
static bool
is_looked_up(const Joining *joining, int input)
{
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, joining->spec.keys)
		if (((JoinKey *) lfirst(cell))->inputs[1] == input)
			keys = lappend(
				keys, list_nth(joining->stored[input], ((JoinKey *) lfirst(cell))->columns[1]));
	return is_unique_on(input_rows(joining, input), keys);
}

static Step *
stored_step(const Joining *joining, int input)
{
	return add_projection(joining->planner, input_rows(joining, input), joining->stored[input])
		.step;
}

static Step *
join_step(const Joining *joining)
{
	Step *step = step_create(STEP_JOIN, stored_step(joining, 0));
	bool only_grows = joining->spec.type == JOIN_INNER && step->removal == REMOVAL_NONE;

	step->has_key &= joining->spec.type != JOIN_FULL;
	for (int i = 1; i < list_length(joining->inputs); i++)
	{
		Step *input = stored_step(joining, i);

		input->consumers++;
		step->more_inputs = lappend(step->more_inputs, input);
		step->revises |= input->revises;
		step->has_key &= is_looked_up(joining, i);
		only_grows &= input->removal == REMOVAL_NONE;
	}
	step->desc = ExecTypeFromExprList(joining->columns);
	step->removal = only_grows ? REMOVAL_NONE : REMOVAL_ANY;
	step->key = step->has_key ? step->key : NIL;
	return step;
}

/*
 * Joins Dependents: two, or more if it is inner. Beside the conjuncts, the "params" of each must be
 * the same as its "outer" in those before it, where NULL is the same as NULL. Where several have a
 * column, the first keeps the name.
 */
Stage
add_multiway_join(const Planner *planner, JoinType type, List *inputs, List *conjuncts)
{
	Joining joining = {planner, inputs, NIL, palloc(sizeof(List *) * list_length(inputs)),
					   (JoinSpec){.type = type, .probing_side = -1}};
	List *residual = NIL;
	ListCell *cell;

	for (int i = 0; i < list_length(inputs); i++)
		add_input(&joining, i);
	foreach(cell, conjuncts)
	{
		int ends[2];
		Node *operands[2];

		if (find_comparison(&joining, lfirst(cell), ends, operands) == BTEqualStrategyNumber)
			add_key(&joining, ends, operands, false);
		else if (!add_same_key(&joining, lfirst(cell)))
			residual = lappend(residual, lfirst(cell));
	}

	Step *step = join_step(&joining);
	List *after = add_conditions(&joining, step, residual);

	step->join = joining.spec;
	return add_filters(planner, add_net((Stage){step, joining.columns}), after);
}

Stage
add_join(const Planner *planner, JoinType type, Stage left, Dependent right, List *conjuncts)
{
	return add_multiway_join(planner, type, list_make2(&(Dependent){left}, &right), conjuncts);
}

/* A view store cancels changes too, so a last join needs no net if nothing after it can fail. */
void
drop_last_net(Step **root)
{
	Step **link = root;

	while (((*link)->kind == STEP_FILTER || (*link)->kind == STEP_PROJECT) &&
		   !contain_leaked_vars((Node *) (*link)->expressions))
		link = &(*link)->input;
	if ((*link)->kind == STEP_NET && (*link)->input->kind == STEP_JOIN)
		*link = (*link)->input;
}
