/* Starting to load memory that will be needed soon. */
#ifndef STREAM_PREFETCH_H
#define STREAM_PREFETCH_H

/* GCC takes a function that only prefetches to have no effect, and drops the calls to it. */
static inline void
prefetch_memory(const void *address)
{
	__builtin_prefetch(address);
	__asm__ volatile("");
}

#endif
