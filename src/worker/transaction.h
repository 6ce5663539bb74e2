/* The worker's transactions. */
#ifndef STREAM_TRANSACTION_H
#define STREAM_TRANSACTION_H

typedef void (*TransactionBody)(void *arg);

/* Returns the error that aborted it, in the caller's memory context, or NULL. */
extern ErrorData *try_transaction(TransactionBody body, void *arg);

/* For work that only a broken installation can fail: an error ends the worker. */
extern void run_transaction(TransactionBody body, void *arg);

extern void set_for_transaction(const char *name, const char *value);
extern void limit_lock_waits(void);
extern bool error_is_lock_conflict(const ErrorData *error);

#endif
