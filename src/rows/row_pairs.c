/* row_pairs.c: finds a pair's prompt, in whichever way the row gives it. */
#include "rows/row_pairs.h"

#include "rows/members.h"
#include "rows/roles.h"

static const char *const keys[PAIR] = {"chosen", "rejected"};

bool row_is_pair(const json_t *row)
{
    return json_object_get(row, keys[CHOSEN]) && json_object_get(row, keys[REJECTED]);
}

static bool has_messages(const json_t *row, const char *key)
{
    return is_message(json_object_get(row, key)) || is_message_list(json_object_get(row, key));
}

/* Makes the member a list of messages. A string is one message of that role. */
static int make_list(json_t *row, const char *key, const char *role, struct error *err)
{
    json_t *value = json_given(row, key);

    if (is_message_list(value))
        return member_parse_text(row, key, err);
    if (value && !json_is_string(value) && !is_message(value))
        return FAIL(err, NOWHERE, "\"%s\" must be a string, a message or a list of messages", key);
    json_object_set_new(row, key,
                        !value ? json_array()
                        : json_is_string(value)
                            ? json_pack("[{ss sO}]", "role", role, "content", value)
                            : json_pack("[O]", value));
    return 0;
}

/* Other keys, such as an id or a time, often differ between the copies of a message. */
static bool same_message(const json_t *a, const json_t *b)
{
    static const char *const spoken[] = {"role",
                                         "content",
                                         "from",
                                         "value",
                                         "name",
                                         "tool_calls",
                                         "function_call",
                                         "tool_call_id",
                                         "thinking",
                                         "reasoning",
                                         "reasoning_content"};

    for (int i = 0; i < COUNT(spoken); i++) {
        const json_t *x = json_given(a, spoken[i]), *y = json_given(b, spoken[i]);

        if ((x || y) && !json_equal(x, y))
            return false;
    }
    return json_is_object(a) && json_is_object(b);
}

/* Whether `whole` has all of `part`, from that index on. */
static bool has_at(const json_t *whole, size_t first, const json_t *part)
{
    for (size_t i = 0; i < json_array_size(part); i++)
        if (!same_message(json_array_get(whole, first + i), json_array_get(part, i)))
            return false;
    return true;
}

static bool ends_with_messages(const json_t *whole, const json_t *part)
{
    return json_array_size(whole) >= json_array_size(part) &&
           has_at(whole, json_array_size(whole) - json_array_size(part), part);
}

static bool speaks(const json_t *messages, size_t index, const char *role)
{
    const json_t *message = json_array_get(messages, index);
    const char *meant =
        role_meant_by(json_member_text(message, json_given(message, "role") ? "role" : "from"));

    return meant && same_text(meant, role);
}

static bool starts_with_question(const json_t *messages)
{
    return speaks(messages, 0, "user") || speaks(messages, 0, "system");
}

static bool any_says(const json_t *messages, const json_t *text)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_equal(json_object_get(json_array_get(messages, i), "content"), text) ||
            json_equal(json_object_get(json_array_get(messages, i), "value"), text))
            return true;
    return false;
}

/* Moves the messages that both answers start with to a new list. Each keeps its last. */
static json_t *take_common_start(json_t *chosen, json_t *rejected)
{
    json_t *taken = json_array();

    while (json_array_size(chosen) > 1 && json_array_size(rejected) > 1 &&
           same_message(json_array_get(chosen, 0), json_array_get(rejected, 0))) {
        json_array_append(taken, json_array_get(chosen, 0));
        json_array_remove(chosen, 0);
        json_array_remove(rejected, 0);
    }
    return taken;
}

/* Whole conversations often come with a copy of their prompt, or of its start or its end. */
static void drop_copy(json_t *prompt, json_t *common, struct row_outcome *outcome)
{
    bool asks = starts_with_question(common);

    if (has_at(common, 0, prompt) || (asks && ends_with_messages(common, prompt)))
        json_array_clear(prompt);
    else if (asks && ends_with_messages(prompt, common))
        json_array_clear(common);
    else if (asks && speaks(prompt, json_array_size(prompt) - 1, "user"))
        remark(outcome, REMARK_PAIR_STRAY_QUESTION);
}

/* A prompt that was a string has no place beside whole conversations. */
static void drop_string(json_t *prompt, const json_t *common, struct row_outcome *outcome)
{
    const json_t *text = json_object_get(json_array_get(prompt, 0), "content");

    if (json_string_length(text) > 0 && !any_says(common, text))
        remark(outcome, REMARK_PAIR_PROMPT_UNREAD);
    json_array_clear(prompt);
}

