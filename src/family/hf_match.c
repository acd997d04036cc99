/* hf_match.c: a model to a config.json. Each family writes the settings that the vars suggest;
 * they are right only if reading them back gives the model's own graph. */
#include "family/hf_config.h"

struct search {
    struct arena *arena;
    const struct model_source *source;
    int64_t seq_len;
    json_t *config;
    struct hf_model *model;
};

static int check_read_back(const struct search *s, const struct model_source *source,
                           const json_t *config, struct error *err)
{
    struct data_spec data = data_spec_for_tokens(s->arena, 1, 0);
    struct graph *graph;

    TRY(model_build_plain(s->arena, source, &data, &graph, err));
    TRY(hf_model_read(s->arena, "config.json", json_text(s->arena, config), s->model, err));

    model_keep_loss(graph);
    model_keep_loss(s->model->graph);

    const char *layer = model_difference(graph, s->model->graph);
    return layer ? FAIL(err, NOWHERE, "differs at %s", layer) : 0;
}

struct candidate {
    struct family family;
    bool is_origin; /* the earlier config.json is this family's */
};

typedef LIST(struct candidate) candidate_list;

/* The family's vars, with the model's own values. */
static const struct setting *filled_vars(struct arena *arena, const struct family *family,
                                         const struct model_source *source)
{
    struct model_source filled = family->model;

    model_set_vars(arena, &filled, source->vars);
    return filled.vars;
}

static int try_candidate(const struct search *s, const struct candidate *candidate, bool with_zeros,
                         struct error *err)
{
    static const struct setting on = {.type = SETTING_BOOL, .integer = 1};
    const struct family *family = &candidate->family;
    struct model_source source = *s->source;

    EACH (var, family->zeros)
        if (with_zeros)
            model_set_var(s->arena, &source, var, &on);

    json_t *config = candidate->is_origin ? json_deep_copy(s->config) : json_object();
    int status = hf_config_write(s->arena, family, filled_vars(s->arena, family, &source),
                                 s->seq_len, config, err);
    if (status == 0)
        status = check_read_back(s, &source, config, err);
    if (status == 0) {
        json_object_clear(s->config);
        json_object_update(s->config, config);
    }
    json_decref(config);
    return status;
}

static bool is_offered(const struct search *s, const struct family *family)
{
    struct error no_values;
    block_values values;

    if (family->wraps || !family->offered)
        return !family->wraps;
    if (hf_block_values(s->arena, filled_vars(s->arena, family, s->source), family->offered,
                        &values, &no_values) == 0)
        EACH (value, values)
            if (value != 0)
                return true;
    return false;
}

/* A family's own folders show what is wrong with its file, so here a faulty one is passed over. */
static candidate_list list_candidates(const struct search *s)
{
    name_list types = family_types(s->arena);
    candidate_list candidates = {0};
    struct family family;
    struct error unreadable;
    const char *tried = "";

    if (family_of_config(s->arena, "", s->config, &family, &unreadable) == 0) {
        PUSH(s->arena, candidates, (struct candidate){.family = family, .is_origin = true});
        tried = family.wrapper ? "" : family.type;
    }
    EACH (type, types)
        if (!same_text(type, tried) &&
            family_read(s->arena, type, NOWHERE, &family, &unreadable) == 0 &&
            is_offered(s, &family))
            PUSH(s->arena, candidates, (struct candidate){.family = family});
    return candidates;
}

/* How many of the model's vars the family's model has too. */
static int vars_in_common(const struct family *family, const struct model_source *source)
{
    int shared = 0;

    if (source->vars)
        EACH (var, source->vars->items)
            shared += setting_find(family->model.vars, var->name) != NULL;
    return shared;
}

static int refuse(const char *name, const char *reasons, struct error *err)
{
    return FAIL(err, IN_FILE(name),
                "no Hugging Face architecture computes this model (%.600s); use --format "
                "safetensors, or add a mapping as apt-train-family(5) describes",
                reasons);
}

int hf_model_match(struct arena *arena, const char *name, const struct model_source *source,
                   int64_t seq_len, json_t *config, struct hf_model *model, struct error *err)
{
    const struct search search = {
        .arena = arena, .source = source, .seq_len = seq_len, .config = config, .model = model};
    struct data_spec data = data_spec_for_tokens(arena, 1, 0);
    name_list reasons = {0}; /* of the nearest families */
    int nearest = 0;
    struct graph *graph;

    if (model_build_plain(arena, source, &data, &graph, err) != 0)
        return refuse(name, "it reads other inputs than tokens and targets", err);

    candidate_list candidates = list_candidates(&search);
    EACH (candidate, candidates) {
        int shared = vars_in_common(&candidate.family, source);

        if (try_candidate(&search, &candidate, false, err) == 0)
            return 0;
        if (shared > nearest)
            reasons.count = 0;
        nearest = MAX(nearest, shared);
        if (shared == nearest)
            PUSH(arena, reasons,
                 arena_printf(arena, "%s: %.160s", candidate.family.type, err->message));
    }
    EACH (candidate, candidates)
        if (candidate.family.zeros.count && try_candidate(&search, &candidate, true, err) == 0)
            return 0;
    return refuse(name, join_texts(arena, reasons, "; "), err);
}
