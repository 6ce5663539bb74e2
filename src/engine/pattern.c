/*
 * A simple pattern has characters, bracket lists, ".", \d and \w, each with any of *, + and ?; and
 * anchors, alternatives and groups, with no quantifier. The match is then the longest of those that
 * start first. Where that leaves a choice for the group, the server's finer rules are needed.
 */
#include "postgres.h"

#include "common/string.h"

#include "engine/pattern.h"

#define ASCII 128
#define MAX_SOURCE_BYTES 200

/* These keep the time linear. */
#define STEPS_PER_BYTE 8
#define SPARE_STEPS 256

typedef enum Test
{
	TEST_ONE,	 /* one of the characters */
	TEST_RUN,	 /* from "least" to "most" of the characters */
	TEST_BRANCH, /* what follows, or else what is at "target" */
	TEST_JUMP,
	TEST_START,
	TEST_END,
	TEST_OPEN, /* the first group */
	TEST_CLOSE,
	TEST_DONE
} Test;

typedef struct Term
{
	Test test;
	int target;
	int least;
	int most;
	bool characters[ASCII];
} Term;

struct Pattern
{
	bool has_group;
	bool openers[ASCII]; /* what a match can start with, past the start of the string */
	int only_opener;	 /* if there is just one; else -1 */
	int count;
	Term terms[FLEXIBLE_ARRAY_MEMBER];
};

typedef struct Search
{
	const Term *terms;
	const char *string;
	const char *end;
	int64 steps; /* that are left */
	bool wants_part;
	const char *longest; /* where the best match ends, or NULL */
	PatternPart group;
	bool is_ambiguous;
} Search;

static bool read_alternatives(Pattern *pattern, const char **source);

static Term *
add_term(Pattern *pattern, Test test)
{
	pattern->terms[pattern->count].test = test;
	return &pattern->terms[pattern->count++];
}

static void
add_range(bool *characters, char first, char last)
{
	memset(characters + first, true, last - first + 1);
}

/* What follows a backslash. */
static bool
read_escape(bool *characters, char letter)
{
	if (letter == 'w')
	{
		add_range(characters, 'a', 'z');
		add_range(characters, 'A', 'Z');
		characters['_'] = true;
	}
	if (letter == 'w' || letter == 'd')
		add_range(characters, '0', '9');
	else if (ispunct((unsigned char) letter))
		characters[(int) letter] = true;
	else
		return false;
	return true;
}

static bool
is_list_item(char character)
{
	return strchr("[]\\-", character) == NULL;
}

/* What follows an opening bracket. A hyphen must make a range or come last. */
static bool
read_list(bool *characters, const char **source)
{
	bool negates = **source == '^';
	const char *next = *source + negates;

	do
	{
		if (next[0] == '\\' && read_escape(characters, next[1]))
			next += 2;
		else if (is_list_item(next[0]) && next[1] == '-' && is_list_item(next[2]) &&
				 next[0] <= next[2])
		{
			add_range(characters, next[0], next[2]);
			next += 3;
		}
		else if (is_list_item(next[0]) || (next[0] == '-' && next[1] == ']'))
			characters[(int) *next++] = true;
		else
			return false;
	} while (*next != ']');
	for (int i = 0; i < ASCII; i++)
		characters[i] ^= negates;
	*source = next + 1;
	return true;
}

static bool
read_run(Term *run, char first, const char **source)
{
	if (first == '.')
		add_range(run->characters, 0, ASCII - 1);
	else if (strchr("[\\*+?{", first) == NULL)
		run->characters[(int) first] = true;
	else if (!(first == '[' && read_list(run->characters, source)) &&
			 !(first == '\\' && read_escape(run->characters, *(*source)++)))
		return false;

	char quantifier = **source;

	run->least = quantifier != '*' && quantifier != '?';
	run->most = quantifier == '*' || quantifier == '+' ? PG_INT32_MAX : 1;
	run->test = run->least != run->most ? TEST_RUN : TEST_ONE;
	*source += run->test == TEST_RUN;
	return true;
}

/* What follows an opening parenthesis. */
static bool
read_group(Pattern *pattern, const char **source)
{
	bool is_anonymous = strncmp(*source, "?:", 2) == 0;
	bool is_first = !is_anonymous && !pattern->has_group;

	*source += is_anonymous ? 2 : 0;
	pattern->has_group |= is_first;
	if (is_first)
		add_term(pattern, TEST_OPEN);
	if (!read_alternatives(pattern, source) || *(*source)++ != ')')
		return false;
	if (is_first)
		add_term(pattern, TEST_CLOSE);
	return true;
}

