/* escape.c: one walk, for a line and for a stream of them. */
#include "text/escape.h"

#include <stdio.h>

#include "text/unicode.h"

static bool is_obeyed(int32_t code)
{
    static const struct range obeyed[] = {
        {0x0000, 0x0020}, {0x007f, 0x00a0}, /* the C0 and C1 controls */
        {0x061c, 0x061d}, {0x200e, 0x2010}, /* marks of direction */
        {0x2028, 0x202f},                   /* line separators, embeddings and overrides */
        {0x2066, 0x206a},                   /* isolates */
    };

    for (int i = 0; i < COUNT(obeyed) && code >= obeyed[i].begin; i++)
        if (code < obeyed[i].end)
            return true;
    return false;
}

/* code is -1 for a stray byte. */
static void add_escape(struct arena *arena, int32_t code, char byte, byte_list *out)
{
    char escape[16];
    int length = code < 0       ? sprintf(escape, "\\x%02x", (uint8_t)byte)
                 : code == '\n' ? sprintf(escape, "\\n")
                 : code == '\r' ? sprintf(escape, "\\r")
                 : code == '\t' ? sprintf(escape, "\\t")
                                : sprintf(escape, "\\u%04x", code);

    bytes_add(arena, out, escape, length);
}

static void add_escaped(struct arena *arena, struct document text, bool keeps_lines, byte_list *out)
{
    int64_t copied = 0;

    for (int64_t at = 0; at < text.size;) {
        int64_t start = at;
        int32_t code = utf8_next(text, &at);

        if ((code >= 0 && !is_obeyed(code)) || (keeps_lines && (code == '\n' || code == '\t')))
            continue;
        bytes_add(arena, out, text.text + copied, start - copied);
        add_escape(arena, code, text.text[start], out);
        copied = at;
    }
    bytes_add(arena, out, text.text + copied, text.size - copied);
}

const char *escape_line(struct arena *arena, const char *text)
{
    byte_list line = {0};

    add_escaped(arena, text_of(text), false, &line);
    return line.at;
}

/* Without a last character that lacks some of its bytes. */
static int64_t whole_length(struct document text)
{
    for (int back = 1; back < 4 && back <= text.size; back++) {
        uint8_t byte = (uint8_t)text.text[text.size - back];
        int length = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2;

        if ((byte & 0xc0) != 0x80)
            return byte >= 0xc0 && back < length ? text.size - back : text.size;
    }
    return text.size;
}

int64_t escape_lines(struct arena *arena, struct document text, bool is_all, byte_list *escaped)
{
    if (!is_all)
        text.size = whole_length(text);
    add_escaped(arena, text, true, escaped);
    return text.size;
}
