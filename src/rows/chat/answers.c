/* answers.c: from the origins of a conversation's bytes to the tokens of its answers. */
#include "rows/chat/answers.h"

#include <ctype.h>

#include "rows/targets.h"

int place_tokens(struct arena *arena, struct encoder *encoder, struct rendered rendered,
                 struct placed_text *placed, struct error *err)
{
    *placed = (struct placed_text){.tokenizer = encoder->tokenizer, .rendered = rendered};
    if (rendered.text.size > MOST_TEXT_BYTES)
        return FAIL(err, NOWHERE,
                    "the chat template writes over %" PRId64 " MiB for one conversation",
                    MOST_TEXT_BYTES / MIB);
    return encoder_add_placed(arena, encoder, rendered.text, &placed->ids, &placed->ends, err);
}

static struct range span_bytes(const struct rendered *rendered, int index)
{
    return (struct range){span_start(rendered->spans, index), rendered->spans[index].end};
}

static bool shows_data(const struct rendered *rendered, int index)
{
    return rendered->spans[index].datum && range_size(span_bytes(rendered, index)) > 0;
}

static int32_t id_at(const struct placed_text *p, int token)
{
    return p->ids.at[token] & ~ANSWER_BIT;
}

static struct range without_space(const char *text, struct range bytes)
{
    while (bytes.begin < bytes.end && isspace((uint8_t)text[bytes.begin]))
        bytes.begin++;
    while (bytes.begin < bytes.end && isspace((uint8_t)text[bytes.end - 1]))
        bytes.end--;
    return bytes;
}

static struct range all_bytes(const struct placed_text *p, int token)
{
    return (struct range){token ? p->ends.at[token - 1] : 0, p->ends.at[token]};
}

static bool is_blank(const struct placed_text *p, int token)
{
    return range_size(without_space(p->rendered.text.text, all_bytes(p, token))) == 0;
}

/* Gemma's newlines are added tokens too. */
static bool is_special(const struct placed_text *p, int token)
{
    return tokenizer_is_added(p->tokenizer, id_at(p, token)) && !is_blank(p, token);
}

/* A special token may have swallowed the white space beside it, which is not its own. */
static struct range token_bytes(const struct placed_text *p, int token)
{
    return is_special(p, token) ? without_space(p->rendered.text.text, all_bytes(p, token))
                                : all_bytes(p, token);
}

