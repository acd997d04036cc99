/* rope.c: a rope and its scaling, as llama.cpp takes them: in keys, or in a tensor with a divisor
 * for each frequency. The model has been built, so the scaling's keys are known to be sound. */
#include <math.h>

#include "export/gguf/contents.h"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

struct rope {
    struct gguf_contents *c;
    const struct setting *scaling;
    const char *type; /* the scaling's */
    int64_t pairs;
    double theta;
};

static double real_of(const struct rope *r, const struct setting *value)
{
    struct error none;
    double real = 0;

    (void)expr_real(&r->c->scope, value, &real, &none);
    return real;
}

static double number(const struct rope *r, const char *key, double otherwise)
{
    const struct setting *value = setting_find(r->scaling, key);

    return value ? real_of(r, value) : otherwise;
}

/* The caller fills in the values. */
static float *add_divisors(const struct rope *r, const char *name)
{
    struct gguf_contents *c = r->c;
    float *values = NEW_ARRAY(c->arena, float, r->pairs);
    struct gguf_tensor tensor = {.name = name, .box = box_whole(1, &r->pairs), .type = GGUF_F32};

    PUSH(c->arena, tensor.parts,
         (struct gguf_part){.name = name, .box = tensor.box, .values = values, .factor = 1});
    PUSH(c->arena, c->export->tensors, tensor);
    return values;
}

static void put_factor(const struct rope *r, const char *type)
{
    gguf_put_text(r->c->header, model_key(r->c, "rope.scaling.type"), text_of(type));
    gguf_put_real(r->c->header, model_key(r->c, "rope.scaling.factor"), number(r, "factor", 1));
}

static void put_original_context(const struct rope *r, double attention_factor)
{
    gguf_put_count(r->c->header, model_key(r->c, "rope.scaling.original_context_length"),
                   (uint32_t)fmin(number(r, ORIGINAL_CONTEXT, 0), INT32_MAX));
    if (attention_factor != 1)
        gguf_put_real(r->c->header, model_key(r->c, "rope.scaling.attn_factor"), attention_factor);
}

static void add_llama3(const struct rope *r)
{
    double few = number(r, "low_freq_factor", 0), many = number(r, "high_freq_factor", 0);
    double cycles = number(r, ORIGINAL_CONTEXT, 0) / (2 * M_PI);
    float *divisors = add_divisors(r, "rope_freqs.weight");

    for (int64_t i = 0; i < r->pairs; i++) {
        double turns = cycles * pow(r->theta, -(double)i / (double)r->pairs);
        double unscaled = fmin(fmax((turns - few) / (many - few), 0), 1);

        divisors[i] = (float)(1 / (unscaled + (1 - unscaled) / number(r, "factor", 1)));
    }
}

/* llama.cpp multiplies by YaRN's usual factor itself, so the key holds ours over that. */
static int add_yarn(const struct rope *r)
{
    static const struct {
        const char *key;
        double value;
    } fixed[] = {{"beta_fast", 32}, {"beta_slow", 1}, {"truncate", 1}};
    double growth = 0.1 * log(fmax(number(r, "factor", 1), 1));
    double mscale = number(r, "mscale", 0), all = number(r, "mscale_all_dim", 0);
    double ours = mscale != 0 && all != 0 ? (1 + mscale * growth) / (1 + all * growth) : 1 + growth;

    for (int i = 0; i < COUNT(fixed); i++)
        if (number(r, fixed[i].key, fixed[i].value) != fixed[i].value)
            return CANNOT_EXPORT(
                r->c, "%s: llama.cpp's YaRN has only that key's default; use --format hf",
                fixed[i].key);
    put_factor(r, "yarn");
    put_original_context(r, number(r, "attention_factor", ours) / (1 + growth));
    return 0;
}

static void add_longrope(const struct rope *r)
{
    static const char *const sets[] = {"short", "long"};
    struct arena *arena = r->c->arena;
    double context = number(r, ORIGINAL_CONTEXT, 0);
    double factor = number(r, "factor", number(r, "max_position_embeddings", 0) / context);

    gguf_put_text(r->c->header, model_key(r->c, "rope.scaling.type"), text_of("longrope"));
    put_original_context(
        r, number(r, "attention_factor", sqrt(1 + log(fmax(factor, 1)) / log(fmax(context, 2)))));
    for (int i = 0; i < COUNT(sets); i++) {
        setting_list given = setting_items(
            arena, setting_find(r->scaling, arena_printf(arena, "%s_factor", sets[i])));
        float *divisors = add_divisors(r, arena_printf(arena, "rope_factors_%s.weight", sets[i]));

        for (int64_t pair = 0; pair < MIN(r->pairs, given.count); pair++)
            divisors[pair] = (float)real_of(r, given.at[pair]);
    }
    NOTIFY(r->c,
           "note: llama.cpp takes LongRoPE's long_factor for every text if its --ctx-size is over "
           "%.0f, and else short_factor",
           context);
}

/* The group's `scaling` names a var. */
static int read_rope(struct rope *r, const struct setting *group)
{
    const struct gguf_contents *c = r->c;
    const struct setting *theta, *scaling, *type;
    const char *var;

    TRY(need_member(c, group, "theta", &theta));
    TRY(expr_real(&c->scope, theta, &r->theta, c->err));
    TRY(need_member(c, group, "scaling", &scaling));
    TRY(setting_text(scaling, &var, c->err));
    TRY(need_member(c, c->scope.vars, var, &r->scaling));
    TRY(need_member(c, r->scaling, setting_find(r->scaling, "type") ? "type" : "rope_type", &type));
    return setting_text(type, &r->type, c->err);
}

static bool is_of_type(const struct rope *r, const char *type)
{
    return type && strcasecmp(r->type, type) == 0;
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
                             c->export->architecture, r->type);
    if (is_of_type(r, "yarn"))
        return add_yarn(r);
    if (is_of_type(r, "llama3"))
        add_llama3(r);
    else if (is_of_type(r, "longrope"))
        add_longrope(r);
    else
        put_factor(r, "linear");
    return 0;
}

/* Blocks with a window may have a rope of their own, which llama.cpp never scales. */
static int add_sliding_rope(struct gguf_contents *c, const struct setting *group)
{
    struct rope r = {.c = c};

    TRY(setting_check_keys(group, "theta scaling", c->err));
    TRY(read_rope(&r, group));
    if (!is_of_type(&r, "default"))
        return CANNOT_EXPORT(c,
                             "rope_type: llama.cpp's %s has no %s scaling in its sliding layers; "
                             "use --format hf",
                             c->export->architecture, r.type);
    gguf_put_real(c->header, model_key(c, "rope.freq_base_swa"), r.theta);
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
    TRY(read_rope(&r, group));
    r.pairs = features / 2;
    gguf_put_count(c->header, model_key(c, "rope.dimension_count"), (uint32_t)features);
    gguf_put_real(c->header, model_key(c, "rope.freq_base"), r.theta);
    TRY(add_scaling(&r, members_of(group, "scalings")));
    return sliding ? add_sliding_rope(c, sliding) : 0;
}
