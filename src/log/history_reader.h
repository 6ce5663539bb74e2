/* Plays a stream's retained history, as one snapshot sees it, into a graph of operators. */
#ifndef STREAM_HISTORY_READER_H
#define STREAM_HISTORY_READER_H

#include "engine/graph.h"
#include "log/history.h"
#include "log/sieve.h"

typedef struct HistoryReader
{
	Log log;
	Oid stream;
	AttrNumber time_column; /* invalid in arrival time */
	TimeScale *scale;
	int64 now; /* by the server's clock */
	HistoryStart start;
	int64 trimmed_through; /* the greatest timestamp that is missing, or TIME_BEGINNING */
	int64 end;			   /* the stream's clock by then, or TIME_BEGINNING */
} HistoryReader;

extern HistoryReader history_reader_open(Relation stream, Snapshot snapshot, int64 now);
extern void history_reader_close(HistoryReader *reader);

/* A time from which at least this many rows have been admitted, or TIME_BEGINNING. */
extern int64 history_reader_time_of_last(HistoryReader *reader, int64 rows);

/* The source has the stream's own descriptor. */
extern void history_reader_play(HistoryReader *reader, Operator *source, Sieve sieve);

#endif
