#include "postgres.h"

#include "mb/pg_wchar.h"

#include "cql/draft.h"

#define BLAME "invalid %s: %s"

/* Bytes [start, end) of a draft. */
typedef struct Piece
{
	int start;
	int end;
	TextArgument argument;
	bool verbatim;
} Piece;

Draft *
draft_create(void)
{
	Draft *draft = palloc0(sizeof(Draft));

	initStringInfo(&draft->text);
	return draft;
}

void
draft_write(Draft *draft, const char *format, ...)
{
	for (int needed = 1; needed > 0;)
	{
		va_list arguments;

		enlargeStringInfo(&draft->text, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(&draft->text, format, arguments);
		va_end(arguments);
	}
}

static void
add_piece(Draft *draft, TextArgument argument, const char *text, bool verbatim)
{
	Piece *piece = palloc(sizeof(Piece));

	*piece = (Piece){draft->text.len, draft->text.len + (int) strlen(text), argument, verbatim};
	draft->pieces = lappend(draft->pieces, piece);
	appendStringInfoString(&draft->text, text);
}

void
draft_copy(Draft *draft, TextArgument argument)
{
	add_piece(draft, argument, argument.text, true);
	/* It may end in a comment. */
	if (strstr(argument.text, "--") != NULL)
		appendStringInfoChar(&draft->text, '\n');
}

void
draft_render(Draft *draft, TextArgument argument, const char *text)
{
	add_piece(draft, argument, text, false);
}

/* In bytes, or -1 if the error has no position in the draft. */
static int
error_offset(const Draft *draft, const ErrorData *error)
{
	int position = error->cursorpos;

	if (error->internalquery != NULL && strcmp(error->internalquery, draft->text.data) == 0)
		position = error->internalpos;
	return position > 0 ? pg_mbcharcliplen(draft->text.data, draft->text.len, position - 1) : -1;
}

static void
blame(ErrorData *error, const Piece *piece, int offset)
{
	const char *text = piece->argument.text;

	error->message = psprintf(BLAME, piece->argument.name, error->message);
	error->cursorpos = error->internalpos = 0;
	error->internalquery = NULL;
	error->context = NULL;
	if (!piece->verbatim || offset < piece->start)
		return;
	error->internalquery = pstrdup(text);
	error->internalpos = pg_mbstrlen_with_len(text, Min(offset, piece->end) - piece->start) + 1;
}

static const Piece *
piece_at(const Draft *draft, int offset)
{
	ListCell *cell;

	foreach(cell, draft->pieces)
		if (offset >= ((Piece *) lfirst(cell))->start && offset < ((Piece *) lfirst(cell))->end)
			return lfirst(cell);
	return NULL;
}

static _Noreturn void
rethrow_with_blame(const Draft *draft, const Piece *suspect)
{
	ErrorData *error = CopyErrorData();
	int offset = error_offset(draft, error);
	const Piece *piece = suspect != NULL ? suspect : piece_at(draft, offset);

	FlushErrorState();
	if (piece != NULL && error->sqlerrcode != ERRCODE_QUERY_CANCELED)
		blame(error, piece, offset);
	ReThrowError(error);
}

static void
use_with_blame(const Draft *draft, const Piece *suspect, TextUser use, void *arg)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		use(draft->text.data, arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		rethrow_with_blame(draft, suspect);
	}
	PG_END_TRY();
}

void
draft_use(const Draft *draft, TextUser use, void *arg)
{
	use_with_blame(draft, NULL, use, arg);
}

void
draft_check(const Draft *draft, TextUser use, void *arg)
{
	use_with_blame(draft, linitial(draft->pieces), use, arg);
}

void
argument_check(const char *prefix, TextArgument argument, TextUser use, void *arg)
{
	Draft *draft = draft_create();

	appendStringInfoString(&draft->text, prefix);
	add_piece(draft, argument, argument.text, true);
	draft_check(draft, use, arg);
}

void
refuse_argument(TextArgument argument, const char *problem, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg(BLAME, argument.name, problem),
					errhint("%s", hint)));
}
