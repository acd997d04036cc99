/*
 * template.h: chat templates, which are Jinja with the settings that transformers gives it.
 *
 * Ensures: the text is Jinja's, or there is an error; and each byte of it says where it came from.
 * Limits:  time and memory are bounded, whatever the template holds (rendering.c).
 * Threads: may share a template.
 */
#ifndef APT_JINJA_TEMPLATE_H
#define APT_JINJA_TEMPLATE_H

#include "base/error.h"
#include "text/json.h"

enum { NO_MESSAGE = -1 };

/* A run of text with one origin. It may be empty, as an empty answer is. */
struct text_span {
    int32_t end;  /* byte; it starts where the one before ends */
    int32_t turn; /* the message that the template wrote it for, or NO_MESSAGE; see turns.c */

    /* The string or number of `messages`, `tools` or `documents` that it shows. NULL for the
     * template's own text, which includes roles and the other variables. */
    const json_t *datum;
    int32_t message;  /* that holds the datum, or NO_MESSAGE */
    int32_t from, to; /* the bytes of the datum that it stands for */

    bool is_generated; /* within {% generation %} */
};

struct rendered {
    struct document text;
    const struct text_span *spans;
    int span_count;
};

static inline int64_t span_start(const struct text_span *spans, int index)
{
    return index ? spans[index - 1].end : 0;
}

struct template;

int template_parse(struct arena *arena, struct document source, const struct template **template,
                   struct error *err);
bool template_marks_generation(const struct template *template);

/* `variables` is an object, which the spans borrow from. Memory is taken from the arena also after
 * a failure, and much of it is scratch. */
int template_render(struct arena *arena, const struct template *template, json_t *variables,
                    struct rendered *rendered, struct error *err);

/* What the filter tojson gives. */
int template_to_json(struct arena *arena, json_t *value, struct document *text, struct error *err);

#endif
