/* parser.h: recursive descent straight over a template's text. After a failure the rest of the text
 * reads as empty, so that every loop ends. */
#ifndef APT_JINJA_SYNTAX_PARSER_H
#define APT_JINJA_SYNTAX_PARSER_H

#include "jinja/syntax/tree.h"

struct parser {
    struct arena *arena;
    struct error *err;
    struct loc loc;
    const char *start, *at;
    const char *counted; /* loc.line is its line */
    int depth;
    int loops; /* around this place, within the macro or captured block */
    bool failed, marks_generation;
};

typedef struct term *parse_fn(struct parser *p);

/* parser.c */
void parser_fail(struct parser *p, const char *wanted);
struct term *parse_nested(struct parser *p, parse_fn *parse);

/* Operands that are NULL are left out; term_add keeps them. */
struct term *term_new(struct parser *p, enum term_kind kind, const char *name,
                      const struct term *first, const struct term *second);
struct term *term_constant(struct parser *p, struct object value);
void term_add(struct parser *p, struct term *term, const struct term *operand);

/* All of these first pass over white space. */
bool parser_sees(struct parser *p, const char *token);
bool parser_sees_name(struct parser *p);
bool parser_sees_tag_end(struct parser *p);
bool parser_take(struct parser *p, const char *token);
void parser_expect(struct parser *p, const char *token);
const char *parse_name(struct parser *p);
/* A number, or adjacent strings; NULL if neither comes next. */
struct term *parse_literal(struct parser *p);

/* parse_expression.c */
struct term *parse_expression(struct parser *p);
/* Without `a if b else c`, for where an `if` may follow. */
struct term *parse_disjunction(struct parser *p);
/* One item, or with commas a tuple without its brackets. */
struct term *parse_tuple(struct parser *p, parse_fn *item);
struct term *parse_filter(struct parser *p, const struct term *subject);

#endif
