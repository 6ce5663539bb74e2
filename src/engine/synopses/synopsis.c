/* What all kinds of synopsis have in common, and their support functions for plain SQL. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "utils/float.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "engine/aggregates/memo.h"
#include "engine/aggregates/support.h"
#include "engine/synopses/synopsis.h"

/* An aggregate's support functions bear its name, and a suffix. */
static const SynopsisKind *
kind_supported_by(Oid function, const char *suffix)
{
	static const SynopsisKind *const kinds[] = {
		&distinct_synopsis,	 &quantile_synopsis,	  &histogram_synopsis,
		&reservoir_synopsis, &heavy_hitters_synopsis, &heavy_hitter_shares_synopsis};
	const char *name = get_func_name(function);

	for (int i = 0; i < lengthof(kinds); i++)
		if (strcmp(psprintf("%s_%s", kinds[i]->name, suffix), name) == 0)
			return kinds[i];
	elog(ERROR, "function \"%s\" belongs to no synopsis", name);
}

/* "types" are those of the value and the parameters. */
void
synopsis_call_init(SynopsisCall *call, const SynopsisKind *kind, List *types, Oid collation)
{
	*call = (SynopsisCall){kind, attribute_of_type(linitial_oid(types)), collation,
						   list_length(types) - 1, .context = CurrentMemoryContext};
	for (int i = 0; i < call->nparameters; i++)
		call->is_integer[i] = getBaseType(list_nth_oid(types, i + 1)) == INT4OID;
	if (kind->prepare != NULL)
		kind->prepare(call);
}

static double
checked_parameter(const SynopsisCall *call, int number, NullableDatum given)
{
	const SynopsisParameter *parameter = &call->kind->parameters[number];
	double value = get_float8_nan();

	if (!given.isnull)
		value = call->is_integer[number] ? DatumGetInt32(given.value) : DatumGetFloat8(given.value);
	if (!(value >= parameter->least && value <= parameter->greatest))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s of stream.%s() must be between %g and %g", parameter->name,
							   call->kind->name, parameter->least, parameter->greatest)));
	return value;
}

/* Refuses a type, or a constant parameter, that a synopsis would fail on. */
void
synopsis_check(const Aggref *aggref)
{
	const SynopsisKind *kind = synopsis_kind_of(aggref->aggfnoid);
	SynopsisCall call;
	double parameters[MAX_SYNOPSIS_PARAMETERS];

	if (kind == NULL)
		return;
	synopsis_call_init(&call, kind, aggref->aggargtypes, aggref->inputcollid);
	for (int i = 0; i < call.nparameters; i++)
	{
		Node *argument = (Node *) list_nth_node(TargetEntry, aggref->args, i + 1)->expr;
		const Const *given = (Const *) eval_const_expressions(NULL, argument);

		parameters[i] = IsA(given, Const)
							? checked_parameter(
								  &call, i, (NullableDatum){given->constvalue, given->constisnull})
							: get_float8_nan();
	}
	if (kind->check != NULL)
		kind->check(parameters);
}

/* Those of the row that is about to enter. */
void
synopsis_take_parameters(const SynopsisCall *call, Synopsis *synopsis, const NullableDatum *given)
{
	for (int i = 0; i < MAX_SYNOPSIS_PARAMETERS; i++)
	{
		const SynopsisParameter *parameter = &call->kind->parameters[i];
		double value =
			i < call->nparameters ? checked_parameter(call, i, given[i]) : parameter->usual;

		if (synopsis->rows > 0 && synopsis->parameters[i] != value)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("%s of stream.%s() must be the same for all rows of a group",
								   parameter->name, call->kind->name)));
		synopsis->parameters[i] = value;
	}
	if (synopsis->rows == 0 && call->kind->check != NULL)
		call->kind->check(synopsis->parameters);
}

/* Returns whether the result may have changed. */
bool
synopsis_change(SynopsisCall *call, Synopsis *synopsis, SynopsisRow row)
{
	bool was_coarse = synopsis->coarse_rows > 0;

	synopsis->rows += row.weight;
	synopsis->coarse_rows += row.is_coarse ? row.weight : 0;
	return synopsis_store(call)->change(call, synopsis, row) ||
		   was_coarse != (synopsis->coarse_rows > 0);
}

static NullableDatum
empty_result(const SynopsisKind *kind)
{
	return (NullableDatum){Int64GetDatum(0), !kind->is_zero_if_empty};
}

NullableDatum
synopsis_result(SynopsisCall *call, Synopsis *synopsis)
{
	if (synopsis->rows == 0)
		return empty_result(call->kind);
	return (NullableDatum){synopsis_store(call)->result(
		call, synopsis, synopsis->coarse_rows > 0 ? call->halvings : 0)};
}

typedef struct PlainState
{
	SynopsisCall *call;
	Synopsis synopsis;
} PlainState;

static SynopsisCall *
plain_call(FunctionCallInfo fcinfo)
{
	FmgrInfo *function = fcinfo->flinfo;

	if (function->fn_extra != NULL)
		return function->fn_extra;

	MemoryContext caller = MemoryContextSwitchTo(function->fn_mcxt);
	SynopsisCall *call = palloc(sizeof(SynopsisCall));
	List *types = NIL;

	for (int i = 1; i < PG_NARGS(); i++)
		types = lappend_oid(types, get_fn_expr_argtype(function, i));
	synopsis_call_init(call, kind_supported_by(function->fn_oid, "add"), types, PG_GET_COLLATION());
	MemoryContextSwitchTo(caller);
	return function->fn_extra = call;
}

SQL_FUNCTION(stream_synopsis_add)
{
	SynopsisCall *call = plain_call(fcinfo);

	if (!AggCheckCallContext(fcinfo, &call->context))
		elog(ERROR, "a synopsis was called outside an aggregate");

	PlainState *state = PG_ARGISNULL(0) ? MemoryContextAllocZero(call->context, sizeof(PlainState))
										: (PlainState *) PG_GETARG_POINTER(0);

	state->call = call;
	if (PG_ARGISNULL(1))
		PG_RETURN_POINTER(state);
	synopsis_take_parameters(call, &state->synopsis, fcinfo->args + 2);
	synopsis_change(call, &state->synopsis,
					(SynopsisRow){plain_value(call->value_type, PG_GETARG_DATUM(1)), .weight = 1,
								  .number = state->synopsis.rows});
	PG_RETURN_POINTER(state);
}

SQL_FUNCTION(stream_synopsis_result)
{
	PlainState *state = PG_ARGISNULL(0) ? NULL : (PlainState *) PG_GETARG_POINTER(0);
	NullableDatum result = state != NULL
							   ? synopsis_result(state->call, &state->synopsis)
							   : empty_result(kind_supported_by(fcinfo->flinfo->fn_oid, "result"));

	fcinfo->isnull = result.isnull;
	return result.value;
}

/* NULL if it is not one of ours. */
const SynopsisKind *
synopsis_kind_of(Oid aggregate)
{
	FmgrInfo add;

	fmgr_info(aggregate_definition(aggregate).aggtransfn, &add);
	return add.fn_addr == stream_synopsis_add ? kind_supported_by(add.fn_oid, "add") : NULL;
}
