/* Finds the values that repeat in a column of a by-reference type. */
#ifndef STREAM_REPEATS_H
#define STREAM_REPEATS_H

#include "catalog/pg_attribute.h"

/*
 * For each row, how many rows back the same bytes were seen, or 0. Returns NULL unless leaving
 * those values out saves twice what the result takes.
 */
extern uint16 *find_repeats(Form_pg_attribute attribute, const Datum *values, const bool *nulls,
							int rows);

#endif
