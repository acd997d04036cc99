/* rope.c: a rope and its scaling, as llama.cpp takes them: in keys, or in a tensor with a divisor
 * for each frequency. */
#include <math.h>

#include "export/gguf/contents.h"
#include "ops/ops.h"

struct rope {
    struct gguf_contents *c;
    int64_t pairs;
    struct rope_description ours;
};

static void add_divisors(const struct rope *r, const char *name, const float *values)
{
    struct gguf_contents *c = r->c;
    struct gguf_tensor tensor = {.name = name, .box = box_whole(1, &r->pairs), .type = GGUF_F32};

    PUSH(c->arena, tensor.parts,
         (struct gguf_part){.name = name, .box = tensor.box, .values = values, .factor = 1});
    PUSH(c->arena, c->export->tensors, tensor);
}

static void put_factor(const struct rope *r, const char *type)
{
    gguf_put_text(r->c->header, model_key(r->c, "rope.scaling.type"), text_of(type));
    gguf_put_real(r->c->header, model_key(r->c, "rope.scaling.factor"), r->ours.factor);
}

static void put_original_context(const struct rope *r, double attention_factor)
{
    gguf_put_count(r->c->header, model_key(r->c, "rope.scaling.original_context_length"),
                   (uint32_t)fmin(r->ours.original_context, INT32_MAX));
    if (attention_factor != 1)
        gguf_put_real(r->c->header, model_key(r->c, "rope.scaling.attn_factor"), attention_factor);
}

/* llama.cpp multiplies by a factor of its own, so the key holds ours over that. */
static int add_yarn(const struct rope *r)
{
    double theirs = 1 + 0.1 * log(fmax(r->ours.factor, 1));
    const char *unusual = r->ours.beta_fast != 32  ? "beta_fast"
                          : r->ours.beta_slow != 1 ? "beta_slow"
                          : !r->ours.truncates     ? "truncate"
                                                   : NULL;

    if (unusual)
        return CANNOT_EXPORT(
            r->c, "%s: llama.cpp's YaRN has only that key's default; use --format hf", unusual);
    put_factor(r, "yarn");
    put_original_context(r, r->ours.attention_factor / theirs);
    return 0;
}

static void add_longrope(const struct rope *r)
{
    gguf_put_text(r->c->header, model_key(r->c, "rope.scaling.type"), text_of("longrope"));
    put_original_context(r, r->ours.attention_factor);
    add_divisors(r, "rope_factors_short.weight", r->ours.divisors[0]);
    add_divisors(r, "rope_factors_long.weight", r->ours.divisors[1]);
    NOTIFY(r->c,
           "note: llama.cpp takes LongRoPE's long_factor for every text if its --ctx-size is over "
           "%.0f, and else short_factor",
           r->ours.original_context);
}

static int read_rope(struct rope *r, const struct setting *group)
{
    const struct gguf_contents *c = r->c;
    const struct setting *needed;

    TRY(need_member(c, group, "theta", &needed));
    TRY(need_member(c, group, "scaling", &needed));
    return rope_describe(c->arena, &c->scope, group, r->pairs, &r->ours, c->err);
}

static bool is_of_type(const struct rope *r, const char *type)
{
    return type && strcasecmp(r->ours.type, type) == 0;
}

static int add_scaling(const struct rope *r, setting_list known)
{
    struct gguf_contents *c = r->c;
    bool is_known = false;

    if (is_of_type(r, "default"))
        return 0;
    if (is_of_type(r, "dynamic")) { /* we run it only where it is a plain one */
        c->context = MIN(c->context, c->model.graph->most_positions);
        return 0;
    }
    EACH (name, known)
        is_known |= is_of_type(r, name->text);
    if (!is_known)
        return CANNOT_EXPORT(c, "rope_type: llama.cpp's %s has no %s scaling; use --format hf",
                             c->export->architecture, r->ours.type);
    if (is_of_type(r, "yarn"))
        return add_yarn(r);
    if (is_of_type(r, "llama3"))
        add_divisors(r, "rope_freqs.weight", r->ours.divisors[0]);
    else if (is_of_type(r, "longrope"))
        add_longrope(r);
    else
        put_factor(r, "linear");
    return 0;
}

/* Blocks with a window may have a rope of their own, which llama.cpp never scales. */
static int add_sliding_rope(struct gguf_contents *c, const struct setting *group, int64_t pairs)
{
    struct rope r = {.c = c, .pairs = pairs};

    TRY(setting_check_keys(group, "theta scaling", c->err));
    TRY(read_rope(&r, group));
    if (!is_of_type(&r, "default"))
        return CANNOT_EXPORT(c,
                             "rope_type: llama.cpp's %s has no %s scaling in its sliding layers; "
                             "use --format hf",
                             c->export->architecture, r.ours.type);
    gguf_put_real(c->header, model_key(c, "rope.freq_base_swa"), r.ours.theta);
    return 0;
}

int gguf_add_rope(struct gguf_contents *c)
{
    const struct setting *group = setting_find(c->group, "rope"), *size;
    const struct setting *sliding = setting_find(group, "sliding");
    struct rope r = {.c = c};
    int64_t features;

    if (!group)
        return 0;
    TRY(setting_check_keys(group, "size theta scaling scalings sliding", c->err));
    TRY(need_member(c, group, "size", &size));
    TRY(expr_int(&c->scope, size, &features, c->err));
    if (features < 2 || features > UINT16_MAX)
        return FAIL(c->err, size->loc, "size is %" PRId64 "; it must be from 2 to %d", features,
                    UINT16_MAX);
    r.pairs = features / 2;
    TRY(read_rope(&r, group));
    gguf_put_count(c->header, model_key(c, "rope.dimension_count"), (uint32_t)features);
    gguf_put_real(c->header, model_key(c, "rope.freq_base"), r.ours.theta);
    TRY(add_scaling(&r, members_of(group, "scalings")));
    return sliding ? add_sliding_rope(c, sliding, r.pairs) : 0;
}
