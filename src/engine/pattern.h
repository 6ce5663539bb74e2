/*
 * Simple regular expressions over ASCII text, matched by trying every way. The server's engine sets
 * up an automaton for each call, which on a short string takes ten times as long.
 */
#ifndef STREAM_PATTERN_H
#define STREAM_PATTERN_H

typedef struct Pattern Pattern;

typedef enum PatternVerdict
{
	PATTERN_FAILS,
	PATTERN_MATCHES,
	PATTERN_UNSURE /* it is for the server to say */
} PatternVerdict;

typedef struct PatternPart
{
	const char *start; /* NULL if the group took no part in the match */
	const char *end;
} PatternPart;

/* NULL unless the pattern is simple, and so also if it is wrong. */
extern Pattern *pattern_compile(const char *source);

/* "part", if given, gets what substring() does: the first group, or the match if there is none. */
extern PatternVerdict pattern_match(const Pattern *pattern, const char *string, int length,
									PatternPart *part);

#endif
