/* tally.c: counts of rows, and their notices. */
#include "rows/tally.h"

/* Each follows "in 3 of 10 rows, ". */
static const struct {
    bool is_warning;
    const char *text;
} remark_texts[REMARKS] = {
    [REMARK_REASONING_LEFT_OUT] =
        {.is_warning = true,
         .text = "the chat template leaves out reasoning, from reasoning_content or between "
                 "<think> tags; to train on it, name a template that keeps it in data.template"},
    [REMARK_CALL_LEFT_OUT] = {.is_warning = true,
                              .text =
                                  "the chat template leaves out tool_calls, or some of their "
                                  "arguments; name a template that shows them in data.template"},
    [REMARK_TOOL_LEFT_OUT] = {.is_warning = true,
                              .text = "the chat template leaves out tools or documents; name a "
                                      "template that shows them in data.template"},
    [REMARK_TEXT_LEFT_OUT] = {.is_warning = true,
                              .text = "the chat template leaves out a message's content, or a part "
                                      "of it; check the roles, or name another in data.template"},
    [REMARK_ANSWER_UNMARKED] = {.text = "an answer lies outside the chat template's generation "
                                        "markers, and so does not count in the loss"},
    [REMARK_ANSWER_UNENDED] = {.text = "the chat template ends the last answer with no special "
                                       "token, so the model learns none to stop with"},
    [REMARK_TOKEN_DOUBLED] =
        {.text = "the text already has its begin or end token, so a second is not added"},
    [REMARK_NULL_ARGUMENT] = {.text = "a null within tools or a call's arguments counts as absent; "
                                      "to keep it, give them as JSON text"},
    [REMARK_LABELLED_BAD] =
        {.is_warning = true,
         .text = "\"label\" is false, which marks a bad answer, so the row is skipped"},
    [REMARK_SECOND_SHAPE] =
        {.text = "a completion, input_ids, conversations or an instruction are passed over for "
                 "another key of the row; to use them, name them in data.columns"},
    [REMARK_KEY_UNREAD] = {.is_warning = true,
                           .text = "a system text, tools or a key that data.columns names are left "
                                   "out, as the row's shape has no place for them; to make a chat "
                                   "of strings, name them instruction, input and output"},
    [REMARK_MASK_UNREAD] =
        {.is_warning = true,
         .text = "loss_mask, train_detail, or a request to train on a message that is no answer, "
                 "is not followed; give such a mask as input_ids and labels"},
    [REMARK_ROLE_MISSPELLED] =
        {.is_warning = true,
         .text = "a role such as \"Assistant\", \"gpt\" or \"human\" is given to the template as "
                 "it is, and is no answer; the usual roles are system, user, assistant and tool"},
    [REMARK_PAIR_UNUSED] =
        {.is_warning = true,
         .text = "there is a preference pair, whose rejected answer is not used; to train on both "
                 "answers, set objective.type to \"dpo\""},
    [REMARK_PAIR_UNPROMPTED] =
        {.is_warning = true,
         .text = "a pair has no prompt, and its answers do not start alike; if the prompt has "
                 "another key, name that in data.columns"},
    [REMARK_PAIR_PROMPT_UNREAD] =
        {.is_warning = true,
         .text = "a pair's prompt is left out, as its answers start with other messages of "
                 "their own"},
    [REMARK_PAIR_ALIKE] = {.is_warning = true,
                           .text = "a pair's answers are the same as far as data.seq_len, so it "
                                   "teaches nothing"},
    [REMARK_PAIR_TOO_LONG] = {.is_warning = true,
                              .text = "a pair's prompt leaves no room for its answers, so the row "
                                      "is skipped; raise data.seq_len"},
    [REMARK_PAIR_STRAY_QUESTION] =
        {.is_warning = true,
         .text =
             "a pair's prompt is followed by a user's or system message, and not by an answer; "
             "check that prompt, chosen and rejected have the same messages before the answers"},
};

void tally_row(struct row_counts *counts, struct row_outcome outcome)
{
    counts->of[outcome.kind]++;
    counts->pairs += outcome.chosen_ids > 0;
    counts->columns |= outcome.columns;
    for (int i = 0; i < REMARKS; i++)
        counts->remarked[i] += outcome.remarks >> i & 1;
}

void tally_add(struct row_counts *total, const struct row_counts *counts)
{
    for (int kind = 0; kind < ROW_KINDS; kind++)
        total->of[kind] += counts->of[kind];
    for (int i = 0; i < REMARKS; i++)
        total->remarked[i] += counts->remarked[i];
    total->pairs += counts->pairs;
    total->columns |= counts->columns;
}

int64_t tally_examples(const struct row_counts *counts)
{
    return counts->of[ROW_COMPLETION] + counts->of[ROW_CHAT];
}

/* With a NULL place, as for tally_causes, they lack their "note: PLACE: " or "warning: PLACE: ". */
name_list tally_notices(struct arena *arena, const char *place, const struct row_counts *counts)
{
    int64_t rows = counts->of[ROW_SKIPPED] + counts->of[ROW_DOCUMENT] + tally_examples(counts);
    int64_t skipped = counts->of[ROW_SKIPPED] - counts->remarked[REMARK_LABELLED_BAD] -
                      counts->remarked[REMARK_PAIR_TOO_LONG];
    const char *note = place ? arena_printf(arena, "note: %s: ", place) : "";
    const char *warning = place ? arena_printf(arena, "warning: %s: ", place) : "";
    name_list notices = {0};

    for (int i = 0; i < REMARKS; i++)
        if (counts->remarked[i] > 0)
            PUSH(arena, notices,
                 arena_printf(arena, "%sin %" PRId64 " of %" PRId64 " rows, %s",
                              remark_texts[i].is_warning ? warning : note, counts->remarked[i],
                              rows, remark_texts[i].text));
    if (skipped > 0)
        PUSH(arena, notices,
             arena_printf(arena, "%sskipped %" PRId64 " %s blank, or without text or an answer",
                          note, skipped, skipped == 1 ? "line that is" : "lines that are"));
    return notices;
}

const char *tally_causes(struct arena *arena, const struct row_counts *counts)
{
    return join_texts(arena, tally_notices(arena, NULL, counts), "; ");
}
