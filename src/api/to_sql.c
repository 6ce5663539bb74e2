/* stream.to_sql() */
#include "postgres.h"

#include "parser/scansup.h"
#include "utils/builtins.h"

#include "compat.h"
#include "cql/analyze.h"
#include "plan/plan.h"

SQL_FUNCTION(stream_to_sql)
{
	Cql *cql = cql_begin(text_to_cstring(PG_GETARG_TEXT_PP(0)));

	if (plan_query(cql->query, cql->pstate, cql->relations)->root->is_stream)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a query that yields a stream has no one-off SQL"),
						errhint("Give its streams windows, and leave out IStream, DStream and "
								"RStream.")));

	StringInfo sql = cql_as_one_off(cql);

	cql_end(cql);
	while (sql->len > 0 && scanner_isspace(sql->data[sql->len - 1]))
		sql->len--;
	PG_RETURN_TEXT_P(cstring_to_text_with_len(sql->data, sql->len));
}
