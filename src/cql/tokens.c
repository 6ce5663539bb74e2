#include "postgres.h"

#include "common/keywords.h"
#include "mb/pg_wchar.h"
#include "nodes/pg_list.h"
#include "parser/scanner.h"

#include "cql/tokens.h"

/* The codes that parser/scanner.h promises. Keywords follow them. */
enum
{
	CODE_IDENT = 258,
	CODE_UIDENT,
	CODE_FCONST,
	CODE_SCONST,
	CODE_USCONST,
	CODE_BCONST,
	CODE_XCONST,
	CODE_OP,
	CODE_ICONST,
	CODE_NOT_EQUALS = 274
};

static Token
classify(int code, const core_YYSTYPE *value, const char *spelling)
{
	if (code == CODE_IDENT || code == CODE_UIDENT)
		return (Token){TOKEN_NAME, .text = value->str,
					   .quoted = code == CODE_UIDENT || spelling[0] == '"'};
	if (code == CODE_FCONST)
		return (Token){TOKEN_NUMBER, .text = value->str};
	if (code == CODE_ICONST)
		return (Token){TOKEN_NUMBER, .text = psprintf("%d", value->ival)};
	if (code == CODE_SCONST)
		return (Token){TOKEN_STRING, .text = value->str, .quoted = true};
	if (code > CODE_NOT_EQUALS)
	{
		int category = ScanKeywordCategories[ScanKeywordLookup(value->keyword, &ScanKeywords)];
		bool is_name = category == UNRESERVED_KEYWORD || category == COL_NAME_KEYWORD;

		return (Token){is_name ? TOKEN_NAME : TOKEN_RESERVED, .text = value->keyword};
	}
	return (Token){code == 0 ? TOKEN_END : TOKEN_SYMBOL,
				   .text = pstrdup(code == 0 ? "" : spelling)};
}

static void
pair_brackets(Tokens *tokens)
{
	List *open = NIL;

	for (int i = 0; i < tokens->count; i++)
	{
		if (token_is(tokens, i, "(") || token_is(tokens, i, "["))
			open = lappend_int(open, i);
		else if (token_is(tokens, i, ")") || token_is(tokens, i, "]"))
		{
			if (open == NIL)
				refuse_token(tokens, i, "nothing was opened that this could close",
							 "Check that parentheses and brackets are in pairs.");
			if (token_is(tokens, llast_int(open), "(") != token_is(tokens, i, ")"))
				break;
			tokens->items[llast_int(open)].partner = i;
			open = list_delete_last(open);
		}
	}
	if (open != NIL)
		refuse_token(tokens, llast_int(open),
					 psprintf("\"%s\" is never closed", tokens->items[llast_int(open)].text),
					 "Check that parentheses and brackets are in pairs.");
}

Tokens *
tokenize(const char *source)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(source, &extra, &ScanKeywords, ScanKeywordTokens);
	Tokens *tokens = palloc0(sizeof(Tokens));
	int capacity = 64;

	extra.escape_string_warning = false;
	tokens->source = source;
	tokens->items = palloc(sizeof(Token) * capacity);
	for (;; tokens->count++)
	{
		core_YYSTYPE value;
		int start = 0;
		int code = core_yylex(&value, &start, scanner);

		if (tokens->count == capacity)
			tokens->items = repalloc(tokens->items, sizeof(Token) * (capacity *= 2));
		/* The scanner has put a terminator after the token, in its copy of the text. */
		tokens->items[tokens->count] = classify(code, &value, extra.scanbuf + start);
		tokens->items[tokens->count].start = code == 0 ? (int) strlen(source) : start;
		if (code == 0)
			break;
	}
	scanner_finish(scanner);
	pair_brackets(tokens);
	return tokens;
}

/* A word, in any case but not quoted, or a symbol. */
bool
token_is(const Tokens *tokens, int index, const char *text)
{
	return index >= 0 && index < tokens->count && !tokens->items[index].quoted &&
		   strcmp(tokens->items[index].text, text) == 0;
}

/* The list ends with NULL. */
bool
token_is_any(const Tokens *tokens, int index, const char *const *texts)
{
	while (*texts != NULL && !token_is(tokens, index, *texts))
		texts++;
	return *texts != NULL;
}

/* The next token at the same depth. */
int
token_after(const Tokens *tokens, int index)
{
	return Max(index, tokens->items[index].partner) + 1;
}

/* For use inside ereport(). */
int
token_error_position(const Tokens *tokens, int index)
{
	return errposition(pg_mbstrlen_with_len(tokens->source, tokens->items[index].start) + 1);
}

void
refuse_token(const Tokens *tokens, int index, const char *message, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s", message), errhint("%s", hint),
					token_error_position(tokens, index)));
}
