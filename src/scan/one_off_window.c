#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "utils/rel.h"

#include "log/history_reader.h"
#include "plan/needs.h"
#include "scan/one_off_window.h"
#include "settings.h"

/* Turns the stream's rows that pass into the window's: its columns, keys and timestamp. */
typedef struct Entrance
{
	Operator op;
	ExprContext *context;
	TupleTableSlot *row;
	ExprState *row_security;
	ExprState *condition;
	ProjectionInfo *projection;
	int64 admitted;
} Entrance;

typedef struct Collector
{
	bool listening;
	Tuplestorestate *result;
	TupleTableSlot *slot;
	int64 oldest; /* of the timestamps collected */
} Collector;

static void
check_memory(const Graph *graph)
{
	if ((int64) graph_memory(graph) > KILOBYTES(max_query_memory_kb))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("the window needs more memory than stream.max_query_memory (%d kB)",
							   max_query_memory_kb)));
}

/* A row that row security hides takes no place in the window, and no other expression sees it. */
static void
entrance_push(Operator *op, const Batch *batch)
{
	Entrance *entrance = (Entrance *) op;
	Batch *out = op->out;

	for (int row = 0; row < batch->rows; row++)
	{
		ResetExprContext(entrance->context);
		batch_store_row(batch, row, entrance->row);
		entrance->context->ecxt_scantuple = entrance->row;
		if (!ExecQual(entrance->row_security, entrance->context) ||
			!ExecQual(entrance->condition, entrance->context))
			continue;

		int position = batch_append_slot(out, ExecProject(entrance->projection));

		out->instants[position] = batch->instants[row];
		out->ranks[position] = batch->ranks[row];
		out->columns[out->desc->natts - 1].values[position] = Int64GetDatum(batch->ranks[row]);
		batch_own_values(out, position);
		entrance->admitted++;
		operator_send_if_full(op);
	}
	check_memory(op->graph);
}

static Entrance *
entrance_create(const OneOffWindow *request, Operator *source)
{
	static const OperatorMethods methods = {.name = "entrance", .push = entrance_push};
	Const *stamp = makeConst(INT8OID, -1, InvalidOid, sizeof(int64), 0, false, true);
	List *targets = NIL;
	ListCell *cell;

	foreach(cell, lappend(list_concat_copy(request->columns, request->text.keys), stamp))
		targets =
			lappend(targets, makeTargetEntry(lfirst(cell), (AttrNumber) (list_length(targets) + 1),
											 NULL, false));

	TupleDesc desc = ExecTypeFromTL(targets);
	Entrance *entrance = operator_create(&methods, sizeof(Entrance), source, desc);

	entrance->context = request->scan->ps.ps_ExprContext;
	entrance->row = request->scan->ss_ScanTupleSlot;
	entrance->row->tts_tableOid = RelationGetRelid(request->scan->ss_currentRelation);
	entrance->row_security = request->row_security;
	entrance->condition = ExecInitQual(request->text.condition, NULL);
	entrance->projection = ExecBuildProjectionInfo(
		targets, entrance->context, MakeSingleTupleTableSlot(desc, &TTSOpsVirtual), NULL, NULL);
	return entrance;
}

static void
collect(const Batch *batch, void *arg)
{
	Collector *collector = arg;
	const Datum *stamps = batch->columns[batch->desc->natts - 1].values;

	for (int row = 0; collector->listening && row < batch->rows; row++)
	{
		batch_store_row(batch, row, collector->slot);
		tuplestore_puttupleslot(collector->result, collector->slot);
		collector->oldest = Min(collector->oldest, DatumGetInt64(stamps[row]));
	}
}

/* No row with an earlier timestamp can be in the window, going by time alone. */
static int64
horizon(const Window *window, const HistoryReader *reader)
{
	const Lifetime *lifetime = &window->lifetime;

	if (!window->timed || window->session)
		return TIME_BEGINNING;
	if (!span_is_zero(lifetime->slide.step))
		return grid_window_start(&lifetime->slide, grid_index(&lifetime->slide, reader->end),
								 lifetime->range);
	return reader->end + 1 - Max(span_at_most(lifetime->range), 1);
}

