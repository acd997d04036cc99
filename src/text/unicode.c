/* unicode.c: the library splits text by Unicode 16 and normalizes it by Unicode 9. The tables here
 * bridge the gaps to PCRE2 and utf8proc. */
#include "text/unicode.h"

#include <utf8proc.h>

struct code_range {
    int32_t first, last;
};

/* Since Unicode 14. */
static const struct code_range new_letters[] = {
    {0x1C89, 0x1C8A},   {0xA7CB, 0xA7CD},   {0xA7DA, 0xA7DC},   {0x105C0, 0x105F3},
    {0x10D4A, 0x10D65}, {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x1123F, 0x11240},
    {0x11380, 0x11389}, {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x113B5},
    {0x113B7, 0x113B7}, {0x113D1, 0x113D1}, {0x113D3, 0x113D3}, {0x11BC0, 0x11BE0},
    {0x11F02, 0x11F02}, {0x11F04, 0x11F10}, {0x11F12, 0x11F33}, {0x1342F, 0x1342F},
    {0x13441, 0x13446}, {0x13460, 0x143FA}, {0x16100, 0x1611D}, {0x16D40, 0x16D6C},
    {0x18CFF, 0x18CFF}, {0x1B132, 0x1B132}, {0x1B155, 0x1B155}, {0x1DF25, 0x1DF2A},
    {0x1E030, 0x1E06D}, {0x1E4D0, 0x1E4EB}, {0x1E5D0, 0x1E5ED}, {0x1E5F0, 0x1E5F0},
    {0x2B739, 0x2B739}, {0x2EBF0, 0x2EE5D}, {0x31350, 0x323AF},
};
static const struct code_range new_digits[] = {
    {0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9}, {0x11F50, 0x11F59},
    {0x16130, 0x16139}, {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9}, {0x1D2C0, 0x1D2D3},
    {0x1E4F0, 0x1E4F9}, {0x1E5F1, 0x1E5FA},
};

/* What normalizing leaves alone: marks and scripts since Unicode 9, and U+11A7, which utf8proc
 * drops after a syllable. */
static const struct code_range inert[] = {
    {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
    {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x11A7, 0x11A7},
    {0x1715, 0x1715},   {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},
    {0x105C0, 0x105FF}, {0x10D00, 0x10FFF}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11800, 0x11AFF}, {0x11D00, 0x11FFF},
    {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1E030, 0x1E7FF},
};

static bool among(const struct code_range *ranges, int count, int32_t code)
{
    for (int i = 0; i < count && ranges[i].first <= code; i++)
        if (code <= ranges[i].last)
            return true;
    return false;
}

int32_t utf8_next(struct document text, int64_t *at)
{
    int32_t code = (uint8_t)text.text[*at];

    if (code < 0x80) {
        ++*at;
        return code;
    }

    int64_t length = utf8proc_iterate((const uint8_t *)text.text + *at, text.size - *at, &code);
    *at += MAX(length, 1);
    return code;
}

int32_t utf8_previous(struct document text, int64_t *at)
{
    int64_t least = MAX(*at - 4, 0);

    do
        --*at;
    while (*at > least && (text.text[*at] & 0xC0) == 0x80);

    int64_t start = *at;
    return utf8_next(text, &start);
}

int64_t utf8_valid_length(struct document text)
{
    for (int64_t at = 0; at < text.size;) {
        int64_t start = at;

        if (utf8_next(text, &at) < 0)
            return start;
    }
    return text.size;
}

struct document utf8_without_mark(struct document text)
{
    return text_starts_with(text, text_of("\xef\xbb\xbf")) ? text_part(text, 3, text.size) : text;
}

void utf8_add(struct arena *arena, byte_list *list, int32_t code)
{
    uint8_t bytes[4];

    bytes_add(arena, list, bytes, utf8proc_encode_char(code, bytes));
}

bool unicode_is_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);

    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

/* Text is normalized in runs between the characters that nothing before them can change. */
static bool starts_run(int32_t code)
{
    return code < 0x300 || (code >= 0x3400 && code < 0xA000) || among(inert, COUNT(inert), code);
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by class. utf8proc's own sort is quadratic in the number of marks. */
static void order_marks(struct arena *arena, int32_t *marks, int count)
{
    const int32_t *given = arena_copy(arena, marks, count, sizeof *marks);
    int starts[257] = {0};

    for (int i = 0; i < count; i++)
        starts[combining_class(given[i]) + 1]++;
    for (int i = 0; i < 256; i++)
        starts[i + 1] += starts[i];
    for (int i = 0; i < count; i++)
        marks[starts[combining_class(given[i])]++] = given[i];
}

/* `codes` is only room to work in. */
static void compose_run(struct rewrite *rewrite, struct range run, token_list *codes)
{
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    struct document text = text_part(rewrite->source, run.begin, run.end);

    codes->count = 0;
    for (int64_t at = 0; at < text.size;) {
        int32_t parts[4]; /* no canonical decomposition is longer */
        int64_t count =
            utf8proc_decompose_char(utf8_next(text, &at), parts, COUNT(parts), options, NULL);

        assert(count > 0 && count <= COUNT(parts));
        ids_add(rewrite->arena, codes, parts, (int)count);
    }
    PUSH(rewrite->arena, *codes, 0); /* it ends the last marks, and is room for utf8proc's NUL */
    for (int i = 0, first = 0, last_class = 0, falls = 0; i < codes->count; i++) {
        int class = combining_class(codes->at[i]);

        if (class == 0) {
            if (falls)
                order_marks(rewrite->arena, codes->at + first, i - first);
            first = i + 1;
        }
        falls = class ? falls + (class < last_class) : 0;
        last_class = class;
    }

    struct document result = {.text = (const char *)codes->at,
                              .size = utf8proc_reencode(codes->at, codes->count - 1, options)};
    if (!text_equal(text, result))
        rewrite_replace(rewrite, run, result);
}

void unicode_nfc(struct rewrite *rewrite)
{
    struct document text = rewrite->source;
    token_list codes = {0};
    int64_t begin = 0;
    bool may_change = false;

    for (int64_t at = 0; at <= text.size;) {
        int64_t start = at;
        int32_t code = at < text.size ? utf8_next(text, &at) : (at++, 0);

        if (!starts_run(code)) {
            may_change = true;
            continue;
        }
        if (may_change)
            compose_run(rewrite, (struct range){begin, start}, &codes);
        may_change = false;
        begin = among(inert, COUNT(inert), code) ? at : start;
    }
}

struct document unicode_with_stand_ins(struct arena *arena, struct document text)
{
    char *copy = NULL;

    for (int64_t at = 0; at < text.size;) {
        int64_t start = at;
        int32_t code = utf8_next(text, &at), stand_in;

        if (among(new_letters, COUNT(new_letters), code))
            stand_in = code < 0x10000 ? 0xA000 : 0x10000;
        else if (among(new_digits, COUNT(new_digits), code))
            stand_in = 0x104A0;
        else
            continue;
        if (!copy)
            copy = arena_copy(arena, text.text, text.size, 1);
        utf8proc_encode_char(stand_in, (uint8_t *)copy + start);
    }
    return copy ? (struct document){.name = text.name, .text = copy, .size = text.size} : text;
}
