/* Synopses that count rows in cells. A row is taken out of the cell that it was put in. */
#include "postgres.h"

#include "engine/graph.h"
#include "engine/pool.h"
#include "engine/synopses/synopsis.h"

/* Where the cell is, or would be. */
static int
find_cell(const Cells *cells, int64 number)
{
	int low = 0;

	for (int high = cells->count; low < high;)
	{
		int middle = (low + high) / 2;

		if (cells->items[middle].number < number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void
resize(Cells *cells, int capacity, MemoryContext context)
{
	Cell *items = capacity > 0 ? pool_alloc(context, sizeof(Cell) * capacity) : NULL;

	if (items != NULL && cells->items != NULL)
		memcpy(items, cells->items, sizeof(Cell) * cells->count);
	if (cells->items != NULL)
		pool_free(cells->items);
	cells->items = items;
	cells->capacity = capacity;
}

/* Returns whether a cell came or went. */
static bool
add_rows(Cells *cells, int64 number, int64 rows, MemoryContext context)
{
	int place = find_cell(cells, number);
	Size later = sizeof(Cell) * (cells->count - place);

	if (place < cells->count && cells->items[place].number == number)
	{
		if ((cells->items[place].rows += rows) > 0)
			return false;
		memmove(cells->items + place, cells->items + place + 1, later - sizeof(Cell));
		if (--cells->count <= cells->capacity / 4)
			resize(cells, 2 * cells->count, context);
		return true;
	}
	if (rows < 0)
		report_unmatched_removal();
	if (cells->count == cells->capacity)
		resize(cells, Max(2 * cells->count, 2), context);
	memmove(cells->items + place + 1, cells->items + place, later);
	cells->items[place] = (Cell){number, rows};
	cells->count++;
	return true;
}

static int64
coarse_cell(const SynopsisKind *kind, int64 cell, int halvings)
{
	return kind->coarse_cell != NULL ? kind->coarse_cell(cell, halvings) : cell;
}

static bool
change_cells(SynopsisCall *call, Synopsis *synopsis, SynopsisRow row)
{
	const SynopsisKind *kind = call->kind;
	int64 cell = coarse_cell(kind, kind->cell(call, synopsis->parameters, row.value),
							 row.is_coarse ? call->halvings : 0);

	return add_rows(&synopsis->cells[row.is_coarse], cell, row.weight, call->context) ||
		   !kind->ignores_counts;
}

/* All its rows in coarse cells. Coarsening keeps the order, so each new cell comes last. */
static Cells
merged_cells(const SynopsisCall *call, const Synopsis *synopsis, int earlier, MemoryContext context)
{
	const int halvings[] = {call->halvings, call->halvings - earlier};
	int next[] = {0, 0};
	Cells merged = {0};

	while (next[0] < synopsis->cells[0].count || next[1] < synopsis->cells[1].count)
	{
		int64 numbers[] = {PG_INT64_MAX, PG_INT64_MAX};

		for (int i = 0; i < 2; i++)
			if (next[i] < synopsis->cells[i].count)
				numbers[i] =
					coarse_cell(call->kind, synopsis->cells[i].items[next[i]].number, halvings[i]);

		int from = numbers[1] < numbers[0];

		add_rows(&merged, numbers[from], synopsis->cells[from].items[next[from]++].rows, context);
	}
	return merged;
}

static void
release_cells(SynopsisCall *call, Synopsis *synopsis)
{
	for (int i = 0; i < 2; i++)
	{
		synopsis->cells[i].count = 0;
		resize(&synopsis->cells[i], 0, call->context);
	}
}

static void
compress_cells(SynopsisCall *call, Synopsis *synopsis, int earlier)
{
	Cells merged = merged_cells(call, synopsis, earlier, call->context);

	release_cells(call, synopsis);
	synopsis->cells[true] = merged;
}

static Datum
read_cells(SynopsisCall *call, Synopsis *synopsis, int halvings)
{
	Cells cells = synopsis->cells[halvings > 0];

	if (halvings > 0 && synopsis->cells[false].count > 0)
		cells = merged_cells(call, synopsis, halvings, CurrentMemoryContext);
	return call->kind->read_cells(synopsis, &cells, halvings);
}

static void
persist_cells(SynopsisCall *call, Synopsis *synopsis, Archive *archive)
{
	for (Cells *cells = synopsis->cells; cells < synopsis->cells + 2; cells++)
	{
		archive_field(archive, cells->count);
		if (archive->loading)
			resize(cells, cells->count, call->context);
		if (cells->count > 0)
			archive_bytes(archive, cells->items, sizeof(Cell) * cells->count);
	}
}

const SynopsisStore cell_store = {change_cells, compress_cells, read_cells, release_cells,
								  persist_cells};
