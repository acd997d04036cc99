/* tree.h: a parsed template. */
#ifndef APT_JINJA_SYNTAX_TREE_H
#define APT_JINJA_SYNTAX_TREE_H

#include "jinja/object.h"

/* Each with its operands; those in brackets may be NULL. A target is a name, a namespace's
 * attribute, or a tuple of targets. */
enum term_kind {
    TERM_CONSTANT,
    TERM_NAME,
    TERM_LIST,       /* items */
    TERM_TUPLE,      /* items */
    TERM_DICT,       /* keys and values in turn */
    TERM_ATTRIBUTE,  /* subject */
    TERM_INDEX,      /* subject, key */
    TERM_SLICE,      /* subject, [start], [stop], [step] */
    TERM_OPERATOR,   /* left, right */
    TERM_COMPARISON, /* first, then operators with only a right side, as in a < b <= c */
    TERM_NOT,        /* subject */
    TERM_AND,        /* left, right */
    TERM_OR,         /* left, right */
    TERM_CHOICE,     /* condition, then, [else] */
    TERM_CALL,       /* callee, arguments */
    TERM_FILTER,     /* subject, arguments */
    TERM_TEST,       /* subject, arguments */
    TERM_CAPTURE,    /* block, whose output is the value */
    TERM_MACRO,      /* block, then a name for each parameter, with [default] as its operand */

    TERM_BLOCK,      /* statements */
    TERM_PRINT,      /* value */
    TERM_IF,         /* conditions and blocks in turn, [block] */
    TERM_FOR,        /* target, items, [condition], block, [block for no items] */
    TERM_SET,        /* target, value */
    TERM_WITH,       /* block, then targets and values in turn */
    TERM_GENERATION, /* block */
    TERM_BREAK,
    TERM_CONTINUE,
};

struct term {
    enum term_kind kind;
    int line;
    const char *name;    /* or the operator's symbol */
    struct object value; /* of a constant; else the name as a string */
    const char *keyword; /* of an argument that is given by name; or "*" or "**" */
    LIST(const struct term *) operands;
};

struct template
{
    const char *file;
    const struct term *body;
    bool marks_generation;
};

#endif
