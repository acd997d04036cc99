/* tests.c: what may follow `is`. */
#include "jinja/builtins/builtin.h"

#define BIT(type) (1 << TYPE_##type)
enum {
    NUMBERS = BIT(BOOLEAN) | BIT(INTEGER) | BIT(REAL),
    /* To Jinja, a sequence is whatever has a length and can be indexed. */
    SEQUENCES = BIT(UNDEFINED) | BIT(STRING) | BIT(LIST) | BIT(TUPLE) | BIT(RANGE) | BIT(DICT),
    ITERABLES = SEQUENCES | BIT(VIEW) | BIT(GENERATOR) | BIT(LOOP),
};

static struct object has_type(const struct call *c)
{
    return object_of_boolean(c->builtin->variant >> c->subject.type & 1);
}

static struct object is_boolean(const struct call *c)
{
    return object_of_boolean(c->subject.type == TYPE_BOOLEAN &&
                             c->subject.integer == c->builtin->variant);
}

enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, WITHIN };

static struct object compares(const struct call *c)
{
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};

    if (!c->given[0])
        rendering_fail(c->r, "the test %s needs an argument", c->builtin->name);
    return object_operate(c->r, symbols[c->builtin->variant], c->subject, call_value(c, 0));
}

static struct object leaves_remainder(const struct call *c)
{
    struct object divisor = *c->builtin->parameters ? call_value(c, 0) : object_of_integer(2);

    return object_of_boolean(objects_equal(c->r, object_operate(c->r, "%", c->subject, divisor),
                                           object_of_integer(c->builtin->variant)));
}

static struct object is_same(const struct call *c)
{
    struct object a = c->subject, b = call_value(c, 0);

    if (a.type != b.type || a.type == TYPE_UNDEFINED)
        return object_of_boolean(false);
    return object_of_boolean(object_has_list(a)    ? a.list == b.list
                             : a.type == TYPE_DICT ? a.dict == b.dict
                                                   : objects_equal(c->r, a, b));
}

static struct object has_case(const struct call *c)
{
    return object_of_boolean(string_is(c->r, object_str(c->r, c->subject)->text,
                                       c->builtin->variant == CASE_LOWER ? "islower" : "isupper"));
}

const struct builtin jinja_tests[] = {
    {"defined", has_type, "", ~BIT(UNDEFINED)},
    {"undefined", has_type, "", BIT(UNDEFINED)},
    {"none", has_type, "", BIT(NONE)},
    {"string", has_type, "", BIT(STRING)},
    {"mapping", has_type, "", BIT(DICT)},
    {"iterable", has_type, "", ITERABLES},
    {"sequence", has_type, "", SEQUENCES},
    {"boolean", has_type, "", BIT(BOOLEAN)},
    {"integer", has_type, "", BIT(INTEGER)},
    {"float", has_type, "", BIT(REAL)},
    {"number", has_type, "", NUMBERS},
    {"callable", has_type, "", BIT(CALLABLE) | BIT(LOOP) | BIT(UNDEFINED)},
    {"true", is_boolean, "", true},
    {"false", is_boolean, "", false},
    {"equalto", compares, "other", EQUAL},
    {"eq", compares, "other", EQUAL},
    {"==", compares, "other", EQUAL},
    {"ne", compares, "other", UNEQUAL},
    {"!=", compares, "other", UNEQUAL},
    {"lessthan", compares, "other", LESS},
    {"lt", compares, "other", LESS},
    {"<", compares, "other", LESS},
    {"le", compares, "other", AT_MOST},
    {"<=", compares, "other", AT_MOST},
    {"greaterthan", compares, "other", GREATER},
    {"gt", compares, "other", GREATER},
    {">", compares, "other", GREATER},
    {"ge", compares, "other", AT_LEAST},
    {">=", compares, "other", AT_LEAST},
    {"in", compares, "seq", WITHIN},
    {"sameas", is_same, "other"},
    {"even", leaves_remainder, "", 0},
    {"odd", leaves_remainder, "", 1},
    {"divisibleby", leaves_remainder, "num", 0},
    {"lower", has_case, "", CASE_LOWER},
    {"upper", has_case, "", CASE_UPPER},
    {0},
};
