/* Each stored format has a version, which docs/backup.md lists. */
#ifndef STREAM_FORMAT_H
#define STREAM_FORMAT_H

static inline void
check_format(const char *what, int64 found, int known)
{
	if (unlikely(found != known))
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED),
				 errmsg("%s has unknown format version " INT64_FORMAT, what, found),
				 errdetail("This build of stream_ext reads version %d.", known),
				 errhint("Install the version of stream_ext that wrote it, or a later one.")));
}

#endif