static bool
read_alternatives(Pattern *pattern, const char **source)
{
	Term *branch = add_term(pattern, TEST_JUMP);

	branch->target = pattern->count;
	while (strchr("|)", **source) == NULL)
	{
		char first = *(*source)++;

		if (first == '^' || first == '$')
			add_term(pattern, first == '^' ? TEST_START : TEST_END);
		else if (first == '(' ? !read_group(pattern, source)
							  : !read_run(add_term(pattern, TEST_RUN), first, source))
			return false;
	}
	if (**source != '|')
		return true;

	Term *jump = add_term(pattern, TEST_JUMP);

	(*source)++;
	branch->test = TEST_BRANCH;
	branch->target = pattern->count;
	if (!read_alternatives(pattern, source))
		return false;
	jump->target = pattern->count;
	return true;
}

/* Terms lead only to later ones, so one pass finds all that are reached with nothing taken. */
static void
find_openers(Pattern *pattern)
{
	bool *reached = palloc0(pattern->count + 1);

	reached[0] = true;
	for (int i = 0; i < pattern->count; i++)
	{
		const Term *term = &pattern->terms[i];

		if (!reached[i] || term->test == TEST_START || term->test == TEST_END)
			continue;
		for (int character = 0; character < ASCII; character++)
			pattern->openers[character] |= term->characters[character] || term->test == TEST_DONE;
		reached[term->target] = true;
		reached[i + 1] |= term->test != TEST_JUMP && term->least == 0;
	}
	pfree(reached);

	const bool *first = memchr(pattern->openers, true, ASCII);
	int opener = first != NULL ? (int) (first - pattern->openers) : -1;

	pattern->only_opener =
		first != NULL && memchr(first + 1, true, ASCII - 1 - opener) == NULL ? opener : -1;
}

Pattern *
pattern_compile(const char *source)
{
	if (strlen(source) > MAX_SOURCE_BYTES || !pg_is_ascii(source))
		return NULL;

	Pattern *pattern = palloc0(offsetof(Pattern, terms) + sizeof(Term) * 2 * (strlen(source) + 1));

	if (!read_alternatives(pattern, &source) || *source != '\0')
	{
		pfree(pattern);
		return NULL;
	}
	add_term(pattern, TEST_DONE);
	find_openers(pattern);
	return pattern;
}

static void
note_match(Search *search, const char *end, PatternPart group)
{
	if (end == search->longest)
		search->is_ambiguous |=
			group.start != search->group.start || group.end != search->group.end;
	else if (search->longest == NULL || end > search->longest)
	{
		search->longest = end;
		search->group = group;
		search->is_ambiguous = false;
	}
}

/* Tries every way on from a term. Returns false if the search is over. */
static bool
explore(Search *search, const Term *term, const char *next, PatternPart group)
{
	for (; --search->steps > 0; term++)
	{
		int taken = 0;

		switch (term->test)
		{
			case TEST_ONE:
				if (next == search->end || !term->characters[(int) *next++])
					return true;
				break;
			case TEST_RUN:
				while (taken < term->most && next + taken < search->end &&
					   term->characters[(int) next[taken]])
					taken++;
				if (taken < term->least)
					return true;
				/* At the end of the pattern, a shorter run could only give a shorter match. */
				if (term[1 + (term[1].test == TEST_CLOSE)].test != TEST_DONE)
					for (; taken > term->least; taken--)
						if (!explore(search, term + 1, next + taken, group))
							return false;
				next += taken;
				break;
			case TEST_BRANCH:
				if (!explore(search, &search->terms[term->target], next, group))
					return false;
				break;
			case TEST_JUMP:
				term = &search->terms[term->target - 1];
				break;
			case TEST_START:
			case TEST_END:
				if (next != (term->test == TEST_START ? search->string : search->end))
					return true;
				break;
			case TEST_OPEN:
				group.start = next;
				break;
			case TEST_CLOSE:
				group.end = next;
				break;
			case TEST_DONE:
				note_match(search, next, group);
				return search->wants_part;
		}
	}
	return false;
}

static inline const char *
next_start(const Pattern *pattern, const char *next, const char *end)
{
	if (pattern->only_opener >= 0)
		next = memchr(next, pattern->only_opener, end - next);
	while (next != NULL && next < end && !pattern->openers[(int) *next])
		next++;
	return next != NULL ? next : end;
}

PatternVerdict
pattern_match(const Pattern *pattern, const char *string, int length, PatternPart *part)
{
	const char *end = string + length;
	Search search = {pattern->terms, string, end, (int64) length * STEPS_PER_BYTE + SPARE_STEPS,
					 part != NULL};
	const char *start = string;

	while (explore(&search, pattern->terms, start, (PatternPart){0}) && search.longest == NULL &&
		   start < end)
		start = next_start(pattern, start + 1, end);
	if (search.steps <= 0 || search.is_ambiguous)
		return PATTERN_UNSURE;
	if (search.longest == NULL)
		return PATTERN_FAILS;
	if (part != NULL)
		*part = pattern->has_group ? search.group : (PatternPart){start, search.longest};
	return PATTERN_MATCHES;
}
