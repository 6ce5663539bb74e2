/* CQL that is put together from a function's arguments, whose errors are laid at their door. */
#ifndef STREAM_DRAFT_H
#define STREAM_DRAFT_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

typedef struct TextArgument
{
	const char *name;
	const char *text;
} TextArgument;

typedef struct Draft
{
	StringInfoData text;
	List *pieces; /* the parts that stand for arguments */
} Draft;

typedef void (*TextUser)(const char *text, void *arg);

extern Draft *draft_create(void);
extern void draft_write(Draft *draft, const char *format, ...) pg_attribute_printf(2, 3);

/* Only for a text that has been checked, as fragments.h does. */
extern void draft_copy(Draft *draft, TextArgument argument);

/* Adds our own rendering of the argument. */
extern void draft_render(Draft *draft, TextArgument argument, const char *text);

/* An error whose position is in an argument gets that one's name and text. */
extern void draft_use(const Draft *draft, TextUser use, void *arg);

/* As draft_use(), for a draft with one argument, which gets the blame for every error. */
extern void draft_check(const Draft *draft, TextUser use, void *arg);
extern void argument_check(const char *prefix, TextArgument argument, TextUser use, void *arg);

extern _Noreturn void refuse_argument(TextArgument argument, const char *problem, const char *hint);

#endif
