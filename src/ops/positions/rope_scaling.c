/* rope_scaling.c: a rope's theta and scaling, as transformers defines them, to its frequencies. */
#include "ops/positions/rope_scaling.h"

#include <math.h>

#include "base/math/portable.h"

enum scaling_type {
    SCALING_NONE,
    SCALING_LINEAR,
    SCALING_DYNAMIC,
    SCALING_LLAMA3,
    SCALING_YARN,
    SCALING_LONG
};

static const char scaling_types[] = "default linear dynamic llama3 yarn longrope";
static const char *const scaling_keys[] = {
    [SCALING_NONE] = "rope_type type",
    [SCALING_LINEAR] = "rope_type type factor",
    [SCALING_DYNAMIC] = "rope_type type factor max_position_embeddings",
    [SCALING_LLAMA3] = "rope_type type factor original_max_position_embeddings low_freq_factor "
                       "high_freq_factor",
    [SCALING_YARN] = "rope_type type factor original_max_position_embeddings beta_slow beta_fast "
                     "attention_factor mscale mscale_all_dim truncate",
    [SCALING_LONG] = "rope_type type factor original_max_position_embeddings short_factor "
                     "long_factor attention_factor max_position_embeddings",
};

/* A LongRoPE divides each frequency by a factor of its own. The other scalings blend each with that
 * frequency divided by `factor`. */
struct scaling {
    enum scaling_type type;
    const char *type_name;
    double theta;
    double factor, context;       /* context: the length before scaling */
    double few_turns, many_turns; /* within that context; the blend runs between the two */
    double attention_factor;
    bool truncates; /* yarn: the blend starts and ends at whole indices */
    int64_t pairs;
    double *factors[2]; /* LongRoPE: [pairs], the short and the long */
    bool is_long;       /* which of them are in use */
};

bool rope_scaling_reads(const char *type, const char *key)
{
    const struct setting name = {.name = "", .type = SETTING_TEXT, .text = type};
    const struct setting word = {.name = "", .type = SETTING_TEXT, .text = key};
    struct error unknown;
    int index;

    return setting_choice(&name, scaling_types, &index, &unknown) == 0 &&
           setting_choice(&word, scaling_keys[index], &index, &unknown) == 0;
}

static int required_positive(const struct layer_builder *b, const char *name, double *value)
{
    TRY(need_key(b, name));
    return key_positive(b, name, value);
}

static int read_yarn(const struct layer_builder *b, struct scaling *s)
{
    double growth = 0.1 * portable_log(fmax(s->factor, 1)), mscale = 0, mscale_all_dim = 0;

    s->few_turns = 1;
    s->many_turns = 32;
    s->truncates = true;
    TRY(key_positive(b, "beta_slow", &s->few_turns));
    TRY(key_positive(b, "beta_fast", &s->many_turns));
    TRY(key_bool(b, "truncate", &s->truncates));
    TRY(key_real(b, "mscale", &mscale));
    TRY(key_real(b, "mscale_all_dim", &mscale_all_dim));
    s->attention_factor = mscale != 0 && mscale_all_dim != 0
                              ? (1 + mscale * growth) / (1 + mscale_all_dim * growth)
                              : 1 + growth;
    return key_positive(b, "attention_factor", &s->attention_factor);
}

static int read_blend(const struct layer_builder *b, struct scaling *s)
{
    TRY(required_positive(b, "original_max_position_embeddings", &s->context));
    if (s->type == SCALING_LLAMA3) {
        TRY(required_positive(b, "low_freq_factor", &s->few_turns));
        TRY(required_positive(b, "high_freq_factor", &s->many_turns));
    } else {
        TRY(read_yarn(b, s));
    }
    if (s->few_turns >= s->many_turns)
        return REFUSE(b, "scaling blends from %g to %g turns; the first must be the smaller",
                      s->few_turns, s->many_turns);
    return 0;
}

/* Within its context a dynamic rope is a plain one. Beyond, transformers scales by the longest
 * sample of the batch and of those before it, which would make the result depend on the layout; so
 * a job refuses longer samples. */
static int read_dynamic(const struct layer_builder *b, struct scaling *s)
{
    int64_t context = 0;

    TRY(key_size(b, "max_position_embeddings", &context));
    if (!b->graph->most_positions || context < b->graph->most_positions)
        b->graph->most_positions = context;
    s->factor = 1;
    return 0;
}

static int read_factors(const struct layer_builder *b, const char *name, int64_t pairs,
                        double **factors)
{
    TRY(need_key(b, name));

    setting_list given = setting_items(b->graph->arena, setting_find(b->keys, name));
    if (given.count != pairs)
        return REFUSE(b, "%s has %d entries, and %" PRId64 " pairs of features turn", name,
                      given.count, pairs);
    *factors = NEW_ARRAY(b->graph->arena, double, pairs);
    EACH (item, given) {
        double *factor = *factors + item_index;

        TRY(expr_real(b->scope, item, factor, b->err));
        if (!(*factor > 0))
            return REFUSE(b, "%s holds %g; each must be above 0", name, *factor);
    }
    return 0;
}

/* Transformers chooses the factors by each batch's longest sample, which would make the result
 * depend on the layout. So seq_len chooses them for the whole job. */
