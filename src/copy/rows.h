/* Reads the rows of a COPY. */
#ifndef STREAM_COPY_ROWS_H
#define STREAM_COPY_ROWS_H

#include "commands/copyfrom_internal.h"
#include "executor/tuptable.h"

typedef struct RowReader RowReader;

/* No column that the COPY leaves out may have a default. */
extern RowReader *row_reader_create(CopyFromState input);

/* Those columns must be NULL in the slot already. Returns false at the end. */
extern bool row_reader_next(RowReader *reader, TupleTableSlot *slot);

#endif
