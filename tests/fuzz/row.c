/* row.c: the bytes as a row. If it has the key "template", that is its chat template. */
#include "rows/row.h"

#include <stdlib.h>

#include "fuzz.h"
#include "tokenizer/tokenizer_files.h"

static const char usual_template[] =
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.reasoning_content }}"
    "{{ m.content | trim }}{{ m.tool_calls }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}";

/* It is read once, and kept to the end. */
static struct tokenizer small_tokenizer(void)
{
    static struct arena arena;
    static struct tokenizer tokenizer;

    if (!tokenizer.bpe && tokenizer_open(&arena, "tests/cases/tokenizer", NOWHERE, &tokenizer,
                                         &(struct error){0}) != 0)
        abort();
    return tokenizer;
}

int fuzz_one(struct trial *t)
{
    struct document line = {.text = t->data, .size = t->size};
    struct tokenizer tokenizer = small_tokenizer();
    json_t *members = json_parse(line, &(json_error_t){0});
    const char *own = json_member_text(members, "template");

    tokenizer_set_template(&t->arena, &tokenizer,
                           text_of(arena_strdup(&t->arena, *own ? own : usual_template)));
    json_decref(members);

    struct recipe recipe = recipe_make(&t->arena, &tokenizer, NULL, true);
    struct encoder encoder = {.tokenizer = &tokenizer};
    struct row_outcome outcome;
    token_list ids = {0};
    bool has_target = false;
    PUSH(&t->arena, recipe.columns, (struct column){.ours = "output", .theirs = "answer"});

    int status = row_encode(&t->arena, &recipe, &encoder, line, &ids, &outcome, &t->err);
    encoder_close(&encoder);
    TRY(status);
    EACH (id, ids)
        has_target |= (id & ANSWER_BIT) != 0;
    assert((ids.count == 0) == (outcome.kind == ROW_SKIPPED));
    assert(has_target == (outcome.kind == ROW_CHAT || outcome.kind == ROW_COMPLETION));
    return 0;
}