/* The first token that has the byte or a later one. One without width goes with what follows it. */
static int token_from(const struct placed_text *p, int64_t byte)
{
    int low = 0, high = p->ids.count;

    while (low < high) {
        int middle = (low + high) / 2;
        struct range bytes = token_bytes(p, middle);

        if (bytes.end <= byte && bytes.begin < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool starts_before(const struct placed_text *p, int token, int64_t byte)
{
    return token < p->ids.count && token_bytes(p, token).begin < byte;
}

/* Where the template's own text that ends with span `end` - 1 starts. */
static int64_t own_text_start(const struct rendered *rendered, int end)
{
    while (end > 0 && !rendered->spans[end - 1].datum)
        end--;
    return span_start(rendered->spans, end);
}

/* Where the text starts that follows the last turn. */
static int64_t epilogue_start(const struct rendered *rendered)
{
    int end = rendered->span_count;

    while (end > 0 && rendered->spans[end - 1].turn == NO_MESSAGE &&
           !rendered->spans[end - 1].datum)
        end--;
    return span_start(rendered->spans, end);
}

static struct document epilogue_of(const struct rendered *rendered)
{
    return text_part(rendered->text, epilogue_start(rendered), rendered->text.size);
}

/* How far those bytes of the text agree with the prompt's from `at` on. <think> and <tool_call>
 * agree in nothing. */
static int64_t agreement_end(const char *text, struct range bytes, struct document prompt,
                             int64_t at)
{
    int64_t end = bytes.begin;

    for (; end < bytes.end && at < prompt.size && text[end] == prompt.text[at]; at++)
        end++;
    if (end == bytes.end || at == prompt.size || strchr(" \t\n<[", text[end]))
        return end;
    while (end > bytes.begin && !strchr(" \t\n>]:", text[end - 1]))
        if (strchr("<[", text[--end]))
            break;
    return end;
}

/* Spans [first, end) that follow each other in one turn. */
struct stretch {
    int first, end;
    struct range bytes;
    struct range data; /* from its first datum to its last; without any, empty at its end */
};

static struct stretch stretch_at(const struct rendered *rendered, int first)
{
    struct stretch stretch = {.first = first, .bytes = span_bytes(rendered, first)};
    int turn = rendered->spans[first].turn;

    for (stretch.end = first; stretch.end < rendered->span_count; stretch.end++) {
        struct range bytes = span_bytes(rendered, stretch.end);

        if (rendered->spans[stretch.end].turn != turn && range_size(bytes) > 0)
            break;
        stretch.bytes.end = bytes.end;
        if (shows_data(rendered, stretch.end))
            stretch.data =
                (struct range){stretch.data.end ? stretch.data.begin : bytes.begin, bytes.end};
    }
    if (range_size(stretch.data) == 0)
        stretch.data = (struct range){stretch.bytes.end, stretch.bytes.end};
    return stretch;
}

/* The two texts are lined up where the message before shows its last datum, since a prompt may
 * start within that one's turn. They may part too soon, if the last message ends in another way
 * than the others, so what follows all turns of the prompt is also lined up with the answer's turn.
 */
static int64_t header_end(const struct rendered *whole, struct stretch stretch,
                          const struct rendered *prompt)
{
    const char *text = whole->text.text;
    int first = stretch.first;

    /* An empty answer's datum has no bytes, so the stretch before may have taken it. */
    while (first > 0 && whole->spans[first - 1].turn == whole->spans[stretch.first].turn &&
           range_size(span_bytes(whole, first - 1)) == 0)
        first--;

    struct range own = {own_text_start(whole, first), stretch.data.begin};
    int64_t end =
        agreement_end(text, own, prompt->text, own_text_start(prompt, prompt->span_count));
    struct range epilogue = {epilogue_start(prompt), prompt->text.size};

    own.begin = without_space(text, (struct range){stretch.bytes.begin, own.end}).begin;

    int64_t again =
        agreement_end(text, own, prompt->text, without_space(prompt->text.text, epilogue).begin);
    return MAX(MAX(end, stretch.bytes.begin), again > own.begin ? again : 0);
}

/* Among the tokens of those bytes: the tokenizer's end token, or else the last special token before
 * one that opens a turn. -1 if there is none. */
static int ending_within(const struct placed_text *p, const struct chat_format *format,
                         struct range bytes)
{
    int ending = -1;

    for (int i = token_from(p, bytes.begin); starts_before(p, i, bytes.end); i++) {
        if (id_at(p, i) == tokenizer_end(p->tokenizer))
            return i;
        if (ending >= 0 && id_at(p, i) == format->opening)
            break;
        ending = is_special(p, i) ? i : ending;
    }
    return ending;
}

/* The first token from the byte on that is not white space, if the template wrote it; else -1. */
static int own_token_after(const struct placed_text *p, struct stretch stretch)
{
    int token = token_from(p, stretch.bytes.end), span = stretch.end;

    while (token < p->ids.count && is_blank(p, token))
        token++;
    if (token == p->ids.count)
        return -1;
    for (; span < p->rendered.span_count &&
           span_start(p->rendered.spans, span) < token_bytes(p, token).end;
         span++)
        if (shows_data(&p->rendered, span))
            return -1;
    return token;
}

/* Some templates write an answer's ending only once the next turn begins, or after the last. */
static int ending_of(const struct placed_text *p, const struct chat_format *format,
                     struct stretch stretch, int64_t start)
{
    struct range tail = {range_size(stretch.data) ? stretch.data.end : start, stretch.bytes.end};
    int ending = ending_within(p, format, tail);

    if (ending >= 0)
        return ending;
    ending = own_token_after(p, stretch);
    return ending >= 0 && (id_at(p, ending) == format->closing ||
                           id_at(p, ending) == tokenizer_end(p->tokenizer))
               ? ending
               : -1;
}

int32_t find_opening(const struct placed_text *prompt)
{
    for (int i = token_from(prompt, epilogue_start(&prompt->rendered)); i < prompt->ids.count; i++)
        if (is_special(prompt, i))
            return id_at(prompt, i);
    return NO_TOKEN;
}

/* Gives the span that has the message's first datum, or the count of spans. */
static int first_datum_of(const struct rendered *rendered, int message)
{
    int span = 0;

    while (span < rendered->span_count &&
           !(rendered->spans[span].message == message && shows_data(rendered, span)))
        span++;
    return span;
}

/* Whether the first turn has the token before its datum. */
static bool opens_question(const struct placed_text *p, int32_t id)
{
    int end = first_datum_of(&p->rendered, 0), first = end;

    while (first > 0 && p->rendered.spans[first - 1].turn == 0)
        first--;
    for (int i = token_from(p, span_start(p->rendered.spans, first));
         starts_before(p, i, span_start(p->rendered.spans, end)); i++)
        if (id_at(p, i) == id)
            return true;
    return false;
}

/* If the answer's turn has none, it may be the token that follows, unless that opens a question or
 * a prompt which the template always writes. */
int32_t find_closing(const struct placed_text *answered, const struct chat_format *format)
{
    int span = first_datum_of(&answered->rendered, 1);

    if (span == answered->rendered.span_count)
        return NO_TOKEN;

    struct stretch stretch = stretch_at(&answered->rendered, span);
    int ending =
        ending_within(answered, format, (struct range){stretch.data.end, stretch.bytes.end});
    if (ending >= 0)
        return id_at(answered, ending);
    ending = own_token_after(answered, stretch);
    if (ending < 0 || !is_special(answered, ending))
        return NO_TOKEN;

    bool opens = answered->rendered.spans[stretch.end].turn == NO_MESSAGE
                     ? text_equal(epilogue_of(&answered->rendered), epilogue_of(&format->prompt))
                     : opens_question(answered, id_at(answered, ending));
    return opens ? NO_TOKEN : id_at(answered, ending);
}

static void mark_stretch(struct placed_text *p, const struct chat_format *format,
                         struct stretch stretch, struct answer *answer)
{
    int64_t start =
        answer->prompt ? header_end(&p->rendered, stretch, answer->prompt) : stretch.bytes.begin;
    int ending = ending_of(p, format, stretch, start);

    for (int i = token_from(p, start);
         ending >= 0 ? i <= ending : starts_before(p, i, stretch.bytes.end); i++)
        p->ids.at[i] |= ANSWER_BIT;
    answer->is_ended = ending >= 0;
    answer->prompt = NULL; /* only its first stretch has a header */
}

static void unmark_foreign_data(struct placed_text *p, const struct answer *answers)
{
    for (int i = 0; i < p->rendered.span_count; i++) {
        const struct text_span *span = &p->rendered.spans[i];
        struct range bytes = span_bytes(&p->rendered, i);

        if (!shows_data(&p->rendered, i) ||
            (span->message != NO_MESSAGE && span->message == span->turn &&
             answers[span->message].counts))
            continue;
        for (int token = token_from(p, bytes.begin); starts_before(p, token, bytes.end); token++)
            p->ids.at[token] &= ~ANSWER_BIT;
    }
}

/* A turn has several stretches if other messages are written within it, or if several loops pass
 * over the messages. One without data counts only as an empty answer's first, or for its ending. */
void mark_answers(struct arena *arena, struct placed_text *placed, const struct chat_format *format,
                  struct answer *answers, int count)
{
    const struct rendered *rendered = &placed->rendered;
    int *data_end = NEW_ARRAY(arena, int, count); /* by turn, the span after its last datum */

    for (int i = 0; i < rendered->span_count; i++)
        if (rendered->spans[i].turn != NO_MESSAGE && shows_data(rendered, i))
            data_end[rendered->spans[i].turn] = i + 1;
    for (int first = 0; first < rendered->span_count;) {
        struct stretch stretch = stretch_at(rendered, first);
        int turn = rendered->spans[first].turn;

        first = stretch.end;
        if (turn == NO_MESSAGE || !answers[turn].counts)
            continue;

        bool is_empty_answer = data_end[turn] == 0 && answers[turn].prompt;
        if (range_size(stretch.data) > 0 || is_empty_answer ||
            (data_end[turn] <= stretch.first && ending_within(placed, format, stretch.bytes) >= 0))
            mark_stretch(placed, format, stretch, &answers[turn]);
    }
    unmark_foreign_data(placed, answers);
}

bool drop_doubled_tokens(struct placed_text *placed, const struct chat_format *format)
{
    const struct rendered *rendered = &placed->rendered;
    int count = placed->ids.count, kept = 0, span = 0;
    int32_t last = NO_TOKEN;
    bool was_data = false;

    for (int i = 0; i < count; i++) {
        int32_t id = id_at(placed, i);
        int64_t begin = token_bytes(placed, i).begin;

        while (span + 1 < rendered->span_count && rendered->spans[span].end <= begin)
            span++;

        bool is_data = rendered->spans[span].datum != NULL;
        if (id == last && is_data != was_data &&
            (id == format->closing || id == tokenizer_begin(placed->tokenizer) ||
             id == tokenizer_end(placed->tokenizer)))
            placed->ids.at[kept - 1] |= placed->ids.at[i];
        else
            placed->ids.at[kept++] = placed->ids.at[i];
        last = id;
        was_data = is_data;
    }
    placed->ids.count = kept;
    return kept < count;
}
