/* pattern.c: the layers and parameters that a run file's patterns name. */
#include "model/model.h"

/* The path, and those of the groups that it lies in. */
static void push_paths(struct arena *arena, name_list *paths, const char *path)
{
    for (const char *dot = strchr(path, '.'); dot; dot = strchr(dot + 1, '.'))
        PUSH(arena, *paths, arena_strndup(arena, path, (size_t)(dot - path)));
    PUSH(arena, *paths, path);
}

const char *pattern_of_path(struct arena *arena, const char *path)
{
    char *rest = arena_strdup(arena, path);
    name_list parts = {0};

    for (const char *part; (part = strsep(&rest, "."));)
        PUSH(arena, parts, part[strspn(part, "0123456789")] ? part : "*");
    return join_texts(arena, parts, ".");
}

static int no_parameter(const struct graph *graph, const char *key, const struct setting *pattern,
                        struct error *err)
{
    name_list names = {0};

    EACH (layer, graph->layers)
        EACH (held, layer->parameters) {
            if (pattern_covers(pattern->text, layer->path))
                return FAIL(err, pattern->loc, "%s: %s uses the tied weight %s; name that", key,
                            layer->path, held.parameter->name);
            /* Such as transformers' lm_head and embed_tokens. */
            if (held.parameter->has_token_rows && !strchr(pattern->text, '.') &&
                strstr(pattern->text, layer->path))
                return FAIL(err, pattern->loc, "%s: \"%s\" matches no parameter; did you mean %s?",
                            key, pattern->text, held.parameter->owner->path);
            if (held.parameter->owner == layer)
                push_paths(graph->arena, &names, held.parameter->name);
        }
    return FAIL(err, pattern->loc, "%s: \"%s\" matches no parameter; %s", key, pattern->text,
                suggest(graph->arena, pattern->text, names));
}

int model_match_parameters(const struct graph *graph, const char *key, setting_list patterns,
                           bool **covered, struct error *err)
{
    *covered = NEW_ARRAY(graph->arena, bool, graph->parameters.count);
    EACH (pattern, patterns) {
        bool matched = false;
        const char *text;

        TRY(setting_text(pattern, &text, err));
        EACH (parameter, graph->parameters)
            if (pattern_covers(text, parameter->name))
                matched = (*covered)[parameter->index] = true;
        if (!matched)
            return no_parameter(graph, key, pattern, err);
    }
    return 0;
}

int model_freeze(struct graph *graph, setting_list patterns, struct error *err)
{
    bool *covered;

    TRY(model_match_parameters(graph, "train.freeze", patterns, &covered, err));
    EACH (parameter, graph->parameters)
        parameter->frozen |= covered[parameter->index];
    return 0;
}

/* A model has too many layers to list, so a word that is like none, such as Megatron's "full", gets
 * the groups that hold them, with all repetitions as one: block.*, block.*.attn and block.*.mlp. */
static const char *layer_advice(const struct graph *graph, const char *word)
{
    struct arena *arena = graph->arena;
    name_list paths = {0}, groups = {0};

    EACH (layer, graph->layers) {
        const char *pattern = pattern_of_path(arena, layer->path);

        push_paths(arena, &paths, layer->path);
        for (const char *dot = strchr(pattern, '.'); dot; dot = strchr(dot + 1, '.'))
            if (dot[1] != '*')
                PUSH(arena, groups, arena_strndup(arena, pattern, (size_t)(dot - pattern)));
    }
    return suggest(arena, word,
                   nearest_names(arena, word, paths).count || !groups.count ? paths : groups);
}

int model_check_pattern(const struct graph *graph, const struct setting *pattern, struct error *err)
{
    if (pattern->type != SETTING_TEXT)
        return FAIL(err, pattern->loc, "%s is %s, and must be a string that names layers; %s",
                    pattern->name, setting_format(graph->arena, pattern), layer_advice(graph, ""));
    EACH (layer, graph->layers)
        if (pattern_covers(pattern->text, layer->path))
            return 0;
    return FAIL(err, pattern->loc, "%s: \"%s\" matches no layer; %s", pattern->name, pattern->text,
                layer_advice(graph, pattern->text));
}
