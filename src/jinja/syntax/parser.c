/* parser.c: tokens, literals and the making of terms. */
#include "jinja/syntax/parser.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/unicode.h"

enum { MOST_NESTING = 200 };

static struct loc place(struct parser *p)
{
    for (; !p->failed && p->counted < p->at; p->counted++)
        p->loc.line += *p->counted == '\n';
    return p->loc;
}

void parser_fail(struct parser *p, const char *wanted)
{
    if (!p->failed)
        (void)FAIL(p->err, place(p),
                   "this chat template is not supported: %s is expected at \"%.*s\"; name another "
                   "in data.template",
                   wanted, (int)MIN(strcspn(p->at, "\n"), 30), p->at);
    p->failed = true;
    p->at = "";
}

struct term *parse_nested(struct parser *p, parse_fn *parse)
{
    if (p->depth == MOST_NESTING)
        parser_fail(p, "less nesting");
    if (p->failed)
        return term_constant(p, UNDEFINED);
    p->depth++;

    struct term *term = parse(p);
    p->depth--;
    return term;
}

void term_add(struct parser *p, struct term *term, const struct term *operand)
{
    PUSH(p->arena, term->operands, operand);
}

struct term *term_new(struct parser *p, enum term_kind kind, const char *name,
                      const struct term *first, const struct term *second)
{
    struct term *term = NEW(p->arena, struct term);

    *term = (struct term){.kind = kind,
                          .line = place(p).line,
                          .name = name,
                          .value = object_of_string(string_literal(p->arena, text_of(name)))};
    if (first)
        term_add(p, term, first);
    if (second)
        term_add(p, term, second);
    return term;
}

struct term *term_constant(struct parser *p, struct object value)
{
    struct term *term = term_new(p, TERM_CONSTANT, "", NULL, NULL);

    term->value = value;
    return term;
}

static bool in_name(char c)
{
    return isalnum((uint8_t)c) || c == '_';
}

bool parser_sees(struct parser *p, const char *token)
{
    while (isspace((uint8_t)*p->at))
        p->at++;
    return starts_with(p->at, token) && !(in_name(token[0]) && in_name(p->at[strlen(token)]));
}

bool parser_sees_name(struct parser *p)
{
    return parser_sees(p, "") && in_name(*p->at) && !isdigit((uint8_t)*p->at);
}

bool parser_sees_tag_end(struct parser *p)
{
    parser_sees(p, "");

    const char *at = p->at + (*p->at == '-' || *p->at == '+');
    return starts_with(at, "%}") || starts_with(at, "}}");
}

bool parser_take(struct parser *p, const char *token)
{
    if (!parser_sees(p, token) || (*token != '}' && parser_sees_tag_end(p)))
        return false;
    p->at += strlen(token);
    return true;
}

void parser_expect(struct parser *p, const char *token)
{
    if (!parser_take(p, token))
        parser_fail(p, arena_printf(p->arena, "\"%s\"", token));
}

const char *parse_name(struct parser *p)
{
    if (!parser_sees_name(p)) {
        parser_fail(p, "a name");
        return "";
    }

    const char *start = p->at;
    while (in_name(*p->at))
        p->at++;
    return arena_strndup(p->arena, start, (size_t)(p->at - start));
}

/* A character by its number, which has from `least` to `most` digits. */
static void add_numbered(struct parser *p, byte_list *text, int base, size_t least, size_t most)
{
    const char *digits = arena_strndup(p->arena, p->at, strnlen(p->at, most));
    size_t count = strspn(digits, base == 8 ? "01234567" : "0123456789abcdefABCDEF");
    long code = strtol(arena_strndup(p->arena, digits, count), NULL, base);

    if (count < least || code >= CODE_POINTS || !utf8proc_codepoint_valid((int32_t)code)) {
        parser_fail(p, "a character's number");
        return;
    }
    utf8_add(p->arena, text, (int32_t)code);
    p->at += count;
}

/* After the backslash, which stays if it starts no escape. */
static void add_escape(struct parser *p, byte_list *text)
{
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *known = *p->at ? strchr(letters, *p->at) : NULL;
    size_t digits = *p->at == 'x' ? 2 : *p->at == 'u' ? 4 : *p->at == 'U' ? 8 : 0;

    if (*p->at == 'N' || *p->at & 0x80)
        parser_fail(p, "a common escape");
    p->at += known || digits || *p->at == '\n';
    if (known)
        bytes_add(p->arena, text, &meanings[known - letters], 1);
    else if (digits)
        add_numbered(p, text, 16, digits, digits);
    else if (p->failed || p->at[-1] == '\n')
        return;
    else if (*p->at >= '0' && *p->at <= '7')
        add_numbered(p, text, 8, 1, 3);
    else
        bytes_add(p->arena, text, "\\", 1);
}

static struct term *strings(struct parser *p)
{
    byte_list text = {0};

    while (parser_sees(p, "'") || parser_sees(p, "\"")) {
        const char quote[] = {*p->at++, '\0'};

        while (*p->at && *p->at != *quote)
            if (*p->at++ == '\\')
                add_escape(p, &text);
            else
                bytes_add(p->arena, &text, p->at - 1, 1);
        parser_expect(p, quote);
    }
    return term_constant(p, object_of_string(string_literal(p->arena, text_of_bytes(text))));
}

/* After a dot, as in a.0.1, it is whole. */
static struct term *number(struct parser *p)
{
    char *end;

    errno = 0;

    struct object value = object_of_integer(strtoll(p->at, &end, 10));
    if (p->at[-1] != '.' &&
        ((*end == '.' && isdigit((uint8_t)end[1])) || *end == 'e' || *end == 'E'))
        value = object_of_real(strtod(p->at, &end));
    p->at = end;
    if (errno || in_name(*end))
        parser_fail(p, "the end of a decimal number that fits 64 bits");
    return term_constant(p, value);
}

struct term *parse_literal(struct parser *p)
{
    if (parser_sees(p, "'") || parser_sees(p, "\""))
        return strings(p);
    return isdigit((uint8_t)*p->at) ? number(p) : NULL;
}
