/* encoding.c: byte-order marks, and iconv. */
#include "text/encoding.h"

#include <iconv.h>

struct encoding encoding_of(const char *head, int64_t size)
{
    static const struct {
        const char *mark;
        struct encoding encoding;
    } marks[] = {
        {"\xef\xbb\xbf", {.mark_bytes = 3}},
        {"\xff\xfe\0\0", {.name = "UTF-32LE", .mark_bytes = 4}},
        {"\0\0\xfe\xff", {.name = "UTF-32BE", .mark_bytes = 4}},
        {"\xff\xfe", {.name = "UTF-16LE", .mark_bytes = 2}},
        {"\xfe\xff", {.name = "UTF-16BE", .mark_bytes = 2}},
    };

    for (int i = 0; i < COUNT(marks); i++) {
        int length = marks[i].encoding.mark_bytes;

        if (size >= length && memcmp(head, marks[i].mark, (size_t)length) == 0)
            return marks[i].encoding;
    }
    return (struct encoding){0};
}

int encoding_convert(struct arena *arena, struct encoding encoding, struct document *rest,
                     struct document *out, struct error *err)
{
    size_t left = (size_t)rest->size, room = left / 2 * 3; /* two bytes make at most three */
    char *from = (char *)rest->text, *to = arena_alloc(arena, (int64_t)room + 1, 1);
    iconv_t converter = iconv_open("UTF-8", encoding.name);

    if ((intptr_t)converter == -1)
        return FAIL(err, IN_FILE(rest->name), "this system cannot read %s; save it again as UTF-8",
                    encoding.name);
    *out = (struct document){.name = rest->name, .text = to};
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    out->size = to - out->text;
    *rest = text_part(*rest, from - rest->text, rest->size);
    return 0;
}

int encoding_refuse(struct encoding encoding, struct loc loc, struct error *err)
{
    return FAIL(err, loc,
                "the file starts as %.6s, but has a broken character here; save it again as UTF-8",
                encoding.name);
}

int encoding_to_utf8(struct arena *arena, const char *file, char **text, int64_t *size,
                     struct error *err)
{
    struct encoding encoding = encoding_of(*text, *size);
    struct document rest = {
        .name = file, .text = *text + encoding.mark_bytes, .size = *size - encoding.mark_bytes};
    struct document out = rest;

    if (encoding.name) {
        TRY(encoding_convert(arena, encoding, &rest, &out, err));
        if (rest.size > 0)
            return encoding_refuse(
                encoding, (struct loc){file, 1 + (int)text_count(out, text_of("\n"))}, err);
    }
    *text = (char *)out.text;
    *size = out.size;
    return 0;
}
