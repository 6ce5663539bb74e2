#include "postgres.h"

#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "regex/regex.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "engine/infallible.h"

/* Beside the LEAKPROOF functions, these have a result for all arguments. */
/* clang-format off */
static const Oid total_functions[] = {
	F_NUMERIC_EQ, F_NUMERIC_NE, F_NUMERIC_LT, F_NUMERIC_LE, F_NUMERIC_GT, F_NUMERIC_GE,
	F_NUMERIC_INT2, F_NUMERIC_INT4, F_NUMERIC_INT8, F_NUMERIC_ABS, F_FLOAT4ABS, F_FLOAT8ABS,
	F_ABS_NUMERIC, F_ABS_FLOAT4, F_ABS_FLOAT8, F_INT4AND, F_INT4OR, F_INT8AND, F_INT8OR,
	F_LOWER_TEXT, F_UPPER_TEXT, F_LENGTH_TEXT, F_CHAR_LENGTH_TEXT, F_OCTET_LENGTH_TEXT,
	F_STRPOS, F_POSITION_TEXT_TEXT, F_LEFT, F_RIGHT, F_BTRIM_TEXT, F_MD5_TEXT,
	F_JSONB_OBJECT_FIELD, F_JSONB_OBJECT_FIELD_TEXT, F_JSONB_ARRAY_ELEMENT,
	F_JSONB_ARRAY_ELEMENT_TEXT, F_JSONB_EXISTS, F_JSONB_EXISTS_ANY, F_JSONB_EXISTS_ALL,
	F_NETWORK_SUB, F_NETWORK_SUBEQ, F_NETWORK_SUP, F_NETWORK_SUPEQ};
/* clang-format on */

/* The number that a divisor is, or 0 if it is none. */
static int64
integer_constant(const Node *node)
{
	const Const *constant = (const Const *) node;

	return IsA(node, Const) && !constant->constisnull ? DatumGetInt64(constant->constvalue) : 0;
}

static char *
text_constant(const Node *node)
{
	const Const *constant = (const Const *) node;

	return IsA(node, Const) && !constant->constisnull ? TextDatumGetCString(constant->constvalue)
													  : NULL;
}

static bool
is_like_pattern(const char *pattern)
{
	return pattern != NULL && (pattern[0] == '\0' || pattern[strlen(pattern) - 1] != '\\');
}

static bool
is_regular_expression(const char *pattern, int flags, Oid collation)
{
	if (pattern == NULL)
		return false;

	pg_wchar *wide = palloc(sizeof(pg_wchar) * (strlen(pattern) + 1));
	regex_t compiled;

	if (pg_regcomp(&compiled, wide, pg_mb2wchar(pattern, wide), flags, collation) != REG_OKAY)
		return false;
	pg_regfree(&compiled);
	return true;
}

static bool
is_total(Oid function, const List *arguments, Oid collation)
{
	const ListCell *cell;

	/* Text functions refuse to work with no collation, and many with a nondeterministic one. */
	foreach(cell, arguments)
		if (type_is_collatable(exprType(lfirst(cell))) &&
			!(OidIsValid(collation) && get_collation_isdeterministic(collation)))
			return false;
	switch (function)
	{
		case F_INT2MOD:
		case F_INT4MOD:
		case F_INT8MOD:
		case F_INT4DIV:
		case F_INT8DIV:
		case F_INT84DIV:
			return integer_constant(lsecond(arguments)) > 0;
		case F_TEXTLIKE:
		case F_TEXTNLIKE:
		case F_TEXTICLIKE:
		case F_TEXTICNLIKE:
			return is_like_pattern(text_constant(lsecond(arguments)));
		case F_TEXTREGEXEQ:
		case F_TEXTREGEXNE:
			return is_regular_expression(text_constant(lsecond(arguments)), REG_ADVANCED,
										 collation);
		case F_TEXTICREGEXEQ:
		case F_TEXTICREGEXNE:
			return is_regular_expression(text_constant(lsecond(arguments)),
										 REG_ADVANCED | REG_ICASE, collation);
		default:
			break;
	}
	for (int i = 0; i < lengthof(total_functions); i++)
		if (total_functions[i] == function)
			return true;
	return get_func_leakproof(function);
}

static bool
can_fail(Node *node, void *context)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_FuncExpr:
			if (!is_total(((FuncExpr *) node)->funcid, ((FuncExpr *) node)->args,
						  exprInputCollation(node)))
				return true;
			break;
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
			if (!is_total(get_opcode(((OpExpr *) node)->opno), ((OpExpr *) node)->args,
						  exprInputCollation(node)))
				return true;
			break;
		case T_ScalarArrayOpExpr:
		{
			ScalarArrayOpExpr *test = (ScalarArrayOpExpr *) node;
			Node *left = linitial(test->args);

			/* Any element may be the right operand. */
			if (!is_total(get_opcode(test->opno), list_make2(left, makeNode(CaseTestExpr)),
						  test->inputcollid))
				return true;
			break;
		}
		case T_ArrayExpr:
			if (((ArrayExpr *) node)->multidims)
				return true;
			break;
		case T_List:
		case T_Var:
		case T_Const:
		case T_BoolExpr:
		case T_NullTest:
		case T_BooleanTest:
		case T_RelabelType:
		case T_CollateExpr:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
			break;
		default:
			return true;
	}
	return expression_tree_walker(node, can_fail, context);
}

bool
cannot_fail(Node *expression)
{
	return !can_fail(expression, NULL);
}
