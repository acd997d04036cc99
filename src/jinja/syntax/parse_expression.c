/* parse_expression.c: expressions, from the tightest binding to the loosest. */
#include <ctype.h>

#include "jinja/syntax/parser.h"

/* The name before the = of an argument, its stars, or NULL. */
static const char *keyword(struct parser *p)
{
    if (parser_take(p, "**"))
        return "**";
    if (parser_take(p, "*"))
        return "*";
    if (!parser_sees_name(p))
        return NULL;

    const char *start = p->at, *word = parse_name(p);
    if (!parser_sees(p, "==") && parser_take(p, "="))
        return word;
    p->at = start;
    return NULL;
}

/* Items up to `close`, with commas between. */
static struct term *items(struct parser *p, struct term *term, const char *close)
{
    while (!p->failed && !parser_take(p, close)) {
        const char *word = *close == ')' ? keyword(p) : NULL;
        struct term *item = parse_expression(p);

        item->keyword = word;
        term_add(p, term, item);
        if (term->kind == TERM_DICT) {
            parser_expect(p, ":");
            term_add(p, term, parse_expression(p));
        }
        if (!parser_sees(p, close))
            parser_expect(p, ",");
    }
    return term;
}

struct term *parse_tuple(struct parser *p, parse_fn *item)
{
    struct term *first = item(p);

    if (!parser_sees(p, ","))
        return first;

    struct term *tuple = term_new(p, TERM_TUPLE, "", first, NULL);
    while (parser_take(p, ",") && !parser_sees(p, ")") && !parser_sees_tag_end(p))
        term_add(p, tuple, item(p));
    return tuple;
}

static struct term *primary(struct parser *p)
{
    struct term *term = parse_literal(p);

    if (term)
        return term;
    if (parser_take(p, "["))
        return items(p, term_new(p, TERM_LIST, "", NULL, NULL), "]");
    if (parser_take(p, "{"))
        return items(p, term_new(p, TERM_DICT, "", NULL, NULL), "}");
    if (parser_take(p, "(")) {
        term = parser_sees(p, ")") ? term_new(p, TERM_TUPLE, "", NULL, NULL)
                                   : parse_tuple(p, parse_expression);
        parser_expect(p, ")");
        return term;
    }
    if (parser_take(p, "true") || parser_take(p, "True"))
        return term_constant(p, object_of_boolean(true));
    if (parser_take(p, "false") || parser_take(p, "False"))
        return term_constant(p, object_of_boolean(false));
    if (parser_take(p, "none") || parser_take(p, "None"))
        return term_constant(p, NONE);
    return term_new(p, TERM_NAME, parse_name(p), NULL, NULL);
}

static struct term *bound(struct parser *p)
{
    return parser_sees(p, ":") || parser_sees(p, "]") ? NULL : parse_expression(p);
}

static struct term *subscript(struct parser *p, const struct term *subject)
{
    struct term *term = term_new(p, TERM_INDEX, "", subject, NULL);

    term_add(p, term, parser_sees(p, ":") ? NULL : parse_expression(p));
    if (parser_sees(p, ":"))
        term->kind = TERM_SLICE;
    while (term->kind == TERM_SLICE && term->operands.count < 4)
        term_add(p, term, parser_take(p, ":") ? bound(p) : NULL);
    parser_expect(p, "]");
    return term;
}

static struct term *postfix(struct parser *p)
{
    for (struct term *term = primary(p);;) {
        if (parser_take(p, "["))
            term = subscript(p, term);
        else if (parser_take(p, "("))
            term = items(p, term_new(p, TERM_CALL, "", term, NULL), ")");
        else if (!parser_take(p, "."))
            return term;
        else if (isdigit((uint8_t)*p->at))
            term = term_new(p, TERM_INDEX, "", term, parse_literal(p));
        else
            term = term_new(p, TERM_ATTRIBUTE, parse_name(p), term, NULL);
    }
}

static struct term *unary(struct parser *p)
{
    int sign = parser_take(p, "-") ? -1 : parser_take(p, "+");

    if (!sign)
        return postfix(p);