static int read_long(const struct layer_builder *b, struct scaling *s)
{
    double longest = 0;

    TRY(required_positive(b, "original_max_position_embeddings", &s->context));
    TRY(key_positive(b, "max_position_embeddings", &longest));
    if (longest == 0 && !has_key(b, "attention_factor"))
        TRY(need_key(b, "factor"));
    s->factor = longest / s->context;
    TRY(key_positive(b, "factor", &s->factor));
    s->attention_factor =
        sqrt(1 + portable_log(fmax(s->factor, 1)) / portable_log(fmax(s->context, 2)));
    TRY(key_positive(b, "attention_factor", &s->attention_factor));

    s->is_long = (double)b->scope->seq_len > s->context;
    if (s->is_long)
        b->graph->short_positions = (int64_t)s->context;
    TRY(read_factors(b, "short_factor", s->pairs, &s->factors[0]));
    return read_factors(b, "long_factor", s->pairs, &s->factors[1]);
}

/* The builder's keys are those of the scaling group. */
static int read_group(const struct layer_builder *b, struct scaling *s)
{
    const char *type_key = has_key(b, "type") ? "type" : "rope_type";
    int type;

    TRY(need_key(b, type_key));
    TRY(setting_choice(setting_find(b->keys, type_key), scaling_types, &type, b->err));
    TRY(setting_check_keys(b->keys, scaling_keys[type], b->err));
    s->type = (unsigned)type;
    s->type_name = setting_find(b->keys, type_key)->text;
    if (s->type == SCALING_LONG)
        return read_long(b, s);
    if (s->type != SCALING_NONE)
        TRY(required_positive(b, "factor", &s->factor));
    if (s->type == SCALING_DYNAMIC)
        return read_dynamic(b, s);
    return s->type >= SCALING_LLAMA3 ? read_blend(b, s) : 0;
}

static int read_scaling(const struct layer_builder *b, int64_t pairs, struct scaling *s)
{
    struct layer_builder group = *b;

    *s = (struct scaling){
        .type_name = "default", .theta = 10000, .factor = 1, .attention_factor = 1, .pairs = pairs};
    TRY(key_positive(b, "theta", &s->theta));
    group.keys = setting_find(b->keys, "scaling");
    if (!group.keys)
        return 0;
    if (group.keys->type == SETTING_TEXT)
        group.keys = setting_find(b->scope->vars, group.keys->text);
    if (!group.keys || group.keys->type != SETTING_GROUP)
        return REFUSE(b, "scaling must be a group such as %s, or name a var that is one",
                      "{ rope_type = \"linear\"; factor = 2; }");
    return read_group(&group, s);
}

static double unscaled_frequency(const struct scaling *s, int64_t i)
{
    return portable_pow(s->theta, -(double)i / (double)s->pairs);
}

/* The share of frequency i that is left unscaled. */
static double unscaled_share(const struct scaling *s, int64_t i)
{
    double share = 0;

    if (s->type == SCALING_LLAMA3) {
        double turns = s->context * unscaled_frequency(s, i) / (2 * M_PI);

        share = (turns - s->few_turns) / (s->many_turns - s->few_turns);
    } else if (s->type == SCALING_YARN) { /* linear in the index */
        double per_log = (double)s->pairs / portable_log(s->theta),
               cycles = s->context / (2 * M_PI);
        double first = per_log * portable_log(cycles / s->many_turns);
        double last = per_log * portable_log(cycles / s->few_turns);

        first = fmax(s->truncates ? floor(first) : first, 0);
        last = fmin(s->truncates ? ceil(last) : last, (double)(2 * s->pairs - 1));
        share = 1 - ((double)i - first) / (last == first ? 0.001 : last - first);
    }
    return fmin(fmax(share, 0), 1);
}

/* What frequency i is multiplied by. */
static double multiplier(const struct scaling *s, bool is_long, int64_t i)
{
    double share = unscaled_share(s, i);

    return share + (1 - share) / (s->factors[is_long] ? s->factors[is_long][i] : s->factor);
}

int rope_describe(struct arena *arena, const struct scope *scope, const struct setting *keys,
                  int64_t pairs, struct rope_description *rope, struct error *err)
{
    struct graph unused = {.arena = arena};
    struct layer layer = {.path = keys->name, .loc = keys->loc};
    const struct layer_builder b = {
        .graph = &unused, .layer = &layer, .keys = keys, .scope = scope, .err = err};
    struct scaling s;

    TRY(read_scaling(&b, pairs, &s));
    *rope = (struct rope_description){.type = s.type_name,
                                      .theta = s.theta,
                                      .factor = s.factor,
                                      .original_context = s.context,
                                      .attention_factor = s.attention_factor,
                                      .beta_slow = s.few_turns,
                                      .beta_fast = s.many_turns,
                                      .truncates = s.truncates};
    for (int set = 0; set < COUNT(rope->divisors); set++) {
        rope->divisors[set] = NEW_ARRAY(arena, float, pairs);
        for (int64_t i = 0; i < pairs; i++)
            rope->divisors[set][i] = (float)(1 / multiplier(&s, set, i));
    }
    return 0;
}

int rope_read_frequencies(struct layer_builder *b, int64_t pairs, struct rope_settings **settings)
{
    struct scaling scaling;

    TRY(read_scaling(b, pairs, &scaling));

    int sets = scaling.type == SCALING_LONG ? COUNT(scaling.factors) : 1;
    struct rope_settings *s = new_settings(b, sizeof *s + (size_t)(sets * pairs) * sizeof(double));
    for (int set = 0; set < sets; set++)
        for (int64_t i = 0; i < pairs; i++)
            s->frequencies[set * pairs + i] =
                unscaled_frequency(&scaling, i) * multiplier(&scaling, scaling.is_long != set, i);
    s->pairs = pairs;
    s->attention_factor = scaling.attention_factor;
    *settings = s;
    return 0;
}
