/* recipe.c: makes a recipe, and describes it for the token cache. */
#include "rows/recipe.h"

struct recipe recipe_make(struct arena *arena, const struct tokenizer *tokenizer, const char *field,
                          bool ends_documents)
{
    struct recipe recipe = {.tokenizer = tokenizer,
                            .field = field,
                            .ends_documents = ends_documents,
                            .end = tokenizer_end(tokenizer)};
    struct error problem;
    int32_t *newline;
    int64_t count;

    if (!tokenizer->bpe &&
        tokenizer_encode(arena, tokenizer, text_of("\n"), &newline, &count, &problem) == 0)
        recipe.end = *newline;
    if (chat_open(arena, tokenizer, &recipe.chat, &problem) != 0)
        recipe.no_chat = arena_copy(arena, &problem, 1, sizeof problem);
    return recipe;
}

name_list recipe_keys(struct arena *arena, const struct recipe *recipe)
{
    name_list field = {0};

    if (!recipe->field)
        return columns_keys(arena, recipe->columns);
    PUSH(arena, field, recipe->field);
    return field;
}

/* Its size comes first, so that two texts cannot run together. */
static void add_counted(struct arena *arena, byte_list *all, struct document text)
{
    bytes_add(arena, all, &text.size, sizeof text.size);
    bytes_add(arena, all, text.size ? text.text : "", text.size);
}

struct document recipe_identity(struct arena *arena, const struct recipe *recipe)
{
    const struct bpe *bpe = recipe->tokenizer->bpe;
    byte_list all = {0};

    add_counted(arena, &all, text_of(recipe->field ? recipe->field : ""));
    EACH (column, recipe->columns) {
        add_counted(arena, &all, text_of(column.ours));
        add_counted(arena, &all, text_of(column.theirs));
    }
    bytes_add(arena, &all, &recipe->pair_length, sizeof recipe->pair_length);
    if (bpe && !recipe->field) {
        add_counted(arena, &all, bpe->chat_template);
        add_counted(arena, &all, bpe->tool_template);
        EACH (token, bpe->named) {
            add_counted(arena, &all, text_of(token.name));
            add_counted(arena, &all, token);
        }
    }
    return text_of_bytes(all);
}
