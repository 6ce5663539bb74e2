/* What reading a query's result needs of its definition, cached with the relation. */
#ifndef STREAM_RESULT_SHAPE_H
#define STREAM_RESULT_SHAPE_H

#include "utils/relcache.h"

typedef struct ResultShape
{
	int32 version;
	bool is_view;
	bool is_lazy;
	int nkeys;
	int key[FLEXIBLE_ARRAY_MEMBER];
} ResultShape;

/* Valid until the next catalog access. */
extern const ResultShape *result_shape(Relation query);

#endif
