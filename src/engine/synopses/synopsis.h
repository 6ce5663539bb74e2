/*
 * Synopses: the bounded states of the approximate aggregates. A result follows from the rows that
 * are present, and not from the order in which rows came and went, which batching decides.
 */
#ifndef STREAM_SYNOPSIS_H
#define STREAM_SYNOPSIS_H

#include "fmgr.h"
#include "nodes/primnodes.h"
#include "utils/sortsupport.h"

#include "engine/archive.h"

#define MAX_SYNOPSIS_PARAMETERS 3

/* How often a synopsis can be compressed to half its size. */
#define MAX_SYNOPSIS_HALVINGS 4

typedef struct Cell
{
	int64 number;
	int64 rows;
} Cell;

/* Those that hold rows, in order. */
typedef struct Cells
{
	Cell *items;
	int count;
	int capacity;
} Cells;

typedef struct Pick
{
	int64 rank;
	uint64 lot; /* the lowest lots make the sample */
	Datum value;
} Pick;

/* The rows that are in the sample or may come to be, by rank. */
typedef struct Picks
{
	Pick *items;
	int first;
	int end;
	int capacity;

	/* These only save work, and 0 is "not known". */
	uint64 highest_shown; /* the lot, in the last result */
	uint64 bar;			  /* no row of rank "bar_rank" or less with a higher lot is needed */
	int64 bar_rank;
} Picks;

/* One group's. It starts zeroed. */
typedef struct Synopsis
{
	double parameters[MAX_SYNOPSIS_PARAMETERS];
	int64 rows;
	int64 coarse_rows; /* while it has some that were compressed, so is the result */
	union
	{
		Cells cells[2]; /* as asked for, and compressed */
		Picks picks;
	};
} Synopsis;

typedef struct SynopsisRow
{
	Datum value;
	int64 weight;
	int64 rank;	  /* 0 if rows never leave */
	int64 number; /* of one that enters; no two in a group have the same */
	bool is_coarse;
} SynopsisRow;

typedef struct SynopsisKind SynopsisKind;

/* One mention of an aggregate. */
typedef struct SynopsisCall
{
	const SynopsisKind *kind;
	Form_pg_attribute value_type;
	Oid collation;
	int nparameters;
	bool is_integer[MAX_SYNOPSIS_PARAMETERS];
	FmgrInfo *hash; /* NULL if a value is its own */
	bool hashes_utf8;
	SortSupportData order;
	int halvings;		   /* of coarse rows */
	MemoryContext context; /* for what synopses point to */
} SynopsisCall;

typedef struct SynopsisParameter
{
	const char *name;
	double least;
	double greatest;
	double usual; /* if the call leaves it out */
} SynopsisParameter;

/* Rows are counted in cells, or sampled. Kinds that sample have no "cell". */
struct SynopsisKind
{
	const char *name;
	SynopsisParameter parameters[MAX_SYNOPSIS_PARAMETERS];
	void (*prepare)(SynopsisCall *call);	 /* optional */
	void (*check)(const double *parameters); /* optional; one that is not yet known is NaN */
	bool is_zero_if_empty;					 /* else NULL */

	int64 (*cell)(const SynopsisCall *call, const double *parameters, Datum value);
	int64 (*coarse_cell)(int64 cell, int halvings); /* NULL if it is never compressed */
	Datum (*read_cells)(const Synopsis *synopsis, const Cells *cells, int halvings);
	bool ignores_counts; /* it reads only which cells have rows */

	int size_parameter;
	Datum (*read_sample)(SynopsisCall *call, const Synopsis *synopsis, Datum *values, int count);
};

extern const SynopsisKind distinct_synopsis;
extern const SynopsisKind quantile_synopsis;
extern const SynopsisKind histogram_synopsis;
extern const SynopsisKind reservoir_synopsis;
extern const SynopsisKind heavy_hitters_synopsis;
extern const SynopsisKind heavy_hitter_shares_synopsis;

/* How a kind keeps its rows. */
typedef struct SynopsisStore
{
	/* Returns whether the result may have changed. */
	bool (*change)(SynopsisCall *call, Synopsis *synopsis, SynopsisRow row);

	/* Makes all its rows coarse. Those that were so had "earlier" halvings. */
	void (*compress)(SynopsisCall *call, Synopsis *synopsis, int earlier);
	Datum (*result)(SynopsisCall *call, Synopsis *synopsis, int halvings);
	void (*release)(SynopsisCall *call, Synopsis *synopsis);
	void (*persist)(SynopsisCall *call, Synopsis *synopsis, Archive *archive);
} SynopsisStore;

extern const SynopsisStore cell_store;
extern const SynopsisStore pick_store;

static inline const SynopsisStore *
synopsis_store(const SynopsisCall *call)
{
	return call->kind->cell != NULL ? &cell_store : &pick_store;
}

/* In count_distinct.c */
extern bool type_has_lasting_hash(Oid type);

/* In synopsis.c */
extern const SynopsisKind *synopsis_kind_of(Oid aggregate);
extern void synopsis_call_init(SynopsisCall *call, const SynopsisKind *kind, List *types,
							   Oid collation);
extern void synopsis_check(const Aggref *aggref);
extern void synopsis_take_parameters(const SynopsisCall *call, Synopsis *synopsis,
									 const NullableDatum *given);
extern bool synopsis_change(SynopsisCall *call, Synopsis *synopsis, SynopsisRow row);
extern NullableDatum synopsis_result(SynopsisCall *call, Synopsis *synopsis);

#endif
