/* mend.c: a scanner that copies libconfig text, mending or refusing each token. */
#include "config/mend.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/text.h"

enum { MOST_KEYS = 1024 }; /* in one group: libconfig takes quadratic time */
enum { LOW_QUOTE = 0x201e, MINUS_SIGN = 0x2212 };

struct bracket {
    char opener;
    struct loc loc;
    int keys;
};

struct scanner {
    const char *in;
    char *out;
    char *last; /* the last character written that is not space, or NULL */
    struct loc loc;
    struct bracket open[DEEPEST_NESTING + 1]; /* open[0] is the file's own group */
    int depth;
    struct error *err;
};

static void put(struct scanner *s, char c)
{
    if (!isspace((unsigned char)c))
        s->last = s->out;
    if (c == '\n')
        s->loc.line++;
    *s->out++ = c;
}

static void copy(struct scanner *s, size_t length)
{
    while (length--)
        put(s, *s->in++);
}

static bool in_group(const struct scanner *s)
{
    return s->open[s->depth].opener == '{';
}

static int skip_block_comment(struct scanner *s)
{
    const char *end = strstr(s->in + 2, "*/");

    if (!end)
        return FAIL(s->err, s->loc, "this comment never ends; close it with */");
    put(s, ' ');
    for (; s->in < end + 2; s->in++)
        if (*s->in == '\n')
            put(s, '\n');
    return 0;
}

static int scan_string(struct scanner *s)
{
    size_t length = 1;

    for (; s->in[length] != '"'; length++) {
        if (s->in[length] == '\\' && s->in[length + 1])
            length++;
        if (!s->in[length] || s->in[length] == '\n')
            return FAIL(s->err, s->loc, "this string never ends; close it with \" on its line");
    }
    copy(s, length + 1);
    return 0;
}

static size_t word_length(const char *word)
{
    size_t length = 1;

    while (isalnum((unsigned char)word[length]) || (word[length] && strchr("_.*+-", word[length])))
        length++;
    return length;
}

static int scan_number(struct scanner *s)
{
    int length = (int)word_length(s->in);
    const char *word = s->in, *end = word + length;
    char *whole_end, *real_end;

    errno = 0;
    long long value = strtoll(word, &whole_end, strncasecmp(word, "0x", 2) == 0 ? 16 : 10);
    bool overflows = errno == ERANGE;
    bool whole = whole_end > word && whole_end + strspn(whole_end, "L") == end;
    (void)strtod(word, &real_end);

    if (!whole && real_end != end)
        return FAIL(s->err, s->loc,
                    "%.*s is not a number; write plain digits, or put text in double quotes",
                    length, word);
    if (whole && overflows)
        return FAIL(s->err, s->loc, "%.*s does not fit in 64 bits", length, word);
    if (in_group(s) && end[0] == ',' && isdigit((unsigned char)end[1]))
        return FAIL(s->err, s->loc, "a comma inside a number; write a decimal point, as in 0.5");
    if (!whole) {
        copy(s, (size_t)length);
        return 0;
    }
    s->in = end;
    s->out += sprintf(s->out, "%lld", value); /* releases of libconfig differ on what 010 is */
    put(s, 'L');
    return 0;
}

static int scan_word(struct scanner *s)
{
    int length = (int)word_length(s->in);
    bool is_value = !in_group(s) || (s->last && strchr("=:", *s->last));
    bool is_boolean = (length == 4 && strncasecmp(s->in, "true", 4) == 0) ||
                      (length == 5 && strncasecmp(s->in, "false", 5) == 0);
    const char *dot = memchr(s->in, '.', (size_t)length);

    if (is_value && !is_boolean)
        return FAIL(s->err, s->loc, "%.*s needs double quotes: \"%.*s\"", length, s->in, length,
                    s->in);
    if (dot)
        return FAIL(s->err, s->loc, "a key cannot hold a dot; write %.*s = { %.*s = ...; };",
                    (int)(dot - s->in), s->in, (int)(s->in + length - dot - 1), dot + 1);
    if (!is_value && ++s->open[s->depth].keys > MOST_KEYS)
        return FAIL(s->err, s->loc, "a group holds at most %d keys", MOST_KEYS);
    copy(s, (size_t)length);
    return 0;
}

