/* stored_tokenizer.c: the ids that end a text, and a tokenizer that replaces the weights' own. */
#include "os/file.h"
#include "weights/hf_folder.h"
#include "weights/stored.h"

enum { MOST_END_IDS = 1024 };

void id_list_add(struct arena *arena, id_list *ids, int32_t id)
{
    if (id != NO_TOKEN && !id_list_has(*ids, id))
        PUSH(arena, *ids, id);
}

bool id_list_has(id_list ids, int32_t id)
{
    EACH (known, ids)
        if (known == id)
            return true;
    return false;
}

static void add_json_ids(struct arena *arena, const json_t *json, id_list *ids)
{
    if (json_is_integer(json) && ids->count <= MOST_END_IDS)
        id_list_add(arena, ids, (int32_t)json_integer_value(json));
    for (size_t i = 0; i < json_array_size(json); i++)
        add_json_ids(arena, json_array_get(json, i), ids);
}

int weights_end_ids(struct arena *arena, const struct stored_weights *weights, id_list *ids,
                    struct error *err)
{
    static const char *const names[] = {HF_GENERATION, HF_CONFIG};

    *ids = (id_list){0};
    for (int i = 0; i < COUNT(names) && !ids->count && !weights->has_other_tokenizer; i++) {
        json_t *settings;

        TRY(weights_json(arena, weights, names[i], &settings, err));
        add_json_ids(arena, json_object_get(settings, "eos_token_id"), ids);
        if (!ids->count)
            add_json_ids(arena, json_object_get(hf_text_config(settings), "eos_token_id"), ids);
        json_decref(settings);
        if (ids->count > MOST_END_IDS)
            return FAIL(err, IN_FILE(path_join(arena, weights->pieces.source, names[i])),
                        "eos_token_id lists over %d ids, which is the limit", MOST_END_IDS);
    }
    id_list_add(arena, ids, tokenizer_end(&weights->tokenizer));
    return 0;
}

int weights_replace_tokenizer(struct arena *arena, const char *path, struct stored_weights *weights,
                              struct error *err)
{
    struct tokenizer own = weights->tokenizer;

    TRY(tokenizer_open(arena, path, IN_FILE("--tokenizer"), &weights->tokenizer, err));
    weights->has_new_tokenizer = true;
    weights->has_other_tokenizer =
        own.kind != TOKENIZER_NONE &&
        !same_text(tokenizer_identity(arena, &own), tokenizer_identity(arena, &weights->tokenizer));
    if (weights->has_other_tokenizer)
        PUSH(arena, weights->notices,
             arena_printf(arena, "%s is not the tokenizer that the weights were trained with",
                          path));
    return 0;
}

int weights_check_tokenizer(const struct stored_weights *weights, const struct graph *graph,
                            struct error *err)
{
    const struct data_input *tokens = graph_input(graph, INPUT_TOKENS);
    int64_t size = tokenizer_size(&weights->tokenizer);

    if (weights->has_new_tokenizer && tokens->limit && size > tokens->limit)
        return FAIL(err, IN_FILE("--tokenizer"),
                    "it has %" PRId64 " tokens, but %s has %" PRId64
                    " entries; give the one that made the training data",
                    size, tokens->limited_by->path, tokens->limit);
    return 0;
}
