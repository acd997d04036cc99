/* operators.c: the binary operators. Integers have 64 bits, and more is an error. */
#include <math.h>

#include "jinja/builtins/builtin.h"

static struct object refuse(struct rendering *r, const char *symbol, struct object a,
                            struct object b)
{
    rendering_fail(r, "\"%s\" does not apply to %s and %s", symbol, object_type_name(a),
                   object_type_name(b));
    return UNDEFINED;
}

/* These two give false if there is no result. */
static bool calculate_real(const char *symbol, double x, double y, double *result)
{
    double rest = fmod(x, y);

    rest += rest != 0 && (rest < 0) != (y < 0) ? y : 0; /* it takes the divisor's sign */
    *result = same_text(symbol, "+")    ? x + y
              : same_text(symbol, "-")  ? x - y
              : same_text(symbol, "*")  ? x * y
              : same_text(symbol, "**") ? pow(x, y)
              : same_text(symbol, "/")  ? x / y
              : same_text(symbol, "//") ? round((x - rest) / y)
                                        : rest;
    return isfinite(*result);
}

static bool calculate_integer(const char *symbol, int64_t x, int64_t y, int64_t *result)
{
    if (*symbol == '+')
        return !__builtin_add_overflow(x, y, result);
    if (*symbol == '-')
        return !__builtin_sub_overflow(x, y, result);
    if (same_text(symbol, "*"))
        return checked_mul(x, y, result);
    if (same_text(symbol, "**")) {
        bool fits = y < 64;

        for (*result = 1; fits && y > 0; y--)
            fits = checked_mul(*result, x, result);
        return fits;
    }
    if (y == 0 || x == INT64_MIN)
        return false;

    bool rounds_down = x % y != 0 && (x < 0) != (y < 0);
    *result = *symbol == '%' ? x % y + rounds_down * y : x / y - rounds_down;
    return true;
}

static struct object calculate(struct rendering *r, const char *symbol, struct object a,
                               struct object b)
{
    bool is_whole = object_is_whole(a) && object_is_whole(b) && !same_text(symbol, "/") &&
                    !(same_text(symbol, "**") && b.integer < 0);
    struct object result = {.type = is_whole ? TYPE_INTEGER : TYPE_REAL};

    if (is_whole ? calculate_integer(symbol, a.integer, b.integer, &result.integer)
                 : calculate_real(symbol, object_real(a), object_real(b), &result.real))
        return result;
    rendering_fail(r, "%g %s %g is out of range", object_real(a), symbol, object_real(b));
    return UNDEFINED;
}

static void add_all(struct rendering *r, object_list *items, const struct list *list)
{
    for (int64_t i = 0; i < list->count && !r->failed; i++)
        items_add(r, items, list_item(list, i));
}

/* Appending in place keeps `list = list + [item]` linear over a whole conversation. */
static struct object add_lists(struct rendering *r, struct object a, struct object b)
{
    object_list *store = a.list->store;

    if (!store || store->count != a.list->count) {
        store = KEEP(r, object_list, .count = 0);
        add_all(r, store, a.list);
    }
    add_all(r, store, b.list);
    return object_of_list(r, a.type,
                          (struct list){.at = store->at, .count = store->count, .store = store});
}

static struct object add_strings(struct rendering *r, struct object a, struct object b)
{
    bool is_markup = a.is_markup || b.is_markup;
    struct object both = object_of_string(
        string_concat(r, a.is_markup == is_markup ? a.string : string_escape_html(r, a.string),
                      b.is_markup == is_markup ? b.string : string_escape_html(r, b.string)));

    both.is_markup = is_markup;
    return both;
}

static bool can_repeat(struct object o)
{
    return o.type >= TYPE_STRING && o.type <= TYPE_TUPLE;
}

static struct object repeat(struct rendering *r, struct object o, int64_t times)
{
    struct builder text = {0};
    object_list items = {0};

    for (int64_t i = 0; i < times && rendering_step(r, 1); i++)
        if (o.type == TYPE_STRING)
            builder_add(r, &text, o.string);
        else
            add_all(r, &items, o.list);
    return o.type == TYPE_STRING ? object_of_string(builder_finish(r, &text))
                                 : object_of_items(r, o.type, items);
}

static bool compare(struct rendering *r, const char *symbol, struct object a, struct object b)
{
    if (ends_with(symbol, "in"))
        return object_contains(r, b, a) == same_text(symbol, "in");
    if (*symbol == '=' || *symbol == '!')
        return objects_equal(r, a, b) == (*symbol == '=');

    int order = objects_order(r, a, b);
    return order == 0 ? symbol[1] == '=' : (order < 0) == (*symbol == '<');
}

struct object object_operate(struct rendering *r, const char *symbol, struct object a,
                             struct object b)
{
    if (strchr("=!<>in", *symbol))
        return object_of_boolean(compare(r, symbol, a, b));
    if (*symbol == '~')
        return object_of_string(string_concat(r, object_str(r, a), object_str(r, b)));
    if (object_is_number(a) && object_is_number(b))
        return calculate(r, symbol, a, b);
    if (*symbol == '+' && a.type == b.type && can_repeat(a))
        return a.type == TYPE_STRING ? add_strings(r, a, b) : add_lists(r, a, b);
    if (same_text(symbol, "*") && can_repeat(a) && object_is_whole(b))
        return repeat(r, a, b.integer);
    if (same_text(symbol, "*") && object_is_whole(a) && can_repeat(b))
        return repeat(r, b, a.integer);
    if (*symbol == '%' && a.type == TYPE_STRING)
        return format_percent(r, a.string,
                              b.type == TYPE_TUPLE ? *b.list : (struct list){.at = &b, .count = 1});
    return refuse(r, symbol, a, b);
}
