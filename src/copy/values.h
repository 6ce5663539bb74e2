/* Shortcuts from a field of COPY to a value, for the usual spellings of the commonest types. */
#ifndef STREAM_COPY_VALUES_H
#define STREAM_COPY_VALUES_H

#include "catalog/pg_attribute.h"

/*
 * Gives what the type's own function would, or returns false and leaves the field to that. A text
 * field ends with a zero byte, and its encoding has been checked.
 */
typedef bool (*Shortcut)(const char *data, int length, Form_pg_attribute attribute, Datum *value);

extern Shortcut find_shortcut(Form_pg_attribute attribute, bool binary);

#endif
