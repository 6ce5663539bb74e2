/* What the boxes share. Each writes a CQL text, and has stream.create_query() do the rest. */
#ifndef STREAM_BOX_H
#define STREAM_BOX_H

#include "fmgr.h"

#include "cql/fragments.h"
#include "plan/plan.h"

#define BOX_NAME 0
#define BOX_INPUT 1

typedef struct BoxInput
{
	TextArgument argument;
	Oid relation;
	const char *name; /* without its schema */
	List *columns;	  /* their names */
	StreamOptions time;
} BoxInput;

/* For a value of any type. The text of an optional one is NULL if the value is. */
extern TextArgument box_argument(FunctionCallInfo fcinfo, int number, const char *name);
extern TextArgument box_optional_argument(FunctionCallInfo fcinfo, int number, const char *name);

extern BoxInput box_input(TextArgument argument);
extern void box_write_input(Draft *draft, const BoxInput *input);
extern AttrNumber box_column(const BoxInput *input, const char *column, TextArgument argument);
extern char *quoted_list(List *names);

/* Refuses, in the argument's name, a size that the input's time cannot have. */
extern Window box_window(const BoxInput *input, WindowSize size, TextArgument argument);

/* The call's arguments from "first_option", which is into_table, are passed on. */
extern Oid box_create(FunctionCallInfo fcinfo, int first_option, const Draft *draft);

#endif
