/*
 * A sequence of bytes that state is saved to or loaded from. Each call does whichever the
 * archive is open for, so one function describes an operator's state for both.
 */
#ifndef STREAM_ARCHIVE_H
#define STREAM_ARCHIVE_H

#include "lib/stringinfo.h"

#include "engine/batch.h"

/* Saving: stores the block. Loading: replaces it with the next one. */
typedef void (*ArchiveTransfer)(StringInfo block, void *arg);

typedef struct Archive
{
	bool loading;
	StringInfoData block;
	ArchiveTransfer transfer;
	void *arg;
} Archive;

extern void archive_open(Archive *archive, bool loading, ArchiveTransfer transfer, void *arg);
extern void archive_close(Archive *archive);
extern void archive_bytes(Archive *archive, void *data, Size size);

/* What these load is allocated in the current memory context. */
extern void archive_datum(Archive *archive, Form_pg_attribute attribute, Datum *value);
extern void *archive_sized(Archive *archive, void *data, Size *size);
extern void archive_batch(Archive *archive, Batch *batch);

#define archive_field(archive, field) archive_bytes(archive, &(field), sizeof(field))

#endif
