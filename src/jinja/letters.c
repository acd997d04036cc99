/* letters.c: the case and the classes of characters, as Python has them. */
#include <utf8proc.h>

#include "jinja/string.h"
#include "text/unicode.h"

enum { CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, CAPITAL_DOTTED_I = 0x130 };

static bool is_lower(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LL;
}

static bool is_upper(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LU;
}

static bool has_case(int32_t code)
{
    return is_lower(code) || is_upper(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

struct casing {
    enum letter_case wanted;
    int32_t before; /* the character; -1 at the start */
};

static bool goes_up(const struct casing *c)
{
    switch (c->wanted) {
    case CASE_CAPITAL:
        return c->before < 0;
    case CASE_TITLE:
        return c->before < 0 || !has_case(c->before);
    case CASE_JINJA_TITLE:
        return c->before < 0 || is_python_space(c->before) ||
               (c->before > 0 && c->before < 128 && strchr("-({[<", c->before));
    default:
        return c->wanted == CASE_UPPER;
    }
}

/* A small letter without a capital of its own, such as a ligature, folds to several letters. */
static void add_upper(struct arena *arena, byte_list *out, int32_t code, bool is_title)
{
    int32_t folded[4];
    utf8proc_ssize_t count =
        is_lower(code) ? utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, NULL) : 0;

    if (count < 2) {
        utf8_add(arena, out, is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
        return;
    }
    for (int i = 0; i < count; i++)
        utf8_add(arena, out, is_title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
}

static void change_case(struct arena *arena, byte_list *out, int32_t code, struct document after,
                        void *state)
{
    struct casing *c = state;

    if (goes_up(c))
        add_upper(arena, out, code, c->wanted == CASE_CAPITAL || c->wanted == CASE_TITLE);
    else if (code == CAPITAL_DOTTED_I)
        bytes_add(arena, out, "i\u0307", 3);
    else if (code == CAPITAL_SIGMA && c->before >= 0 && has_case(c->before) &&
             !(after.size && has_case(utf8_next(after, &(int64_t){0}))))
        utf8_add(arena, out, FINAL_SIGMA);
    else
        utf8_add(arena, out, utf8proc_tolower(code));
    c->before = code;
}

const struct string *string_in_case(struct rendering *r, const struct string *s,
                                    enum letter_case wanted)
{
    return string_map(r, s, change_case, &(struct casing){.wanted = wanted, .before = -1});
}

static bool in_class(int32_t code, const char *predicate)
{
    const char *category = utf8proc_category_string(code);

    if (same_text(predicate, "isspace"))
        return is_python_space(code);
    if (same_text(predicate, "isdigit"))
        return same_text(category, "Nd");
    if (same_text(predicate, "islower"))
        return is_lower(code);
    if (same_text(predicate, "isupper"))
        return is_upper(code);
    return *category == 'L' || (*category == 'N' && same_text(predicate, "isalnum"));
}

bool string_is(struct rendering *r, struct document text, const char *predicate)
{
    bool is_of_case = same_text(predicate, "islower") || same_text(predicate, "isupper");
    bool has_one = false;

    for (int64_t at = 0; at < text.size && rendering_step(r, 1);) {
        int32_t code = utf8_next(text, &at);

        if (in_class(code, predicate))
            has_one = true;
        else if (!is_of_case || has_case(code))
            return false;
    }
    return has_one;
}

static void escape_html(struct arena *arena, byte_list *out, int32_t code, struct document after,
                        void *state)
{
    const char *entity = code == '&'    ? "&amp;"
                         : code == '<'  ? "&lt;"
                         : code == '>'  ? "&gt;"
                         : code == '\'' ? "&#39;"
                         : code == '"'  ? "&#34;"
                                        : NULL;

    (void)after, (void)state;
    if (entity)
        bytes_add(arena, out, entity, (int64_t)strlen(entity));
    else
        utf8_add(arena, out, code);
}

const struct string *string_escape_html(struct rendering *r, const struct string *s)
{
    return string_map(r, s, escape_html, NULL);
}
