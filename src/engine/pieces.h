/*
 * Memory for many small values whose owner knows their sizes. palloc() would give each a header and
 * round it up to a power of two, which nearly doubles a row of text.
 */
#ifndef STREAM_PIECES_H
#define STREAM_PIECES_H

#define PIECE_CLASSES 24

typedef struct Pieces
{
	MemoryContext context;
	void *free[PIECE_CLASSES]; /* each free piece starts with the next of its class */
	char *room;
	Size room_bytes;
	Size block_bytes; /* of the block that the room is in */
} Pieces;

/* Pieces are MAXALIGNed, and not empty. */
extern void *piece_allocate(Pieces *pieces, Size size);
extern void piece_free(Pieces *pieces, void *piece, Size size);

#endif
