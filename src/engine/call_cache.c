#include "postgres.h"

#include "access/tupmacs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "engine/call_cache.h"
#include "engine/key.h"
#include "engine/meter.h"

#define SETS 8192
#define WAYS 4
#define ENTRY_WORDS 15

/* How slow a function must be to be worth a trial. */
#define SLOW_NANOSECONDS 120
#define SLOW_RUNS 3
#define TRIAL_CALLS 32768
#define TIMED_EVERY 64
#define OUTLIER_FACTOR 16 /* a call that takes longer has been interrupted */
#define REST_CALLS ((int64) 32 * TRIAL_CALLS)

typedef struct Entry
{
	uint8 key_words;
	uint8 result_size; /* if by reference */
	bool isnull;
	uint64 words[ENTRY_WORDS]; /* the call's id, its arguments, and then the result */
} Entry;

typedef struct Table
{
	uint16 tags[SETS][WAYS]; /* 0 where there is no entry */
	Entry entries[SETS][WAYS];
} Table;

static Table *table;

static ValueForm
form_of(Oid type)
{
	ValueForm form;

	get_typlenbyval(type, &form.length, &form.by_value);
	return form;
}

void
cached_call_init(CachedCall *call, const List *arguments, Oid result_type)
{
	static uint64 last_id;
	int nargs = list_length(arguments);

	*call = (CachedCall){.id = ++last_id,
						 .varying = palloc(sizeof(int) * nargs),
						 .forms = palloc(sizeof(ValueForm) * nargs),
						 .result = form_of(result_type)};
	for (int i = 0; i < nargs; i++)
	{
		if (IsA(list_nth(arguments, i), Const))
			continue;
		call->forms[call->nvarying] = form_of(exprType(list_nth(arguments, i)));
		call->varying[call->nvarying++] = i;
	}
}

/* Tells of a run of calls that were made without the cache. */
void
cached_call_note(CachedCall *call, int calls, int64 nanoseconds)
{
	int64 cost = nanoseconds / calls;

	call->rest -= calls;
	call->cost = call->slow_runs == 0 ? cost : Min(call->cost, cost);
	call->slow_runs = cost >= SLOW_NANOSECONDS && call->rest <= 0 ? call->slow_runs + 1 : 0;
	if (call->slow_runs < SLOW_RUNS)
		return;
	if (table == NULL)
	{
		table = MemoryContextAlloc(TopMemoryContext, sizeof(Table));
		memset(table->tags, 0, sizeof(table->tags));
	}
	call->is_on = true;
	call->slow_runs = 0;
}

static void
end_trial(CachedCall *call)
{
	call->is_on = call->timed < call->cost * (TRIAL_CALLS / TIMED_EVERY);
	call->rest = REST_CALLS;
	call->lookups = call->timed = 0;
}

/* With its header, which tells where it ends. 0 if the value is not all there. */
static Size
size_of(ValueForm form, Datum value)
{
	if (form.length == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value)))
		return 0;
	return att_addlength_datum(0, form.length, value);
}

/* Returns the number of words, or 0 if they would leave no room for a result. */
static int
pack_key(const CachedCall *call, FunctionCallInfo fcinfo, uint64 *key)
{
	int used = 0;

	key[used++] = call->id;
	for (int i = 0; i < call->nvarying; i++)
	{
		Datum value = fcinfo->args[call->varying[i]].value;
		Size size = call->forms[i].by_value ? sizeof(Datum) : size_of(call->forms[i], value);
		int words = (int) ((size + 7) / 8);

		if (size == 0 || used + words >= ENTRY_WORDS)
			return 0;
		key[used + words - 1] = call->forms[i].by_value ? value : 0;
		if (!call->forms[i].by_value)
			memcpy(key + used, DatumGetPointer(value), size);
		used += words;
	}
	return used;
}

static Datum
stored_result(const CachedCall *call, const Entry *entry)
{
	const uint64 *result = entry->words + entry->key_words;

	if (entry->isnull || call->result.by_value)
		return *result;
	return PointerGetDatum(memcpy(palloc(entry->result_size), result, entry->result_size));
}

static inline Datum
look_up(CachedCall *call, FunctionCallInfo fcinfo)
{
	uint64 key[ENTRY_WORDS];
	int words = pack_key(call, fcinfo, key);

	if (words == 0)
		return FunctionCallInvoke(fcinfo);

	uint64 hash = hash_memory(key, words * sizeof(uint64));
	uint16 tag = (uint16) (hash >> 48) | 1;
	uint16 *tags = table->tags[hash % SETS];
	Entry *entries = table->entries[hash % SETS];
	int victim = (int) (call->lookups % WAYS);

	for (int way = WAYS - 1; way >= 0; way--)
	{
		if (tags[way] == 0)
			victim = way;
		if (tags[way] != tag || entries[way].key_words != words ||
			memcmp(entries[way].words, key, words * sizeof(uint64)) != 0)
			continue;
		fcinfo->isnull = entries[way].isnull;
		return stored_result(call, &entries[way]);
	}

	Datum result = FunctionCallInvoke(fcinfo);
	bool is_word = fcinfo->isnull || call->result.by_value;
	Size size = is_word ? sizeof(Datum) : size_of(call->result, result);

	if (size == 0 || size > (ENTRY_WORDS - words) * sizeof(uint64))
		return result;

	Entry *entry = &entries[victim];

	tags[victim] = tag;
	entry->key_words = words;
	entry->result_size = size;
	entry->isnull = fcinfo->isnull;
	memcpy(entry->words, key, words * sizeof(uint64));
	memcpy(entry->words + words, is_word ? (Pointer) &result : DatumGetPointer(result), size);
	return result;
}

/* What a look-up costs depends much on how many entries are in use, so some are timed. */
Datum
cached_call_invoke(CachedCall *call, FunctionCallInfo fcinfo)
{
	bool is_timed = ++call->lookups % TIMED_EVERY == 0;
	int64 start = is_timed ? monotonic_nanoseconds() : 0;
	Datum result = look_up(call, fcinfo);

	if (!is_timed)
		return result;

	int64 duration = monotonic_nanoseconds() - start;

	call->timed += Min(duration, call->cost * OUTLIER_FACTOR);
	if (call->lookups == TRIAL_CALLS)
		end_trial(call);
	return result;
}
