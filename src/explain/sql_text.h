/* Names for the columns of a plan's steps, and expressions as SQL over those names. */
#ifndef STREAM_SQL_TEXT_H
#define STREAM_SQL_TEXT_H

#include "plan/plan.h"

/* What a step's expressions can name. */
typedef struct Scope
{
	List *names;		 /* for each of its inputs, a list of Strings */
	List *columns;		 /* a Var into those for each column that its expressions number */
	const char *instant; /* the quoted name of a column that stands in for Instant(); or NULL */
	List *deparse_context;
} Scope;

/* By step, a list of distinct Strings. The last step has the result's. */
extern List **name_columns(const QueryPlan *plan, TupleDesc result);
extern Scope scope_of(const Step *step, List **names);
extern char *sql_text(const Scope *scope, Node *expression);

/* So that any session reads the text as it was meant. Returns a level for AtEOXact_GUC(). */
extern int use_portable_text(void);

#endif
