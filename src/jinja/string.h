/* string.h: UTF-8 text that keeps the origin of each byte through whatever is done to it. */
#ifndef APT_JINJA_STRING_H
#define APT_JINJA_STRING_H

#include "jinja/rendering.h"

/* Zeroed, it is empty. */
struct builder {
    byte_list text;
    LIST(struct text_span) spans;
};

/* It never changes, and its text need not end in a NUL. */
struct string {
    struct document text;
    const struct text_span *spans;
    int span_count;
    struct builder *store; /* if not NULL, the string is its start, and + may append in place */
};

extern const struct string empty_string;

/* The template's own text, which it borrows. */
const struct string *string_literal(struct arena *arena, struct document text);
const struct string *string_of(struct rendering *r, struct document text);
const struct string *string_of_datum(struct rendering *r, struct document text,
                                     struct text_span origin);

/* Text that has no turn yet gets the rendering's. */
void builder_add(struct rendering *r, struct builder *builder, const struct string *string);
void builder_add_text(struct rendering *r, struct builder *builder, struct document text);
const struct string *builder_finish(struct rendering *r, const struct builder *builder);

const struct string *string_concat(struct rendering *r, const struct string *a,
                                   const struct string *b);
/* Bytes [begin, end). */
const struct string *string_part(struct rendering *r, const struct string *s, int64_t begin,
                                 int64_t end);

/* Appends what takes the place of one character, at most 16 bytes. `after` is the text that follows
 * it. */
typedef void character_map(struct arena *arena, byte_list *out, int32_t code, struct document after,
                           void *state);
const struct string *string_map(struct rendering *r, const struct string *s, character_map *map,
                                void *state);

/* In characters, as Python counts. An index past the end gives the size. */
int64_t string_length(struct rendering *r, struct document text);
int64_t string_offset(struct rendering *r, struct document text, int64_t index);

/* Python's, which has four control characters more than Unicode's. */
bool is_python_space(int32_t code);

/* letters.c */
enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITAL,     /* the first character is upper case, and the rest lower */
    CASE_TITLE,       /* str.title: so is each run of letters */
    CASE_JINJA_TITLE, /* the filter: so is what follows a space, a hyphen or an opening bracket */
};

const struct string *string_in_case(struct rendering *r, const struct string *s,
                                    enum letter_case wanted);
/* By a method's name, such as "isdigit". */
bool string_is(struct rendering *r, struct document text, const char *predicate);
const struct string *string_escape_html(struct rendering *r, const struct string *s);

#endif
