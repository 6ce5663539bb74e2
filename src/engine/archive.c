#include "postgres.h"

#include "miscadmin.h"

#include "engine/archive.h"
#include "engine/chunk.h"

#define BLOCK_BYTES (1024 * 1024)

void
archive_open(Archive *archive, bool loading, ArchiveTransfer transfer, void *arg)
{
	*archive = (Archive){.loading = loading, .transfer = transfer, .arg = arg};
	initStringInfo(&archive->block);
}

static void
next_block(Archive *archive)
{
	CHECK_FOR_INTERRUPTS();
	archive->transfer(&archive->block, archive->arg);
	if (!archive->loading)
		resetStringInfo(&archive->block);
}

void
archive_close(Archive *archive)
{
	if (!archive->loading && archive->block.len > 0)
		next_block(archive);
	pfree(archive->block.data);
}

void
archive_bytes(Archive *archive, void *data, Size size)
{
	StringInfo block = &archive->block;
	char *next = data;

	while (size > 0)
	{
		Size room = archive->loading ? block->len - block->cursor : BLOCK_BYTES - block->len;
		int step = (int) Min(size, room);

		if (step == 0)
			next_block(archive);
		else if (archive->loading)
		{
			memcpy(next, block->data + block->cursor, step);
			block->cursor += step;
		}
		else
			appendBinaryStringInfoNT(block, next, step);
		next += step;
		size -= step;
	}
}

/* Bytes whose number is stored with them. Returns "data", or what was loaded. */
void *
archive_sized(Archive *archive, void *data, Size *size)
{
	archive_field(archive, *size);
	if (archive->loading)
		data = palloc(*size);
	archive_bytes(archive, data, *size);
	return data;
}

void
archive_datum(Archive *archive, Form_pg_attribute attribute, Datum *value)
{
	if (attribute->attbyval)
	{
		archive_field(archive, *value);
		return;
	}

	Size size = archive->loading ? 0 : att_addlength_datum(0, attribute->attlen, *value);

	*value = PointerGetDatum(archive_sized(archive, DatumGetPointer(*value), &size));
}

/* Loads into an empty batch. Large batches go in slices, as a chunk is at most 1 GB. */
void
archive_batch(Archive *archive, Batch *batch)
{
	int rows = batch->rows;
	Column *columns = palloc(sizeof(Column) * batch->desc->natts);

	archive_field(archive, rows);
	for (int from = 0; from < rows; from += BATCH_ROWS)
	{
		Chunk *chunk = NULL;
		Size size = 0;

		if (!archive->loading)
		{
			Batch slice;

			batch_slice(&slice, columns, batch, from, Min(rows - from, BATCH_ROWS));
			chunk = chunk_pack(&slice, CHUNK_ALL_HEADERS);
			size = VARSIZE(chunk);
		}
		chunk = archive_sized(archive, chunk, &size);
		if (archive->loading)
			batch_own_values(batch, chunk_unpack(chunk, batch, NULL));
		pfree(chunk);
	}
	pfree(columns);
}
