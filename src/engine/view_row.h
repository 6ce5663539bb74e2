/*
 * A row of a window view, packed: its number of copies, four bits for each column that say how it
 * is stored, and the values. Those that go by value take only their significant bytes.
 */
#ifndef STREAM_VIEW_ROW_H
#define STREAM_VIEW_ROW_H

#include "engine/batch.h"

/* Starts on a MAXALIGN boundary, with at least that many readable bytes before it. */
typedef struct ViewRow ViewRow;

/* A row less its number of copies. Rows are the same just if one's image starts the other's. */
typedef struct RowImage
{
	const char *bytes;
	Size size;
} RowImage;

/* In the current memory context. */
extern RowImage view_row_image(const Batch *batch, int row);

extern Size view_row_size(RowImage image, int64 copies);
extern void view_row_write(ViewRow *row, RowImage image, int64 copies);

/* The copies of a row that has this image, else 0. "room" is the row's size or more. */
extern int64 view_row_match(const ViewRow *row, Size room, RowImage image);

/* Lends the values to a virtual slot, and returns the number of copies. */
extern int64 view_row_read(const ViewRow *row, TupleTableSlot *slot);

#endif