    const struct term *factor = term_constant(p, object_of_integer(sign));
    return term_new(p, TERM_OPERATOR, "*", factor, parse_nested(p, unary));
}

struct term *parse_filter(struct parser *p, const struct term *subject)
{
    struct term *term = term_new(p, TERM_FILTER, parse_name(p), subject, NULL);

    return parser_take(p, "(") ? items(p, term, ")") : term;
}

/* A test may have one argument without brackets, as in `x is divisibleby 3`. */
static bool sees_bare_argument(struct parser *p)
{
    if (parser_sees(p, "else") || parser_sees(p, "or") || parser_sees(p, "and"))
        return false;
    return parser_sees_name(p) || (*p->at && strchr("0123456789'\"[{", *p->at));
}

static struct term *test(struct parser *p, const struct term *subject)
{
    bool is_negated = parser_take(p, "not");
    struct term *term = term_new(p, TERM_TEST, parse_name(p), subject, NULL);

    if (parser_take(p, "("))
        items(p, term, ")");
    else if (sees_bare_argument(p))
        term_add(p, term, postfix(p));
    return is_negated ? term_new(p, TERM_NOT, "", term, NULL) : term;
}

static struct term *filtered(struct parser *p)
{
    for (struct term *term = unary(p);;) {
        if (parser_take(p, "|"))
            term = parse_filter(p, term);
        else if (parser_take(p, "is"))
            term = test(p, term);
        else
            return term;
    }
}

enum { LEVEL_COMPARISON, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_POWER, LEVELS };

static const char *take_operator(struct parser *p, int level)
{
    static const char *const symbols[LEVELS][8] = {
        [LEVEL_COMPARISON] = {"==", "!=", "<=", ">=", "<", ">", "in"},
        [LEVEL_SUM] = {"+", "-"},
        [LEVEL_CONCAT] = {"~"},
        [LEVEL_PRODUCT] = {"*", "//", "/", "%"},
        [LEVEL_POWER] = {"**"},
    };

    for (const char *const *symbol = symbols[level]; *symbol; symbol++)
        if (parser_take(p, *symbol))
            return *symbol;
    if (level != LEVEL_COMPARISON || !parser_take(p, "not"))
        return NULL;
    parser_expect(p, "in");
    return "not in";
}

static struct term *operation(struct parser *p, int level)
{
    if (level == LEVELS)
        return filtered(p);

    struct term *term = operation(p, level + 1);
    for (const char *symbol; (symbol = take_operator(p, level));)
        term = term_new(p, TERM_OPERATOR, symbol, term, operation(p, level + 1));
    return term;
}

static struct term *comparison(struct parser *p)
{
    struct term *first = operation(p, LEVEL_SUM), *chain = NULL;

    for (const char *symbol; (symbol = take_operator(p, LEVEL_COMPARISON));) {
        chain = chain ? chain : term_new(p, TERM_COMPARISON, "", first, NULL);
        term_add(p, chain, term_new(p, TERM_OPERATOR, symbol, operation(p, LEVEL_SUM), NULL));
    }
    return chain ? chain : first;
}

static struct term *negation(struct parser *p)
{
    return parser_take(p, "not") ? term_new(p, TERM_NOT, "", parse_nested(p, negation), NULL)
                                 : comparison(p);
}

static struct term *conjunction(struct parser *p)
{
    struct term *term = negation(p);

    while (parser_take(p, "and"))
        term = term_new(p, TERM_AND, "", term, negation(p));
    return term;
}

static struct term *disjunction(struct parser *p)
{
    struct term *term = conjunction(p);

    while (parser_take(p, "or"))
        term = term_new(p, TERM_OR, "", term, conjunction(p));
    return term;
}

struct term *parse_disjunction(struct parser *p)
{
    return parse_nested(p, disjunction);
}

struct term *parse_expression(struct parser *p)
{
    struct term *term = parse_disjunction(p);

    while (parser_take(p, "if")) {
        term = term_new(p, TERM_CHOICE, "", parse_disjunction(p), term);
        term_add(p, term, parser_take(p, "else") ? parse_nested(p, parse_expression) : NULL);
    }
    return term;
}
