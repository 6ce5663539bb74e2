/* Which functions a continuous query may call. */
#ifndef STREAM_STABILITY_H
#define STREAM_STABILITY_H

extern bool function_is_repeatable(Oid function);

#endif
