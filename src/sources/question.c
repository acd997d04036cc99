/* question.c: reads the prompt, the choices and the answer, and tokenizes each choice. */
#include "sources/question.h"

#include <stdlib.h>

#include "jinja/string.h"
#include "rows/members.h"
#include "text/unicode.h"

bool row_is_question(json_t *row, const struct recipe *recipe)
{
    if (recipe->field && json_object_get(row, recipe->field))
        return false;
    return row_find_shape(row, recipe->columns, &(struct row_outcome){0}) > SHAPES &&
           json_given(row, "choices") && !json_given(row, "chosen");
}

int32_t recipe_opening_token(const struct recipe *recipe)
{
    int32_t begin = tokenizer_begin(recipe->tokenizer);

    return begin != NO_TOKEN ? begin : recipe->end;
}

/* A CSV has it as text, as do some published sets, and pandas may write 1.0. -1 if it is no
 * number. */
static double index_of(const json_t *answer)
{
    struct document text = json_bytes(answer);
    char *end;
    double spelled = strtod(text.text, &end);

    if (text.size > 0 && end == text.text + text.size)
        return spelled;
    return json_is_number(answer) ? json_number_value(answer) : -1;
}

static int check_members(struct arena *arena, json_t *row, int *answer, struct error *err)
{
    member_spell_number(arena, row, "prompt");
    TRY(member_parse_text(row, "choices", err));

    const json_t *choices = json_object_get(row, "choices");
    size_t count = json_array_size(choices);
    double index = index_of(json_object_get(row, "answer"));
    if (!json_is_string(json_object_get(row, "prompt")))
        return FAIL(
            err, NOWHERE,
            "multiple choice needs \"prompt\", a string; give another name in data.columns");
    if (count == 0)
        return FAIL(err, NOWHERE, "\"choices\" must be a list of strings");
    for (size_t i = 0; i < count; i++)
        if (!json_is_string(json_array_get(choices, i)))
            return FAIL(err, NOWHERE, "item %zu of \"choices\" must be a string", i + 1);
    if (!(index >= 0 && index < (double)count) || index != (int)index)
        return FAIL(err, NOWHERE, "\"answer\" must be the index of a choice, from 0 to %zu",
                    count - 1);
    *answer = (int)index;
    return 0;
}

static struct document without_trailing_space(struct document text)
{
    for (int64_t at = text.size; at > 0 && is_python_space(utf8_previous(text, &at));)
        text.size = at;
    return text;
}

static int64_t count_characters(struct document text)
{
    int64_t count = 0;

    for (int64_t at = 0; at < text.size; count++)
        utf8_next(text, &at);
    return count;
}

/* Choices that bring their own space are the harness's with an empty target_delimiter. */
static const char *delimiter_for(const json_t *choices)
{
    for (size_t i = 0; i < json_array_size(choices); i++) {
        struct document choice = json_bytes(json_array_get(choices, i));

        if (choice.size == 0 || !is_python_space(utf8_next(choice, &(int64_t){0})))
            return " ";
    }
    return "";
}

/* With `opening`, in the place of what the tokenizer puts first. */
static int encode(struct arena *arena, struct encoder *encoder, int32_t opening,
                  struct document text, token_list *ids, struct error *err)
{
    if (opening == NO_TOKEN)
        encoder_add_before(arena, encoder, ids);
    else
        ids_add(arena, ids, &opening, 1);

    int first = ids->count;
    TRY(encoder_add(arena, encoder, text, ids, err));
    ids_drop_repeat(ids, first);
    return 0;
}

/* The context's own ids come first, even where the whole text has others. */
static int add_choice(struct arena *arena, token_list context, token_list whole, int64_t seq_len,
                      struct question *question, struct error *err)
{
    int own = whole.count - context.count, index = question->choices.count;

    if (own < 1)
        return FAIL(err, NOWHERE, "item %d of \"choices\" adds no token to the prompt", index + 1);
    if (own > seq_len)
        return FAIL(err, NOWHERE,
                    "item %d of \"choices\" has %d tokens; raise data.seq_len, which is %" PRId64,
                    index + 1, own, seq_len);
    for (int i = 0; i < whole.count; i++)
        whole.at[i] = i < context.count ? context.at[i] : whole.at[i] | ANSWER_BIT;

    int lost = (int)MAX(whole.count - (seq_len + 1), 0);
    question->is_cut |= lost > 0;
    PUSH(arena, question->choices,
         (token_list){.at = whole.at + lost, .count = whole.count - lost});
    return 0;
}

int question_encode(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
                    json_t *row, int64_t seq_len, struct question *question, struct error *err)
{
    *question = (struct question){0};
    TRY(check_members(arena, row, &question->answer, err));
    if (recipe->tokenizer->kind == TOKENIZER_NONE)
        return FAIL(err, NOWHERE, "multiple choice needs a tokenizer; set data.tokenizer");

    const json_t *choices = json_object_get(row, "choices");
    struct document prompt = json_bytes(json_object_get(row, "prompt"));
    struct document stripped = without_trailing_space(prompt);
    int32_t opening = stripped.size ? NO_TOKEN : recipe_opening_token(recipe);
    int64_t *characters = NEW_ARRAY(arena, int64_t, (int64_t)json_array_size(choices));
    const char *delimiter = delimiter_for(choices);
    token_list context = {0};

    TRY(encode(arena, encoder, opening, stripped, &context, err));
    if (context.count == 0)
        return FAIL(err, NOWHERE,
                    "the prompt is empty, and the tokenizer has no token to start with");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        struct document choice = json_bytes(json_array_get(choices, i));
        byte_list text = {0};
        token_list whole = {0};

        bytes_add(arena, &text, prompt.text, prompt.size);
        bytes_add(arena, &text, delimiter, (int64_t)strlen(delimiter));
        bytes_add(arena, &text, choice.text, choice.size);
        TRY(encode(arena, encoder, opening, text_of_bytes(text), &whole, err));
        TRY(add_choice(arena, context, whole, seq_len, question, err));
        characters[i] = count_characters(choice);
    }
    question->characters = characters;
    return 0;
}
