/* Puts a transaction's writes in the log as it commits or is prepared. */
#ifndef STREAM_COMMIT_H
#define STREAM_COMMIT_H

extern void commit_install(void);

#endif
