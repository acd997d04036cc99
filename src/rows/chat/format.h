/* format.h: a chat template, with what trial conversations show of it. Templates declare
 * nothing, and differ in how they want a message. */
#ifndef APT_ROWS_CHAT_FORMAT_H
#define APT_ROWS_CHAT_FORMAT_H

#include "jinja/template.h"
#include "tokenizer/encoder.h"

/* What stands for the content of a message that has only tool calls. */
enum no_content { NO_CONTENT_ABSENT, NO_CONTENT_EMPTY, NO_CONTENT_NULL, NO_CONTENT_WAYS };

struct chat_format {
    const struct tokenizer *tokenizer;
    struct document source;
    const struct template *template;
    struct rendered prompt; /* of a trial question; its data are gone, and it may be empty */
    int32_t opening;        /* the first special token of the generation prompt, or NO_TOKEN */
    int32_t closing;        /* the one that ends a plain answer, or NO_TOKEN */
    unsigned reads_parts;   /* a bit for each role; see chat_format_reads_parts */
    enum no_content no_content;
    bool wants_arguments_as_text;
};

int chat_format_open(struct arena *arena, const struct tokenizer *tokenizer, struct document source,
                     bool is_for_tools, struct chat_format *format, struct error *err);
/* Whether it takes that role's content as a list of parts. */
bool chat_format_reads_parts(const struct chat_format *format, const char *role);

/* The row's first `count` messages; with `prompting`, up to where the next answer starts. */
int chat_render(struct arena *arena, const struct chat_format *format, const json_t *row,
                size_t count, bool prompting, struct rendered *rendered, struct error *err);

static inline const char *message_role(const json_t *messages, size_t index)
{
    return json_member_text(json_array_get(messages, index), "role");
}

/* A tool or a call keeps its name and arguments under "function", or else itself. */
static inline json_t *function_of(json_t *holder)
{
    json_t *function = json_object_get(holder, "function");

    return json_is_object(function) ? function : holder;
}

#endif