static int settle_messages(json_t *row, struct row_outcome *outcome, struct error *err)
{
    bool is_listed = has_messages(row, "prompt");

    for (int side = 0; side < PAIR; side++)
        TRY(make_list(row, keys[side], "assistant", err));
    TRY(make_list(row, "prompt", "user", err));

    json_t *prompt = json_object_get(row, "prompt"), *chosen = json_object_get(row, keys[CHOSEN]);
    json_t *rejected = json_object_get(row, keys[REJECTED]);
    json_t *common = take_common_start(chosen, rejected);

    if (is_listed)
        drop_copy(prompt, common, outcome);
    else if (json_array_size(common) > 0)
        drop_string(prompt, common, outcome);
    if (starts_with_question(chosen) || starts_with_question(rejected))
        remark(outcome, REMARK_PAIR_STRAY_QUESTION);
    json_array_extend(prompt, common);
    json_decref(common);
    if (json_array_size(prompt) == 0)
        return FAIL(err, NOWHERE,
                    "the pair has no \"prompt\", and its answers start with no message in common; "
                    "if the prompt has another key, name that in data.columns");
    return 0;
}

static bool start_alike(const char *a, const char *b)
{
    return strncmp(a, b, strspn(a, " \n") + 1) == 0;
}

static int find_shape(struct arena *arena, json_t *row, enum row_shape *shape,
                      struct row_outcome *outcome, struct error *err)
{
    member_spell_number(arena, row, "prompt");
    for (int side = 0; side < PAIR; side++)
        member_spell_number(arena, row, keys[side]);
    *shape = SHAPE_COMPLETION;
    if (has_messages(row, "prompt") || has_messages(row, keys[CHOSEN]) ||
        has_messages(row, keys[REJECTED]))
        return settle_messages(row, outcome, err);

    const json_t *prompt = json_given(row, "prompt");
    if (!json_is_string(json_object_get(row, keys[CHOSEN])) ||
        !json_is_string(json_object_get(row, keys[REJECTED])) ||
        (prompt && !json_is_string(prompt)))
        return FAIL(
            err, NOWHERE,
            "\"prompt\", \"chosen\" and \"rejected\" must be strings, or lists of messages");
    if (json_string_length(prompt) == 0)
        *shape = json_given(row, "instruction") ? SHAPE_ALPACA : SHAPE_TEXT;
    if (*shape == SHAPE_TEXT &&
        !start_alike(json_member_text(row, keys[CHOSEN]), json_member_text(row, keys[REJECTED])))
        remark(outcome, REMARK_PAIR_UNPROMPTED);
    return 0;
}

int pair_split(struct arena *arena, json_t *row, struct pair_rows *pair,
               struct row_outcome *outcome, struct error *err)
{
    *pair = (struct pair_rows){.shape = SHAPE_EMPTY};
    if (!json_given(row, keys[CHOSEN]) || !json_given(row, keys[REJECTED]))
        return 0;
    TRY(find_shape(arena, row, &pair->shape, outcome, err));
    for (int side = 0; side < PAIR; side++) {
        json_t *copy = pair->sides[side] = json_deep_copy(row);

        json_object_set(copy, row_shape_key(pair->shape), json_object_get(copy, keys[side]));
        json_object_del(copy, keys[CHOSEN]);
        json_object_del(copy, keys[REJECTED]);
    }
    return 0;
}

static int common_ids(token_list a, token_list b)
{
    int count = 0;

    while (count < MIN(a.count, b.count) && a.at[count] == b.at[count])
        count++;
    return count;
}

/* What both texts start with would cancel in the margin, so it is the prompt. */
static void mark_texts(token_list sides[PAIR], int common, struct row_outcome *outcome)
{
    int first = MIN(common, MIN(sides[CHOSEN].count, sides[REJECTED].count) - 1);

    for (int side = 0; side < PAIR; side++)
        for (int i = first; i < sides[side].count; i++)
            sides[side].at[i] |= ANSWER_BIT;
    outcome->kind = ROW_COMPLETION;
}

void pair_settle_ids(token_list sides[PAIR], int64_t seq_len, struct row_outcome *outcome)
{
    int common = common_ids(sides[CHOSEN], sides[REJECTED]);

    if (outcome->kind == ROW_DOCUMENT)
        mark_texts(sides, common, outcome);
    for (int side = 0; side < PAIR; side++) {
        int first = first_target(sides[side].at, sides[side].count);

        if (first >= sides[side].count || first > seq_len) {
            if (first < sides[side].count)
                remark(outcome, REMARK_PAIR_TOO_LONG);
            outcome->kind = ROW_SKIPPED;
            return;
        }
    }
    if (common > seq_len || common == MAX(sides[CHOSEN].count, sides[REJECTED].count))
        remark(outcome, REMARK_PAIR_ALIKE);
    outcome->chosen_ids = sides[CHOSEN].count;
}
