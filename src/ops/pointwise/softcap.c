/* softcap.c: y = cap tanh(x / cap), which keeps y within the cap. */
#include "ops/pointwise/softcap.h"

#include "ops/builder.h"

/* x, dy > dx. */
const struct op op_softcap_grad = {
    .name = "softcap_grad",
    .signature = "*,*>*",
    .splits = "*",
};

static void grad(struct backward *b)
{
    GRADIENT(b, 0, &op_softcap_grad, b->node->in[0], b->dy[0]);
}

const struct op op_softcap = {
    .name = "softcap",
    .signature = "*>*",
    .splits = "*",
    .grad = grad,
    .is_exact = true,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct softcap_settings *s = NEW_SETTINGS(b, softcap);

    TRY(need_tensor(b, 0));
    TRY(need_key(b, "cap"));
    TRY(key_positive(b, "cap", &s->cap));
    *result = APPLY(b, &op_softcap, b->in[0]->shape, b->in[0]);
    return 0;
}

const struct layer_kind layer_softcap = {.name = "softcap", .keys = "cap", .build = build};
