/* omissions.c: holds each string and number of a row against the spans that show it. */
#include "rows/chat/omissions.h"

#include <ctype.h>
#include <stdlib.h>

#include "rows/roles.h"

struct coverage {
    struct text_span *spans; /* by datum, and then by its first byte */
    int count;
    struct document source; /* of the template */
};

static int compare_spans(const void *a, const void *b)
{
    const struct text_span *x = a, *y = b;

    if (x->datum != y->datum)
        return (uintptr_t)x->datum < (uintptr_t)y->datum ? -1 : 1;
    return x->from - y->from;
}

static int first_span_of(const struct coverage *c, const json_t *datum)
{
    int low = 0, high = c->count;

    while (low < high) {
        int middle = (low + high) / 2;

        if ((uintptr_t)c->spans[middle].datum < (uintptr_t)datum)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Nothing is lost with white space, or with a mark that the template names, as it does <think> and
 * /no_think: it has read the mark, and may write it again. */
static bool has_substance(const struct coverage *c, struct document gap)
{
    enum { MOST_MARKS = 16 };

    for (int64_t at = 0, marks = 0; at < gap.size;) {
        int64_t begin = at++;

        if (isspace((uint8_t)gap.text[begin]))
            continue;
        while (at < gap.size && !isspace((uint8_t)gap.text[at]) && !strchr(">]", gap.text[at - 1]))
            at++;
        if (!strchr("<[/", gap.text[begin]) || ++marks > MOST_MARKS ||
            text_find(c->source, 0, text_part(gap, begin, at)) < 0)
            return true;
    }
    return false;
}

enum showing { SHOWN_IN_PART = 1, LOST_IN_PART = 2 };

static int showing_of_datum(const struct coverage *c, const json_t *datum)
{
    struct document text = json_bytes(datum);
    int64_t reached = 0;
    int showing = 0;

    for (int i = first_span_of(c, datum); i < c->count && c->spans[i].datum == datum; i++) {
        showing |= SHOWN_IN_PART;
        if (json_is_string(datum) && c->spans[i].from > reached &&
            has_substance(c, text_part(text, reached, c->spans[i].from)))
            showing |= LOST_IN_PART;
        reached = MAX(reached, c->spans[i].to);
    }
    if (json_is_string(datum) ? has_substance(c, text_part(text, reached, text.size)) : !showing)
        showing |= LOST_IN_PART;
    return showing;
}

/* Of all the strings and numbers in a value. The types of parts and calls are not there to be
 * shown. */
static int showing_of(const struct coverage *c, json_t *value)
{
    const char *key;
    json_t *member;
    int showing = 0;

    if (json_is_string(value) || json_is_number(value) || json_huge_number(value))
        return showing_of_datum(c, value);
    for (size_t i = 0; i < json_array_size(value); i++)
        showing |= showing_of(c, json_array_get(value, i));
    json_object_foreach (value, key, member)
        showing |= same_text(key, "type") ? 0 : showing_of(c, member);
    return showing;
}

static bool loses(const struct coverage *c, const json_t *holder, const char *key)
{
    return showing_of(c, json_object_get(holder, key)) & LOST_IN_PART;
}

static void review_message(const struct coverage *c, const json_t *message,
                           struct row_outcome *outcome)
{
    const json_t *calls = json_object_get(message, "tool_calls");

    if (loses(c, message, "content"))
        remark(outcome, strstr(json_member_text(message, "content"), "</think>")
                            ? REMARK_REASONING_LEFT_OUT
                            : REMARK_TEXT_LEFT_OUT);
    if (loses(c, message, "reasoning_content"))
        remark(outcome, REMARK_REASONING_LEFT_OUT);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = function_of(json_array_get(calls, i));

        if (loses(c, function, "name") || loses(c, function, "arguments") ||
            !(showing_of(c, function) & SHOWN_IN_PART))
            remark(outcome, REMARK_CALL_LEFT_OUT);
    }
}

int chat_find_omissions(struct arena *arena, const struct chat_format *format, json_t *row,
                        const struct rendered *rendered, struct row_outcome *outcome,
                        struct error *err)
{
    const json_t *messages = json_object_get(row, "messages");
    const json_t *offers[] = {json_object_get(row, "tools"), json_object_get(row, "documents")};
    struct coverage c = {.spans = NEW_ARRAY(arena, struct text_span, rendered->span_count),
                         .source = format->source};

    for (int i = 0; i < rendered->span_count; i++)
        if (rendered->spans[i].datum)
            c.spans[c.count++] = rendered->spans[i];
    qsort(c.spans, (size_t)c.count, sizeof *c.spans, compare_spans);
    for (int kind = 0; kind < COUNT(offers); kind++)
        for (size_t i = 0; i < json_array_size(offers[kind]); i++)
            if (!(showing_of(&c, json_array_get(offers[kind], i)) & SHOWN_IN_PART))
                remark(outcome, REMARK_TOOL_LEFT_OUT);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);

        if (!role_is_common(message_role(messages, i)) &&
            showing_of(&c, json_object_get(message, "content")) == LOST_IN_PART)
            return FAIL(
                err, NOWHERE,
                "message %zu has the role \"%s\", which the chat template leaves out; the usual "
                "roles are system, user, assistant and tool",
                i + 1, message_role(messages, i));
        review_message(&c, message, outcome);
    }
    return 0;
}
