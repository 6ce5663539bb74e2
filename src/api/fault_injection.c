/* stream.inject_fault() and stream.fault_points() */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "catalog/fault.h"
#include "compat.h"

static const char *const action_names[FAULT_ACTION_COUNT] = {
	[FAULT_ERROR] = "error", [FAULT_EXIT] = "exit", [FAULT_CRASH] = "crash"};

static FaultPoint
point_named(const char *name)
{
	for (FaultPoint point = FAULT_NONE + 1; point < FAULT_POINT_COUNT; point++)
		if (pg_strcasecmp(name, fault_sites[point].name) == 0)
			return point;
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("there is no fault point \"%s\"", name),
					errhint("stream.fault_points() lists them.")));
}

static FaultAction
action_named(const FaultSite *site, const char *name)
{
	for (FaultAction action = site->mildest; action < FAULT_ACTION_COUNT; action++)
		if (pg_strcasecmp(name, action_names[action]) == 0)
			return action;
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("fault point \"%s\" has no action \"%s\"", site->name, name),
					errhint("stream.fault_points() lists the actions of each.")));
}

/* No grant is enough, as this can crash the whole server. */
SQL_FUNCTION(stream_inject_fault)
{
	if (!superuser())
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be superuser to inject a fault")));
	if (PG_ARGISNULL(1) || PG_ARGISNULL(2) || PG_ARGISNULL(3) || PG_GETARG_INT32(2) < 0 ||
		PG_GETARG_INT32(3) < 1)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("stream.inject_fault() needs an action, after >= 0 and times >= 1")));

	FaultPoint point =
		PG_ARGISNULL(0) ? FAULT_NONE : point_named(text_to_cstring(PG_GETARG_TEXT_PP(0)));

	fault_arm(point, action_named(&fault_sites[point], text_to_cstring(PG_GETARG_TEXT_PP(1))),
			  PG_GETARG_INT32(2), PG_GETARG_INT32(3));
	PG_RETURN_VOID();
}

SQL_FUNCTION(stream_fault_points)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	InitMaterializedSRF(fcinfo, 0);
	for (int point = FAULT_NONE + 1; point < FAULT_POINT_COUNT; point++)
	{
		const FaultSite *site = &fault_sites[point];
		ArrayBuildState *actions = NULL;

		for (FaultAction action = site->mildest; action < FAULT_ACTION_COUNT; action++)
			actions = accumArrayResult(actions, CStringGetTextDatum(action_names[action]), false,
									   TEXTOID, CurrentMemoryContext);

		Datum values[] = {CStringGetTextDatum(site->name), CStringGetTextDatum(site->place),
						  makeArrayResult(actions, CurrentMemoryContext),
						  BoolGetDatum(my_database()->fault_point == point)};

		tuplestore_putvalues(result->setResult, result->setDesc, values,
							 (bool[lengthof(values)]){false});
	}
	return (Datum) 0;
}
