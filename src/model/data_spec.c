/* data_spec.c: the inputs that text offers a model. */
#include "model/model.h"

static void offer_ids(struct arena *arena, struct data_spec *spec, const char *name,
                      enum input_role role)
{
    struct shape shape = {.ndims = 2,
                          .dim = {1, data_spec_positions(spec)},
                          .kind = {EXTENT_SAMPLES, EXTENT_POSITIONS}};

    PUSH(arena, spec->inputs,
         (struct input_spec){.name = name, .role = role, .shape = shape, .dtype = DTYPE_I32});
}

static struct data_spec with_tokens(struct arena *arena, struct data_spec spec)
{
    offer_ids(arena, &spec, "tokens", INPUT_TOKENS);
    offer_ids(arena, &spec, "targets", INPUT_TARGETS);
    return spec;
}

struct data_spec data_spec_for_tokens(struct arena *arena, int64_t seq_len, int64_t vocab)
{
    return with_tokens(arena, (struct data_spec){.seq_len = seq_len, .vocab = vocab});
}

struct data_spec data_spec_for_pairs(struct arena *arena, int64_t seq_len, int64_t vocab)
{
    return with_tokens(arena,
                       (struct data_spec){.seq_len = seq_len, .vocab = vocab, .is_paired = true});
}
