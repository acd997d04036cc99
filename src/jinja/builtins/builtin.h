/* builtin.h: filters, tests, methods and functions, which are rows of tables. */
#ifndef APT_JINJA_BUILTINS_BUILTIN_H
#define APT_JINJA_BUILTINS_BUILTIN_H

#include "jinja/object.h"

struct argument {
    const char *name; /* NULL if it is given by position */
    struct object value;
};

struct arguments {
    const struct argument *at;
    int count;
};

enum { MOST_PARAMETERS = 4 };

struct call {
    struct rendering *r;
    const struct builtin *builtin;
    struct object subject;
    const struct object *given[MOST_PARAMETERS]; /* by parameter; NULL for one that is left out */
    struct arguments all;
};

struct builtin {
    const char *name;
    struct object (*run)(const struct call *c);
    const char *parameters; /* their names, with spaces between; NULL leaves all to `run` */
    int variant;            /* for a function that serves several rows */
};

/* A builtin with its subject, or a macro with the serial of the scope that it sees. */
struct callable {
    const struct builtin *builtin;
    struct object subject;
    const struct term *macro;
    int64_t scope;
};

/* A table ends with a zeroed row. */
extern const struct builtin text_filters[], list_filters[], jinja_tests[], jinja_functions[];
extern const struct builtin string_methods[], list_methods[], dict_methods[], loop_methods[];

/* These two fail for an unknown name, and then give NULL. */
const struct builtin *need_filter(struct rendering *r, struct document name);
const struct builtin *need_test(struct rendering *r, struct document name);
const struct builtin *method_find(struct object subject, struct document name);
/* Undefined for an unknown name. */
struct object function_named(struct rendering *r, struct document name);

struct object builtin_call(struct rendering *r, const struct builtin *builtin,
                           struct object subject, struct arguments given);

/* A parameter's value. The first gives undefined for one that is left out. */
struct object call_value(const struct call *c, int parameter);
struct object call_value_or(const struct call *c, int parameter, struct object otherwise);
bool call_has(const struct call *c, int parameter); /* and it is not none */
bool call_flag(const struct call *c, int parameter);
int64_t call_integer(const struct call *c, int parameter, int64_t otherwise);
const struct string *call_string(const struct call *c, int parameter);

/* string_methods.c */
enum { STRIP_LEFT = 1, STRIP_RIGHT = 2, STRIP_BOTH = 3 };
/* With `characters` NULL, of white space. */
const struct string *string_strip(struct rendering *r, const struct string *s,
                                  const struct string *characters, int sides);
/* With `most` below 0, everywhere. */
const struct string *string_replace(struct rendering *r, const struct string *s,
                                    const struct string *old, const struct string *new,
                                    int64_t most);
object_list string_lines(struct rendering *r, const struct string *s, bool keeps_ends);
const struct string *string_join(struct rendering *r, const struct string *separator,
                                 struct list items);

/* format.c: the operator % and str.format. */
struct object format_percent(struct rendering *r, const struct string *format, struct list values);
struct object format_braces(const struct call *c);

#endif
