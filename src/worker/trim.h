/* Deletes from the log what is past its retention and needed by nothing. */
#ifndef STREAM_TRIM_H
#define STREAM_TRIM_H

#include "nodes/pg_list.h"

typedef struct Trim
{
	int64 frontier;
	int64 budget;	  /* in bytes; results follow */
	int64 next_due;	  /* the ticket at which more will be past its retention */
	List *in_the_way; /* the queries whose checkpoints hold that up */
} Trim;

extern Trim trim_log(int64 frontier);

#endif
