/* stream.create_plan() */
#include "postgres.h"

#include "miscadmin.h"
#include "parser/parse_func.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/internal.h"
#include "compat.h"
#include "cql/plan_json.h"

#define ARG_PLAN 1

/* It has the arguments of stream.create_query(), and calls that with CQL in place of the plan. */
SQL_FUNCTION(stream_create_plan)
{
	Oid function = LookupFuncName(list_make2(makeString(SCHEMA_NAME), makeString("create_query")),
								  -1, NULL, false);
	FmgrInfo create_query;

	if (pg_proc_aclcheck(function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, get_func_name(function));
	if (PG_ARGISNULL(ARG_PLAN))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("plan must not be null")));

	char *cql = plan_to_cql(PG_GETARG_JSONB_P(ARG_PLAN));
	ErrorContextCallback context = {error_context_stack, name_field_at_error, cql};
	Size size = SizeForFunctionCallInfo(PG_NARGS());
	FunctionCallInfo call = memcpy(palloc(size), fcinfo, size);

	fmgr_info(function, &create_query);
	call->flinfo = &create_query;
	call->args[ARG_PLAN].value = CStringGetTextDatum(cql);
	error_context_stack = &context;

	Datum query = FunctionCallInvoke(call);

	error_context_stack = context.previous;
	return query;
}
