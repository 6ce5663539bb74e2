/*
 * Linked into the sanitized build only, where the linker sends our calls of f() to __wrap_f().
 *
 * palloc() cuts small pieces from big blocks, so AddressSanitizer would miss their overruns and
 * their use after a pfree() or a reset. Here each piece gets a malloc() block to itself.
 * Shared memory, of which each process has its own picture, gets a guard that is checked on free.
 */
#include "postgres.h"

#include <sanitizer/asan_interface.h>

#include "utils/dsa.h"
#include "utils/memutils.h"

#define WRAP(type, name, ...)                                                                      \
	extern type __real_##name(__VA_ARGS__);                                                        \
	extern type __wrap_##name(__VA_ARGS__);                                                        \
	type __wrap_##name(__VA_ARGS__)

/* A block's header and four of the least chunks: aset.c then lets no greater chunk share a block.
 */
#define LEAST_CHUNK 8
#define TINY_BLOCK_SIZE (40 + 4 * ((PG_VERSION_NUM >= 160000 ? 8 : 16) + LEAST_CHUNK))

/* The server recycles contexts of the usual sizes for its own use. */
#define UNUSUAL_FIRST_BLOCK_SIZE 512

#define GUARD UINT64CONST(0x5AFE5AFE5AFE5AFE)
#define FREED_BYTE 0x7F

static const char unshared_mark[] = "one block for each chunk";

/* UBSan would look in /proc/self/environ, which the server overwrites with its process title. */
extern const char *__ubsan_default_options(void);

const char *
__ubsan_default_options(void)
{
	return getenv("UBSAN_OPTIONS");
}

WRAP(MemoryContext, AllocSetContextCreateInternal, MemoryContext parent, const char *name,
	 Size least, Size first, Size most)
{
	MemoryContext context = __real_AllocSetContextCreateInternal(
		parent, name, 0, UNUSUAL_FIRST_BLOCK_SIZE, TINY_BLOCK_SIZE);

	MemoryContextSetIdentifier(context, unshared_mark);
	return context;
}

/* One of the server's contexts gets a child, which lives as long as its chunks would have. */
static MemoryContext
unshared(MemoryContext context)
{
	if (context->ident == unshared_mark)
		return context;
	for (MemoryContext child = context->firstchild; child != NULL; child = child->nextchild)
		if (child->name == unshared_mark)
			return child;
	return __wrap_AllocSetContextCreateInternal(context, unshared_mark, 0, 0, 0);
}

WRAP(void *, MemoryContextAllocExtended, MemoryContext context, Size size, int flags)
{
	Size padded = Max(size, LEAST_CHUNK + 1);
	char *chunk = __real_MemoryContextAllocExtended(unshared(context), padded, flags);

	if (chunk != NULL)
		ASAN_POISON_MEMORY_REGION(chunk + size, MAXALIGN(padded) - size);
	return chunk;
}

#define WRAP_PALLOC(name, context, flags, ...)                                                     \
	WRAP(void *, name, __VA_ARGS__)                                                                \
	{                                                                                              \
		return __wrap_MemoryContextAllocExtended(context, size, flags);                            \
	}

WRAP_PALLOC(palloc, CurrentMemoryContext, 0, Size size)
WRAP_PALLOC(palloc0, CurrentMemoryContext, MCXT_ALLOC_ZERO, Size size)
WRAP_PALLOC(palloc_extended, CurrentMemoryContext, flags, Size size, int flags)
WRAP_PALLOC(MemoryContextAlloc, context, 0, MemoryContext context, Size size)
WRAP_PALLOC(MemoryContextAllocZero, context, MCXT_ALLOC_ZERO, MemoryContext context, Size size)
WRAP_PALLOC(MemoryContextAllocHuge, context, MCXT_ALLOC_HUGE, MemoryContext context, Size size)

/* A child is deleted before its parent's callbacks run, and they may need its chunks. */
WRAP(void, MemoryContextRegisterResetCallback, MemoryContext context,
	 MemoryContextCallback *callback)
{
	__real_MemoryContextRegisterResetCallback(unshared(context), callback);
}

/* The size comes before the data, and the guard after it. */
WRAP(dsa_pointer, dsa_allocate_extended, dsa_area *area, Size size, int flags)
{
	dsa_pointer pointer = __real_dsa_allocate_extended(area, size + 2 * sizeof(uint64), flags);

	if (!DsaPointerIsValid(pointer))
		return pointer;

	char *start = dsa_get_address(area, pointer);

	*(uint64 *) start = size;
	memcpy(start + sizeof(uint64) + size, &(uint64){GUARD}, sizeof(uint64));
	return pointer + sizeof(uint64);
}

WRAP(void, dsa_free, dsa_area *area, dsa_pointer pointer)
{
	char *data = dsa_get_address(area, pointer);
	Size size = ((uint64 *) data)[-1];

	if (memcmp(data + size, &(uint64){GUARD}, sizeof(uint64)) != 0)
		abort();
	memset(data, FREED_BYTE, size + sizeof(uint64));
	__real_dsa_free(area, pointer - sizeof(uint64));
}