static int open_bracket(struct scanner *s)
{
    char opener = *s->in++;

    if (s->depth == DEEPEST_NESTING)
        return FAIL(s->err, s->loc, "brackets nest at most %d deep", DEEPEST_NESTING);
    s->open[++s->depth] = (struct bracket){.opener = opener, .loc = s->loc};
    put(s, opener == '{' ? '{' : '(');
    return 0;
}

static int close_bracket(struct scanner *s)
{
    char closer = *s->in++;
    const struct bracket *open = &s->open[s->depth];

    if (s->depth == 0)
        return FAIL(s->err, s->loc, "this %c closes nothing", closer);
    if (open->opener != (closer == '}' ? '{' : closer == ']' ? '[' : '('))
        return FAIL(s->err, s->loc, "this %c does not match the %c on line %d", closer,
                    open->opener, open->loc.line);
    if (s->last && *s->last == ',')
        *s->last = ' ';
    s->depth--;
    put(s, closer == '}' ? '}' : ')');
    return 0;
}

static int wrong_quote(const struct scanner *s)
{
    return FAIL(s->err, s->loc, "wrong kind of quote; use plain double quotes (\")");
}

/* Word processors and web pages leave spaces of many widths, and marks that cannot be seen. */
static int scan_beyond_ascii(struct scanner *s)
{
    utf8proc_int32_t code;
    int length = (int)utf8proc_iterate((const utf8proc_uint8_t *)s->in,
                                       (utf8proc_ssize_t)strnlen(s->in, 4), &code);

    if (length < 0)
        return FAIL(s->err, s->loc, "byte 0x%02x is not UTF-8; save the file as UTF-8",
                    (unsigned char)*s->in);

    utf8proc_category_t category = utf8proc_category(code);
    if (category == UTF8PROC_CATEGORY_PI || category == UTF8PROC_CATEGORY_PF || code == LOW_QUOTE)
        return wrong_quote(s);
    if (category != UTF8PROC_CATEGORY_ZS && category != UTF8PROC_CATEGORY_CF)
        return FAIL(s->err, s->loc, "unexpected %.*s (U+%04X) outside a string; write %s", length,
                    s->in, (unsigned)code,
                    category == UTF8PROC_CATEGORY_PD || code == MINUS_SIGN ? "a plain -" : "ASCII");
    s->in += length;
    put(s, ' ');
    return 0;
}

static int scan_token(struct scanner *s)
{
    unsigned char c = (unsigned char)*s->in;

    if (starts_with(s->in, "/*"))
        return skip_block_comment(s);
    if (c == '"')
        return scan_string(s);
    if (isdigit(c) || strchr("+-.", c))
        return scan_number(s);
    if (isalpha(c) || c == '*')
        return scan_word(s);
    if (strchr("{[(", c))
        return open_bracket(s);
    if (strchr("}])", c))
        return close_bracket(s);
    if (c > SCHAR_MAX)
        return scan_beyond_ascii(s);
    if (c == '\'')
        return wrong_quote(s);
    if (c == '@')
        return FAIL(s->err, s->loc, "@include is not supported; use extends = \"FILE\";");

    if (c == '#' || starts_with(s->in, "//")) {
        s->in += strcspn(s->in, "\n");
    } else if (isspace(c) || strchr("=:;,", c)) {
        copy(s, 1);
    } else {
        return isprint(c) ? FAIL(s->err, s->loc, "unexpected %c outside a string", c)
                          : FAIL(s->err, s->loc, "unexpected byte 0x%02x outside a string", c);
    }
    return 0;
}

int mend_text(struct arena *arena, const char *text, int64_t size, const char *file,
              const char **mended, struct error *err)
{
    char *out = arena_alloc(arena, 2 * size + 2, 1); /* at worst every digit gains an L */
    struct scanner s = {
        .in = text, .out = out, .loc = {file, 1}, .open = {{.opener = '{'}}, .err = err};

    if (strlen(text) != (size_t)size)
        return FAIL(err, IN_FILE(file), "the file holds NUL bytes; save it as UTF-8 text");
    while (*s.in)
        TRY(scan_token(&s));
    if (s.depth > 0)
        return FAIL(err, s.open[s.depth].loc, "this %c is never closed", s.open[s.depth].opener);
    *mended = out;
    return 0;
}
