/*
 * turns.c: which message a piece of text was written for.
 *
 * Nearly always that is the item of the loop over messages in whose round the text was printed or
 * joined to other text, and builder_add has seen to it. A message's content is always its own turn.
 *
 * So is messages[i] in a loop whose item is i.
 *
 * Other templates loop over pairs or copies of the messages. There the data that a round shows
 * decides: own text goes with the next datum, and what follows the last goes with that one.
 *
 *     [INST] question [/INST] answer </s>      one round over a pair
 *     0      0        1       1      1
 *
 * Within a turn, such a loop may look ahead, as for the replies to an answer's tool calls. What it
 * writes for later messages is theirs.
 */
#include "jinja/evaluate.h"

void turns_see_index(struct rendering *r, struct object key, struct object item)
{
    if (item.type == TYPE_DICT && key.type == TYPE_INTEGER && key.integer == r->walk->round_index)
        r->turn = MAX(r->turn, item.dict->message);
}

static int turn_shown_by(const struct text_span *span)
{
    return !span->datum ? NO_MESSAGE : span->turn != NO_MESSAGE ? span->turn : span->message;
}

void turns_infer(struct rendering *r, struct builder *out, int first)
{
    int turn = r->turn;

    rendering_step(r, out->spans.count - first);
    for (int i = out->spans.count - 1; i >= first && turn == r->turn; i--)
        turn = MAX(turn, turn_shown_by(&out->spans.at[i]));
    for (int i = out->spans.count - 1; i >= first; i--) {
        struct text_span *span = &out->spans.at[i];

        if (turn_shown_by(span) > r->turn)
            turn = turn_shown_by(span);
        if (span->turn == r->turn)
            span->turn = turn;
    }
}

void turns_finish(struct builder *out)
{
    for (int i = 0; i < out->spans.count; i++)
        if (out->spans.at[i].turn == NO_MESSAGE)
            out->spans.at[i].turn = out->spans.at[i].message;
}
