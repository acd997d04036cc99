/* object.h: a template's values, with the meaning that they have in Python. */
#ifndef APT_JINJA_OBJECT_H
#define APT_JINJA_OBJECT_H

#include "jinja/string.h"

enum object_type {
    TYPE_UNDEFINED,
    TYPE_NONE,
    TYPE_BOOLEAN, /* `integer`, for these two */
    TYPE_INTEGER,
    TYPE_REAL,
    TYPE_STRING,
    TYPE_LIST, /* `list`, from here to the generator */
    TYPE_TUPLE,
    TYPE_RANGE,
    TYPE_VIEW,      /* a dict's keys, values or items */
    TYPE_GENERATOR, /* what map and select give: always true, and its items come once */
    TYPE_DICT,      /* `dict`, for these two */
    TYPE_NAMESPACE,
    TYPE_LOOP,
    TYPE_CALLABLE,
};

/* Zeroed, it is undefined. Only namespaces, loops and generators ever change. */
struct object {
    enum object_type type;
    bool is_markup; /* a string that `safe` has passed, to which + escapes others */
    union {
        int64_t integer;
        double real;
        struct list *list;
        struct dict *dict;
        struct loop *loop;
        const struct callable *callable;
    };
    const struct string *string; /* also of a number from the data: its text, with its origin */
};

typedef LIST(struct object) object_list;

struct list {
    const struct object *at; /* NULL for a range */
    int64_t count;
    int64_t start, step; /* of a range */
    object_list *store;  /* if not NULL, `at` is its start, and + may append to it in place */
};

struct entry {
    struct object key, value;
};

struct dict {
    LIST(struct entry) entries; /* in the order of their insertion */
    int message;                /* its index in `messages`, or NO_MESSAGE */
};

#define UNDEFINED ((struct object){.type = TYPE_UNDEFINED})
#define NONE ((struct object){.type = TYPE_NONE})

static inline struct object object_of_boolean(bool truth)
{
    return (struct object){.type = TYPE_BOOLEAN, .integer = truth};
}

static inline struct object object_of_integer(int64_t integer)
{
    return (struct object){.type = TYPE_INTEGER, .integer = integer};
}

static inline struct object object_of_real(double real)
{
    return (struct object){.type = TYPE_REAL, .real = real};
}

static inline struct object object_of_string(const struct string *string)
{
    return (struct object){.type = TYPE_STRING, .string = string};
}

static inline bool object_is_whole(struct object o)
{
    return o.type == TYPE_BOOLEAN || o.type == TYPE_INTEGER;
}

static inline bool object_is_number(struct object o)
{
    return object_is_whole(o) || o.type == TYPE_REAL;
}

static inline double object_real(struct object o)
{
    return o.type == TYPE_REAL ? o.real : (double)o.integer;
}

static inline bool object_has_list(struct object o)
{
    return o.type >= TYPE_LIST && o.type <= TYPE_GENERATOR;
}

static inline struct object list_item(const struct list *list, int64_t i)
{
    return list->at ? list->at[i] : object_of_integer(list->start + i * list->step);
}

/* object.c */
const char *object_type_name(struct object o);
struct object object_of_list(struct rendering *r, enum object_type type, struct list list);
struct object object_of_items(struct rendering *r, enum object_type type, object_list items);
struct object object_new_dict(struct rendering *r, enum object_type type);
void items_add(struct rendering *r, object_list *items, struct object item);

/* NULL if the key is absent. */
struct object *dict_find(struct rendering *r, const struct dict *dict, struct object key);
void dict_set(struct rendering *r, struct dict *dict, struct object key, struct object value);
/* For a key that it is known to lack. */
void dict_append(struct rendering *r, struct dict *dict, struct object key, struct object value);
object_list dict_pairs(struct rendering *r, const struct dict *dict);

/* These fail for an object of another type, and then give "" or 0. */
const struct string *need_string(struct rendering *r, struct object o);
int64_t need_integer(struct rendering *r, struct object o);

bool object_is_true(struct object o);
int64_t object_length(struct rendering *r, struct object o);
/* What a loop over it visits. It uses a generator up. */
struct list object_items(struct rendering *r, struct object o);

/* compare.c */
bool objects_equal(struct rendering *r, struct object a, struct object b);
/* Below, at or above 0. */
int objects_order(struct rendering *r, struct object a, struct object b);
bool object_contains(struct rendering *r, struct object whole, struct object part);

/* access.c: o.name, o[key] and o[start:stop:step], where an absent bound is none. */
struct object object_attribute(struct rendering *r, struct object o, struct object name);
struct object object_index(struct rendering *r, struct object o, struct object key);
struct object object_slice(struct rendering *r, struct object o, const struct object bounds[3]);

/* operators.c: arithmetic, ~, comparisons, "in" and "not in". */
struct object object_operate(struct rendering *r, const char *symbol, struct object a,
                             struct object b);

/* variables.c: the template's variables as a dict, and any one value. */
struct object object_of_variables(struct rendering *r, json_t *variables);
struct object object_of_json(struct rendering *r, json_t *json);

/* print.c */
struct json_style {
    const struct string *indent; /* NULL keeps it on one line */
    struct document comma, colon;
    bool sorts_keys, is_ascii;
};

const struct string *object_str(struct rendering *r, struct object o);
const struct string *object_repr(struct rendering *r, struct object o);
const struct string *object_to_json(struct rendering *r, struct object o,
                                    const struct json_style *style);

/* Stable. Each entry's key decides, and its value is the item. */
void entries_sort(struct rendering *r, struct entry *entries, int count, bool descending);

#endif
