/* row.c: documents, prompts with completions, pairs, and the way to chats and tokenized rows. */
#include "rows/row.h"

#include <ctype.h>
#include <strings.h>

#include "rows/members.h"
#include "rows/row_pairs.h"
#include "text/unicode.h"

struct row {
    struct arena *arena; /* of the ids */
    struct arena scratch;
    const struct recipe *recipe;
    struct encoder *encoder;
    json_t *members;
    token_list *ids;
    int start; /* of its own ids */
    struct row_outcome outcome;
    struct error *err;
};

/* The post-processor's tokens and the text's, of which the first is left out if it repeats them. */
static int add_beginning(struct row *r, struct document text, bool may_double)
{
    token_list *ids = r->ids;

    encoder_add_before(r->arena, r->encoder, ids);

    int first = ids->count;
    TRY(encoder_add(r->arena, r->encoder, text, ids, r->err));
    if (!may_double && first > r->start && ids_drop_repeat(ids, first))
        remark(&r->outcome, REMARK_TOKEN_DOUBLED);
    return 0;
}

static bool last_is(const struct row *r, int32_t id)
{
    return r->ids->count > r->start && r->ids->at[r->ids->count - 1] == id;
}

/* The post-processor's tokens, and the end token. A newline, which stands in for it with bytes and
 * chars, may well be doubled. */
static void add_ending(struct row *r, bool wants_end)
{
    const struct bpe *bpe = r->recipe->tokenizer->bpe;
    token_list after = bpe ? bpe->after : (token_list){0};
    int32_t end = r->recipe->end;
    bool has_end = wants_end && bpe && last_is(r, end);

    if (has_end)
        remark(&r->outcome, REMARK_TOKEN_DOUBLED);
    EACH (id, after)
        if (!has_end || id != end)
            ids_add(r->arena, r->ids, &id, 1);
    if (wants_end && end != NO_TOKEN && !(bpe && last_is(r, end)))
        ids_add(r->arena, r->ids, &end, 1);
}

int recipe_begin_file(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
                      struct document text, token_list *ids, struct error *err)
{
    struct row file = {.arena = arena,
                       .recipe = recipe,
                       .encoder = encoder,
                       .ids = ids,
                       .start = ids->count,
                       .err = err};

    return add_beginning(&file, text, !recipe->ends_documents);
}

void recipe_end_file(struct arena *arena, const struct recipe *recipe, token_list *ids)
{
    add_ending(&(struct row){.arena = arena, .recipe = recipe, .ids = ids},
               recipe->ends_documents && recipe->tokenizer->bpe);
}

static int end_row(struct row *r, bool wants_end)
{
    if (wants_end && r->recipe->end == NO_TOKEN)
        return FAIL(r->err, NOWHERE, "the tokenizer has no token to end a row with; %s",
                    r->recipe->tokenizer->bpe ? "set eos_token in its tokenizer_config.json"
                                              : "its alphabet needs a newline");
    add_ending(r, wants_end);
    return 0;
}

static int refuse_keys(struct row *r)
{
    name_list keys = {0};
    const char *key;
    json_t *value;

    json_object_foreach (r->members, key, value)
        PUSH(&r->scratch, keys, key);

    const char *has = keys.count ? join_texts(&r->scratch, keys, ", ") : "no keys";
    if (r->recipe->field)
        return FAIL(r->err, NOWHERE, "the row lacks the field \"%s\"; it has %.300s",
                    r->recipe->field, has);
    if (json_given(r->members, "choices") && json_given(r->members, "answer"))
        return FAIL(r->err, NOWHERE,
                    "this row is multiple choice, which only apt-train eval scores, from a file "
                    "that has no other rows");
    if (r->recipe->pair_length)
        return FAIL(r->err, NOWHERE,
                    "the row has %.300s; objective.type = \"dpo\" needs pairs, with \"chosen\" "
                    "and \"rejected\"; give other names in data.columns",
                    has);
    return FAIL(
        r->err, NOWHERE,
        "the row has %.300s; it needs \"text\", \"messages\", \"conversations\", \"input_ids\", "
        "\"prompt\" and \"completion\", or \"instruction\" and \"output\"; give other names in "
        "data.columns, or a document's in data.field (for tokenize, --field)",
        has);
}

static int encode_document(struct row *r, const char *field)
{
    member_spell_number(&r->scratch, r->members, field);

    const json_t *text = json_object_get(r->members, field);
    if (!text)
        return refuse_keys(r);
    if (!json_is_string(text) && !json_is_null(text))
        return FAIL(r->err, NOWHERE, "\"%s\" must be a string", field);
    if (json_string_length(text) == 0)
        return 0;
    r->outcome.kind = ROW_DOCUMENT;
    TRY(add_beginning(r, json_bytes(text), !r->recipe->ends_documents));
    return end_row(r, r->recipe->ends_documents);
}

