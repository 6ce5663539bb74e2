/* Lets a pause or a drop break into a query that is taking long. */
#ifndef STREAM_INTERRUPT_H
#define STREAM_INTERRUPT_H

extern void interrupts_install(void);
extern bool begin_interruptible(Oid query, uint64 catalog_version);
extern bool end_interruptible(void);

#endif
