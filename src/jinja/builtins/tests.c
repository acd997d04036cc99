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
    {.name = "defined", .run = has_type, .parameters = "", .variant = ~BIT(UNDEFINED)},
    {.name = "undefined", .run = has_type, .parameters = "", .variant = BIT(UNDEFINED)},
    {.name = "none", .run = has_type, .parameters = "", .variant = BIT(NONE)},
    {.name = "string", .run = has_type, .parameters = "", .variant = BIT(STRING)},
    {.name = "mapping", .run = has_type, .parameters = "", .variant = BIT(DICT)},
    {.name = "iterable", .run = has_type, .parameters = "", .variant = ITERABLES},
    {.name = "sequence", .run = has_type, .parameters = "", .variant = SEQUENCES},
    {.name = "boolean", .run = has_type, .parameters = "", .variant = BIT(BOOLEAN)},
    {.name = "integer", .run = has_type, .parameters = "", .variant = BIT(INTEGER)},
    {.name = "float", .run = has_type, .parameters = "", .variant = BIT(REAL)},
    {.name = "number", .run = has_type, .parameters = "", .variant = NUMBERS},
    {.name = "callable",
     .run = has_type,
     .parameters = "",
     .variant = BIT(CALLABLE) | BIT(LOOP) | BIT(UNDEFINED)},
    {.name = "true", .run = is_boolean, .parameters = "", .variant = true},
    {.name = "false", .run = is_boolean, .parameters = "", .variant = false},
    {.name = "equalto", .run = compares, .parameters = "other", .variant = EQUAL},
    {.name = "eq", .run = compares, .parameters = "other", .variant = EQUAL},
    {.name = "==", .run = compares, .parameters = "other", .variant = EQUAL},
    {.name = "ne", .run = compares, .parameters = "other", .variant = UNEQUAL},
    {.name = "!=", .run = compares, .parameters = "other", .variant = UNEQUAL},
    {.name = "lessthan", .run = compares, .parameters = "other", .variant = LESS},
    {.name = "lt", .run = compares, .parameters = "other", .variant = LESS},
    {.name = "<", .run = compares, .parameters = "other", .variant = LESS},
    {.name = "le", .run = compares, .parameters = "other", .variant = AT_MOST},
    {.name = "<=", .run = compares, .parameters = "other", .variant = AT_MOST},
    {.name = "greaterthan", .run = compares, .parameters = "other", .variant = GREATER},
    {.name = "gt", .run = compares, .parameters = "other", .variant = GREATER},
    {.name = ">", .run = compares, .parameters = "other", .variant = GREATER},
    {.name = "ge", .run = compares, .parameters = "other", .variant = AT_LEAST},
    {.name = ">=", .run = compares, .parameters = "other", .variant = AT_LEAST},
    {.name = "in", .run = compares, .parameters = "seq", .variant = WITHIN},
    {.name = "sameas", .run = is_same, .parameters = "other"},
    {.name = "even", .run = leaves_remainder, .parameters = "", .variant = 0},
    {.name = "odd", .run = leaves_remainder, .parameters = "", .variant = 1},
    {.name = "divisibleby", .run = leaves_remainder, .parameters = "num", .variant = 0},
    {.name = "lower", .run = has_case, .parameters = "", .variant = CASE_LOWER},
    {.name = "upper", .run = has_case, .parameters = "", .variant = CASE_UPPER},
    {0},
};