/* The two are encoded apart, as they are when the model is prompted. */
static int encode_completion(struct row *r)
{
    member_spell_number(&r->scratch, r->members, "prompt");
    member_spell_number(&r->scratch, r->members, "completion");

    const json_t *prompt = json_object_get(r->members, "prompt");
    const json_t *completion = json_object_get(r->members, "completion");
    if (!prompt)
        return refuse_keys(r);
    if (!(json_is_string(prompt) || json_is_null(prompt)) || !json_is_string(completion))
        return FAIL(r->err, NOWHERE,
                    "\"prompt\" and \"completion\" must be two strings, or two lists of messages");
    TRY(add_beginning(r, json_bytes(prompt), false));

    int first = r->ids->count;
    if (json_string_length(prompt) > 0) {
        TRY(encoder_add_rest(r->arena, r->encoder, json_bytes(completion), r->ids, r->err));
    } else {
        r->ids->count = r->start;
        TRY(add_beginning(r, json_bytes(completion), false));
    }
    if (r->ids->count == first && !r->recipe->pair_length) /* a pair may reject saying nothing */
        return 0;
    TRY(end_row(r, true));
    for (int i = first; i < r->ids->count; i++)
        r->ids->at[i] |= ANSWER_BIT;
    r->outcome.kind = ROW_COMPLETION;
    return 0;
}

/* Without a target, the row stays skipped. */
static void keep_example(struct row *r, token_list ids, enum row_kind kind)
{
    EACH (id, ids)
        if (id & ANSWER_BIT)
            r->outcome.kind = kind;
    ids_add(r->arena, r->ids, ids.at, ids.count);
}

static int encode_chat(struct row *r, enum row_shape shape)
{
    token_list ids = {0};
    size_t first_answer;

    TRY(row_make_messages(&r->scratch, r->members, shape, &first_answer, r->err));
    if (r->recipe->no_chat)
        return FAIL(r->err, NOWHERE, "%s", r->recipe->no_chat->message);
    if (json_array_size(json_object_get(r->members, "messages")) > 0)
        TRY(chat_encode(&r->scratch, &r->recipe->chat, r->encoder, r->members, first_answer, &ids,
                        &r->outcome, r->err));
    keep_example(r, ids, ROW_CHAT);
    return 0;
}

static int encode_ids(struct row *r)
{
    token_list ids = {0};

    if (json_given(r->members, "loss_mask")) /* some projects shift it, and some do not */
        remark(&r->outcome, REMARK_MASK_UNREAD);
    TRY(row_add_ids(&r->scratch, r->members, &ids, r->err));
    keep_example(r, ids, ROW_COMPLETION);
    return 0;
}

/* KTO's data have good and bad answers, and a CSV spells the label as text. */
static bool is_labelled_bad(const json_t *members)
{
    return json_is_false(json_object_get(members, "label")) ||
           strcasecmp(json_member_text(members, "label"), "false") == 0;
}

static int encode_shape(struct row *r, enum row_shape shape)
{
    bool is_chat = row_is_chat(r->members, shape);

    if (shape != SHAPE_IDS && r->recipe->tokenizer->kind == TOKENIZER_NONE)
        return FAIL(r->err, NOWHERE,
                    "the row has text, and the run has no tokenizer, as its data start with "
                    "input_ids; set data.tokenizer");
    if (row_has_unread_key(r->members, shape, is_chat, r->recipe->columns))
        remark(&r->outcome, REMARK_KEY_UNREAD);
    if (shape == SHAPE_TEXT)
        return encode_document(r, r->recipe->field ? r->recipe->field : "text");
    if (!r->recipe->pair_length && is_labelled_bad(r->members)) {
        remark(&r->outcome, REMARK_LABELLED_BAD);
        return 0;
    }
    return is_chat              ? encode_chat(r, shape)
           : shape == SHAPE_IDS ? encode_ids(r)
                                : encode_completion(r);
}

/* Appends its ids, as if it were the whole row. */
static int encode_side(struct row *r, const struct pair_rows *pair, int side)
{
    json_t *whole = r->members;
    int start = r->start;

    r->members = pair->sides[side];
    r->start = r->ids->count;
    r->outcome.kind = ROW_SKIPPED;

    int status = encode_shape(r, pair->shape);
    r->members = whole;
    r->start = start;
    return status;
}

