/* rewrite.c: copies a text only once a part of it changes. */
#include "text/rewrite.h"

static void copy_up_to(struct rewrite *r, int64_t end)
{
    bytes_add(r->arena, &r->result, r->source.text + r->copied, end - r->copied);
}

void rewrite_replace(struct rewrite *r, struct range part, struct document with)
{
    copy_up_to(r, part.begin);
    if (r->keeps_edits)
        PUSH(r->arena, r->edits,
             (struct edit){.source = part,
                           .result = {r->result.count, r->result.count + with.size}});
    bytes_add(r->arena, &r->result, with.text, with.size);
    r->copied = part.end;
}

void rewrite_replace_all(struct rewrite *r, struct document from, struct document to)
{
    for (int64_t at; (at = text_find(r->source, r->copied, from)) >= 0;)
        rewrite_replace(r, (struct range){at, at + from.size}, to);
}

struct document rewrite_finish(struct rewrite *r)
{
    if (!r->result.at)
        return r->source;
    copy_up_to(r, r->source.size);
    return text_of_bytes(r->result);
}

void rewrite_restore(const struct rewrite *r, int32_t *offsets, int count)
{
    struct edit last = {0};

    for (int i = 0, next = 0; i < count; i++) {
        int64_t at = offsets[i];

        while (next < r->edits.count && r->edits.at[next].result.begin < at)
            last = r->edits.at[next++];
        offsets[i] =
            (int32_t)(at >= last.result.end
                          ? last.source.end + at - last.result.end
                          : MIN(last.source.begin + at - last.result.begin, last.source.end));
    }
}
