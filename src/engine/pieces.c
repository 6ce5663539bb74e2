#include "postgres.h"

#include "port/pg_bitutils.h"

#include "engine/pieces.h"
#include "engine/pool.h"

/* Classes are 16 bytes apart up to 128, and then four to each doubling. */
#define MAX_PIECE_BYTES 2048
#define MAX_BLOCK_BYTES ((Size) 64 * 1024)

/* Also rounds the size up to that of its class. */
static inline int
class_of(Size *size)
{
	int shift = pg_leftmost_one_pos32((*size - 1) | 64) - 2;
	Size steps = (*size - 1) >> shift;

	*size = (steps + 1) << shift;
	return (shift - 4) * 4 + (int) steps;
}

void *
piece_allocate(Pieces *pieces, Size size)
{
	if (size > MAX_PIECE_BYTES)
		return pool_alloc(pieces->context, size);

	void **first = &pieces->free[class_of(&size)];
	void *piece = *first;

	if (piece != NULL)
	{
		*first = *(void **) piece;
		return piece;
	}
	if (pieces->room_bytes < size)
	{
		pieces->block_bytes = Min(Max(pieces->block_bytes * 2, MAX_PIECE_BYTES), MAX_BLOCK_BYTES);
		pieces->room = pool_alloc(pieces->context, pieces->block_bytes);
		pieces->room_bytes = pieces->block_bytes;
	}
	pieces->room += size;
	pieces->room_bytes -= size;
	return pieces->room - size;
}

void
piece_free(Pieces *pieces, void *piece, Size size)
{
	if (size > MAX_PIECE_BYTES)
	{
		pool_free(piece);
		return;
	}

	void **first = &pieces->free[class_of(&size)];

	*(void **) piece = *first;
	*first = piece;
}
