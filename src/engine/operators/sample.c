/* Sample: a share of a stream's rows, chosen by a seeded generator so that a replay agrees. */
#include "postgres.h"

#include "engine/operators.h"

typedef struct Sample
{
	Operator op;
	double percent;
	pg_prng_state random;
} Sample;

/* Has an operator pass on a share of the rows. */
void
sample_pass(Operator *op, const Batch *batch, double percent, pg_prng_state *random)
{
	double share = percent / 100;

	for (int row = 0; row < batch->rows; row++)
		if (pg_prng_double(random) < share)
			operator_emit(op, batch, row, 1);
	operator_send(op);
}

static void
sample_push(Operator *op, const Batch *batch)
{
	sample_pass(op, batch, ((Sample *) op)->percent, &((Sample *) op)->random);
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

	sample->percent = percent;
	pg_prng_seed(&sample->random, seed);
	return &sample->op;
}
