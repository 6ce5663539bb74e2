/* The lists behind stream.errors and stream.late_rows: a query's last few of each, in the log. */
#ifndef STREAM_INCIDENTS_H
#define STREAM_INCIDENTS_H

#include "engine/incident.h"
#include "log/log.h"

#define MAX_LISTED_INCIDENTS 1000

typedef struct IncidentWriter
{
	Oid query;
	int64 written_through; /* the ticket up to which they are in the log already */
	bool muted;
	struct Pending *pending[2]; /* late rows and errors of this transaction, or NULL */
} IncidentWriter;

extern IncidentWriter incidents_open(Oid query);

/* "named" is the descriptor of the incident's batch, with the names to show. */
extern void incidents_add(IncidentWriter *writer, const Incident *incident, TupleDesc named);
extern void incidents_write(IncidentWriter *writer, int64 ticket);
extern int64 incidents_count(Oid query, LogKind kind);

static inline bool
incidents_are_pending(const IncidentWriter *writer)
{
	return writer->pending[0] != NULL || writer->pending[1] != NULL;
}

#endif
