/* The chunks of a stream's history that one who plays it from the start has no use for. */
#ifndef STREAM_SIEVE_H
#define STREAM_SIEVE_H

#include "log/lookup.h"

/* With all zeroes it drops nothing. The rows that it drops still move the clock. */
typedef struct Sieve
{
	int64 through; /* the last ticket that it applies to */

	/* Rows that are admitted before this time can go; and with the flag, older ones at any time. */
	int64 since;
	bool drops_late_rows;

	/*
	 * So can the chunks after "origin" and up to "covered" that are not listed, and have no time
	 * after "latest". Those before have been truncated or trimmed, so no index knows of them.
	 */
	ChunkPlace origin;
	ChunkPlace covered;
	int64 latest;
	ChunkPlace *places;
	int64 count;
	int64 next;
} Sieve;

extern void sieve_keep_keys(Sieve *sieve, Log *log, const IndexShape *shape, Criteria keys);

/* In event time, for a commit that finds the clock so. */
extern bool sieve_drops_commit(const Sieve *sieve, const LogEntry *commit, Clock clock);
extern int64 sieve_first_part(const Sieve *sieve, const LogScan *commits, Clock clock);

/* Chunks must be asked for in their order. */
extern bool sieve_drops_chunk(Sieve *sieve, ChunkPlace place, Clock clock);

#endif
