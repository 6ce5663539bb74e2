/* Output rows as JSON messages, for NOTIFY and stream.read(). */
#ifndef STREAM_MESSAGE_H
#define STREAM_MESSAGE_H

#include "catalog/definition.h"
#include "output/output_log.h"

/* What stands before the row, which comes last. */
#define ROW_LABEL ", \"row\": "

typedef struct MessageFormat MessageFormat;

extern MessageFormat *message_format_create(Relation query, const QueryDefinition *definition);

/* A message lasts until the next is made. */
extern const char *message_for_row(MessageFormat *format, const OutputReader *reader, int row,
								   int max_bytes);
extern Datum message_as_jsonb(const char *message);

extern int64 notify_channel(Relation query, const QueryDefinition *definition, int64 after,
							int64 last_seq);

#endif