/* A row stays skipped unless both sides have an answer. */
static int encode_sides(struct row *r, const struct pair_rows *pair)
{
    TRY(encode_side(r, pair, CHOSEN));

    int middle = r->ids->count;
    if (r->outcome.kind != ROW_SKIPPED)
        TRY(encode_side(r, pair, REJECTED));
    if (r->outcome.kind == ROW_SKIPPED)
        return 0;

    token_list sides[PAIR] = {{.at = r->ids->at + r->start, .count = middle - r->start},
                              {.at = r->ids->at + middle, .count = r->ids->count - middle}};
    pair_settle_ids(sides, r->recipe->pair_length, &r->outcome);
    return 0;
}

static bool learns_tokenizer(const struct recipe *recipe)
{
    return recipe->tokenizer->bpe && recipe->tokenizer->bpe->only_splits;
}

/* The chosen side, and then the rejected answer alone, so that the prompt's words count once. */
static int encode_all_text(struct row *r, const struct pair_rows *pair)
{
    TRY(encode_side(r, pair, CHOSEN));

    json_t *answer = json_object_get(pair->sides[REJECTED], row_shape_key(pair->shape));
    struct pair_rows alone = {.shape = json_is_array(answer) ? SHAPE_MESSAGES : SHAPE_TEXT};
    alone.sides[REJECTED] = json_pack("{sO}", row_shape_key(alone.shape), answer);

    int status = encode_side(r, &alone, REJECTED);
    json_decref(alone.sides[REJECTED]);
    if (r->ids->count > r->start)
        r->outcome.kind = pair->shape == SHAPE_TEXT ? ROW_DOCUMENT : ROW_COMPLETION;
    return status;
}

/* Any objective but DPO learns the chosen answer. */
static int encode_pair(struct row *r)
{
    struct pair_rows pair;
    int status = pair_split(&r->scratch, r->members, &pair, &r->outcome, r->err);

    if (status == 0 && pair.shape != SHAPE_EMPTY)
        status = r->recipe->pair_length        ? encode_sides(r, &pair)
                 : learns_tokenizer(r->recipe) ? encode_all_text(r, &pair)
                                               : encode_side(r, &pair, CHOSEN);
    json_decref(pair.sides[CHOSEN]);
    json_decref(pair.sides[REJECTED]);
    return status;
}

/* Published sets often have a copy of the chosen side under "messages". */
static bool is_only_pair(const json_t *members, enum row_shape shape)
{
    return shape >= SHAPES || json_equal(json_object_get(members, row_shape_key(shape)),
                                         json_object_get(members, "chosen"));
}

static int encode_members(struct row *r)
{
    if (!json_is_object(r->members))
        return FAIL(r->err, NOWHERE, "this row is no JSON object, as {\"text\": \"...\"} is");
    if (r->recipe->field)
        return encode_shape(r, SHAPE_TEXT);

    enum row_shape shape = row_find_shape(r->members, r->recipe->columns, &r->outcome);
    if (r->recipe->pair_length)
        return row_is_pair(r->members) ? encode_pair(r) : refuse_keys(r);
    if (json_given(r->members, "chosen") && json_given(r->members, "rejected")) {
        if (learns_tokenizer(r->recipe) && is_only_pair(r->members, shape))
            return encode_pair(r);
        remark(&r->outcome, REMARK_PAIR_UNUSED);
    }
    if (shape < SHAPES)
        return encode_shape(r, shape);
    if (shape == SHAPE_EMPTY)
        return 0;
    return row_is_pair(r->members) ? encode_pair(r) : refuse_keys(r);
}

int row_encode(struct arena *arena, const struct recipe *recipe, struct encoder *encoder,
               struct document line, token_list *ids, struct row_outcome *outcome,
               struct error *err)
{
    struct row row = {.arena = arena,
                      .recipe = recipe,
                      .encoder = encoder,
                      .ids = ids,
                      .start = ids->count,
                      .err = err};
    json_error_t problem;
    int64_t blanks = 0;

    *outcome = (struct row_outcome){.kind = ROW_SKIPPED};
    line = utf8_without_mark(line); /* files that were joined keep theirs */
    while (blanks < line.size && isspace((uint8_t)line.text[blanks]))
        blanks++;
    if (blanks == line.size)
        return 0;
    row.members = json_parse_exact(line, &problem);
    if (!row.members && problem.line > 1)
        return FAIL(err, NOWHERE, "broken JSON in line %d of this row: %s", problem.line,
                    problem.text);
    if (!row.members)
        return FAIL(err, NOWHERE,
                    "broken JSON at column %d: %s; each row is one whole object, in UTF-8",
                    problem.column, problem.text);

    int status = encode_members(&row);
    json_decref(row.members);
    arena_free(&row.scratch);
    *outcome = row.outcome;
    if (outcome->kind == ROW_SKIPPED)
        ids->count = row.start;
    return status;
}
