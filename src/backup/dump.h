/*
 * What a dump holds of a stream or a query beyond PostgreSQL's own statements: rows of the table
 * stream.dump. Its items are numbered from 1, and followed by a summary with the number 0.
 */
#ifndef STREAM_DUMP_H
#define STREAM_DUMP_H

#include "utils/jsonb.h"

#include "backup/portable.h"

#define DUMP_FORMAT 1

typedef enum ItemKind
{
	/* With "format" and "items". A stream's has "rows", and "fingerprint" if no query reads it. */
	ITEM_SUMMARY = 's',

	/* A query's first item. Its texts are each input's name, and a table's fingerprint. */
	ITEM_DEFINITION = 'd',
	ITEM_PROGRESS = 'p',

	/* Entries of one log follow. It has their columns, "unlogged", and for a table its "input". */
	ITEM_LOG = 'l',
	ITEM_ENTRY = 'e'
} ItemKind;

typedef struct DumpItem
{
	char kind;
	Jsonb *fields;
	Portable data;
} DumpItem;

enum
{
	ITEM_COLUMN_NUMBER,
	ITEM_COLUMN_RELATION,
	ITEM_COLUMN_KIND,
	ITEM_COLUMN_FIELDS,
	ITEM_COLUMN_BYTES,
	ITEM_COLUMN_TEXTS,
	ITEM_COLUMNS
};

#endif
