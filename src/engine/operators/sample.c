/* Sample: a share of a stream's rows, chosen by a seeded generator so that a replay agrees. */
#include "postgres.h"

#include "common/pg_prng.h"

#include "engine/operators.h"

typedef struct Sample
{
	Operator op;
	double share;
	pg_prng_state random;
} Sample;

static void
sample_push(Operator *op, const Batch *batch)
{
	Sample *sample = (Sample *) op;

	for (int row = 0; row < batch->rows; row++)
		if (pg_prng_double(&sample->random) < sample->share)
			operator_emit(op, batch, row, 1);
}

static void
sample_persist(Operator *op, Archive *archive)
{
	archive_field(archive, ((Sample *) op)->random);
}

Operator *
sample_create(Operator *input, double percent, uint64 seed)
{
	static const OperatorMethods methods = {
		.name = "sample", .push = sample_push, .persist = sample_persist};
	Sample *sample = operator_create(&methods, sizeof(Sample), input, input->desc);

	sample->share = percent / 100;
	pg_prng_seed(&sample->random, seed);
	return &sample->op;
}
