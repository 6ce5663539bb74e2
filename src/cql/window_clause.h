/* What stands between a window's brackets. */
#ifndef STREAM_WINDOW_CLAUSE_H
#define STREAM_WINDOW_CLAUSE_H

#include "cql/tokens.h"
#include "engine/timeline.h"

/* Tokens [first, end). */
typedef struct TokenRange
{
	int first;
	int end;
} TokenRange;

/* A length of time as written. It is zero if it was not. */
typedef struct Length
{
	Span span;
	bool has_unit;
	bool in_weeks;
} Length;

#define DEFAULT_MAX_GAP 100000

/* All zeroes is the unbounded window. */
typedef struct WindowSize
{
	bool now;
	bool session; /* "range" is the gap that ends one */
	bool until;
	bool linear;
	int64 max_gap; /* not zero if it resamples; "slide" is then the grid's step */
	int64 rows;
	int64 row_slide;
	Length range;
	Length slide;
} WindowSize;

typedef struct WindowClauseParts
{
	TokenRange keys;   /* what it is partitioned by, or the mark of an Until */
	TokenRange expiry; /* of an Until */
	TokenRange size;
	TokenRange condition;
} WindowClauseParts;

extern WindowClauseParts split_window_clause(const Tokens *tokens, TokenRange clause);
extern WindowClauseParts split_one_off_window(const Tokens *tokens, TokenRange clause);
extern char *token_range_text(const Tokens *tokens, TokenRange range);
extern WindowSize parse_window_size(const char *text);

#endif