/* Late rows of any age enter [Now], and count among the last N. */
static bool
ignores_old_rows(const Window *window, const HistoryReader *reader)
{
	return reader->time_column == InvalidAttrNumber ||
		   (window->rows == 0 && !span_is_zero(window->lifetime.range));
}

/* Does the window hold a key's rows just as it would without the others'? */
static bool
keeps_keys_apart(const WindowText *text, AttrNumber key)
{
	const Window *window = &text->window;
	ListCell *cell;

	if (window->until || window->row_slide > 1)
		return false;
	foreach(cell, text->keys)
		if (IsA(lfirst(cell), Var) && lfirst_node(Var, cell)->varattno == key)
			return true;
	return window->rows == 0 && !window->session && window->max_gap == 0;
}

static bool
holds_last_rows(const OneOffWindow *request)
{
	const Window *window = &request->text.window;

	return window->rows > 0 && window->row_slide <= 1 && request->text.keys == NIL &&
		   request->text.condition == NIL && request->row_security == NULL;
}

static Sieve
make_sieve(const OneOffWindow *request, HistoryReader *reader)
{
	const Window *window = &request->text.window;
	IndexShape shape = index_shape(request->scan->ss_currentRelation);
	Sieve sieve = {TIME_NEVER, horizon(window, reader), ignores_old_rows(window, reader),
				   .latest = TIME_NEVER};

	if (holds_last_rows(request))
	{
		int64 since = history_reader_time_of_last(reader, window->rows);

		sieve.since = Max(sieve.since, since);
	}
	if (request->keys.hashes != NULL && keeps_keys_apart(&request->text, shape.key_column))
		sieve_keep_keys(&sieve, &reader->log, &shape, request->keys);
	return sieve;
}

static bool
lacks_trimmed_rows(const Window *window, const HistoryReader *reader, int64 admitted, int64 oldest)
{
	if (!reader->start.trimmed || reader->trimmed_through < horizon(window, reader))
		return false;
	if (window->session)
	{
		int64 trimmed_end = reader->trimmed_through + span_at_most(window->lifetime.range);

		return trimmed_end >= reader->end || trimmed_end > oldest;
	}
	/* Where a slide by rows stands depends on how many there have ever been. */
	return window->rows == 0 || window->partition != NIL || window->row_slide > 1 ||
		   admitted < window->rows;
}

static _Noreturn void
report_trimmed(Relation stream, int64 through)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the history of stream \"%s\" has been trimmed inside the window",
						   RelationGetRelationName(stream)),
					errdetail("Rows up to %s are gone.",
							  time_to_text(stream_options_of(stream).time_type, through)),
					errhint("Use a shorter Range, or give the stream a longer retention.")));
}

static void
play(const OneOffWindow *request, HistoryReader *reader, Tuplestorestate *result)
{
	Relation stream = request->scan->ss_currentRelation;
	Window window = request->text.window;
	Graph *graph = graph_create(NULL);
	MemoryContext caller = MemoryContextSwitchTo(graph->context);
	Operator *source = source_create(graph, RelationGetDescr(stream));
	Entrance *entrance = entrance_create(request, source);

	for (int i = 0; i < list_length(request->text.keys); i++)
		window.partition = lappend_int(window.partition, list_length(request->columns) + i);

	Operator *last = build_window(&window, &entrance->op);
	bool is_unbounded = last == &entrance->op;
	Collector collector = {is_unbounded, result,
						   MakeSingleTupleTableSlot(last->desc, &TTSOpsVirtual), TIME_NEVER};

	sink_create(last, collect, &collector);
	MemoryContextSwitchTo(caller);
	history_reader_play(reader, source, make_sieve(request, reader));

	/* What a window retracts when it is cleared is just what it holds. */
	collector.listening = true;
	graph_clear(graph, reader->end);
	if (lacks_trimmed_rows(&window, reader, entrance->admitted, collector.oldest))
		report_trimmed(stream, reader->trimmed_through);
	graph_destroy(graph);
}

/* The stored rows start with the columns that were asked for. */
void
one_off_window_fill(const OneOffWindow *request, Tuplestorestate *result)
{
	ScanState *scan = request->scan;
	HistoryReader reader =
		history_reader_open(scan->ss_currentRelation, scan->ps.state->es_snapshot, request->now);

	if (reader.end != TIME_BEGINNING)
		play(request, &reader, result);
	history_reader_close(&reader);
}
