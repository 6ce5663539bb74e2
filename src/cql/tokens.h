/* A text cut into tokens by PostgreSQL's own scanner. */
#ifndef STREAM_TOKENS_H
#define STREAM_TOKENS_H

typedef enum TokenKind
{
	TOKEN_END,
	TOKEN_NAME,		/* an identifier, or a keyword that can serve as one */
	TOKEN_RESERVED, /* any other keyword */
	TOKEN_NUMBER,
	TOKEN_STRING,
	TOKEN_SYMBOL
} TokenKind;

typedef struct Token
{
	TokenKind kind;
	int start;		  /* in bytes; it runs, with what space follows, to the next token's */
	const char *text; /* names are in lower case, strings unescaped */
	bool quoted;
	int partner; /* of an opening bracket or parenthesis: the closing one */
} Token;

typedef struct Tokens
{
	const char *source;
	Token *items; /* followed by a TOKEN_END */
	int count;
} Tokens;

extern Tokens *tokenize(const char *source);
extern bool token_is(const Tokens *tokens, int index, const char *text);
extern bool token_is_any(const Tokens *tokens, int index, const char *const *texts);
extern int token_after(const Tokens *tokens, int index);
extern _Noreturn void refuse_token(const Tokens *tokens, int index, const char *message,
								   const char *hint);
extern int token_error_position(const Tokens *tokens, int index);

#endif
