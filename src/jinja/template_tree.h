/* template_tree.h: a parsed template, and what the files that run it share. */
#ifndef APT_JINJA_TEMPLATE_TREE_H
#define APT_JINJA_TEMPLATE_TREE_H

#include "base/text.h"
#include "jinja/template.h"

enum { MOST_TEMPLATE_DEPTH = 200 };

/* Each with its operands; those in brackets may be NULL. */
enum term_kind {
    TERM_TEXT,
    TERM_INTEGER,
    TERM_NAME,
    TERM_LIST,     /* items */
    TERM_MAP,      /* keys and values in turn */
    TERM_INDEX,    /* subject, key */
    TERM_SLICE,    /* subject, [start], [stop], [step] */
    TERM_OPERATOR, /* left, right */
    TERM_NOT,      /* subject */
    TERM_AND,      /* left, right */
    TERM_OR,       /* left, right */
    TERM_FUNCTION, /* arguments */
    TERM_METHOD,   /* subject, arguments */
    TERM_FILTER,   /* subject, arguments */
    TERM_TEST,     /* subject, arguments */
    TERM_IF,       /* condition, then, [else]: as an expression, or as a statement */
    TERM_BLOCK,    /* statements */
    TERM_PRINT,    /* value */
    TERM_FOR,      /* list of names, items, body */
    TERM_SET,      /* value, [namespace] */
};

struct term {
    enum term_kind kind;
    int line;
    struct document text; /* or the name, or the operator; followed by a NUL */
    int64_t integer;
    const char *keyword; /* of an argument that is given by name */
    LIST(const struct term *) operands;
};

struct template
{
    const char *file;
    const struct term *body;
};

/* Values are Jansson's, with NULL for undefined. After a failure all is undefined. */
struct rendering {
    struct arena scratch;
    struct loc loc; /* of the term in hand */
    struct error *err;
    bool failed;
    int64_t work; /* bytes made or looked at, and more for each step */
    LIST(json_t *) owned;
    LIST(json_t *) namespaces;
};

enum { MOST_ARGUMENTS = 3 };

/* The subject, if there is one, comes first. */
struct call_values {
    const char *name;
    int count;
    json_t *at[MOST_ARGUMENTS + 1];
    json_t *by_name; /* an object; may be NULL */
};

/* Gives undefined. Only the first failure is kept. */
json_t *rendering_fail(struct rendering *r, const char *format, ...) PRINTF_LIKE(2, 3);
/* False once the work is over its limit. */
bool rendering_spend(struct rendering *r, int64_t work);

/* Takes the reference, until the rendering ends. */
json_t *value_own(struct rendering *r, json_t *value);
json_t *value_of_text(struct rendering *r, struct document text);
/* Spends for all that is in the value, which bounds the size and depth of what is built from it. */
bool value_spend(struct rendering *r, json_t *value);

bool value_is_true(const json_t *value);
struct document value_text(struct rendering *r, json_t *value);
/* As Python's json.dumps writes it. An indent below 0 keeps it on one line. */
json_t *value_to_json(struct rendering *r, json_t *value, int64_t indent);
/* The list that a loop over it visits. */
json_t *value_items(struct rendering *r, json_t *value);
json_t *value_index(struct rendering *r, json_t *subject, json_t *key);
json_t *value_slice(struct rendering *r, json_t *subject, json_t *const bounds[3]);
json_t *value_operate(struct rendering *r, const char *symbol, json_t *a, json_t *b);

/* A function, method, filter or test. */
json_t *template_call(struct rendering *r, enum term_kind kind, const struct call_values *call);

#endif
