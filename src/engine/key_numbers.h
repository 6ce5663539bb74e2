/*
 * Stands in for the hash function that some types lack, such as money[]. The values in use are
 * kept sorted, and each has a number to hash in its place.
 */
#ifndef STREAM_KEY_NUMBERS_H
#define STREAM_KEY_NUMBERS_H

#include "engine/key.h"

typedef struct KeyNumbers KeyNumbers;

/* NULL if the key needs none. */
extern KeyNumbers *key_numbers_create(const Key *key);

/*
 * Counts uses of the values, which are the key's columns, or takes them back. Returns what to add
 * to their hash. That stays the same from their first use to the taking back of their last.
 */
extern uint32 key_numbers_use(KeyNumbers *numbers, RowValues key, int64 uses);

/* "key" says where in the batch they are. */
extern uint32 key_numbers_use_row(KeyNumbers *numbers, const Key *key, const Batch *batch, int row,
								  int64 uses);

#endif
