#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "engine/timeline.h"
#include "log/event_time.h"
#include "log/sequencer.h"

void
check_time_range(Relation stream, Oid time_type, int64 time)
{
	if (time > MAX_TIME || time < -MAX_TIME)
		ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
						errmsg("time %s is out of range for stream \"%s\"",
							   time_to_text(time_type, time), RelationGetRelationName(stream))));
}

/* Refuses a bad time, or returns the greatest that needs no check for now. */
int64
check_event_time(Relation stream, const StreamOptions *options, Datum value, bool isnull)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(stream), options->time_column - 1);
	int64 time = DatumGetInt64(value);

	if (isnull)
		ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
						errmsg("null value in time column \"%s\" of stream \"%s\"",
							   NameStr(column->attname), RelationGetRelationName(stream)),
						errtablecol(stream, options->time_column)));
	check_time_range(stream, options->time_type, time);
	if (options->time_type == INT8OID)
		return MAX_TIME;

	int64 limit = sequencer_now() + options->max_skew;

	if (options->time_type == TIMESTAMPOID)
		limit = stream_local_time(options, limit);
	if (time > limit)
		ereport(ERROR,
				(errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				 errmsg("time %s is too far in the future for stream \"%s\"",
						time_to_text(options->time_type, time), RelationGetRelationName(stream)),
				 errdetail("The latest time accepted now is %s.",
						   time_to_text(options->time_type, limit)),
				 errhint("Check the sender's clock and time zone, or raise the stream's max_skew."),
				 errtablecol(stream, options->time_column)));
	return limit;
}
