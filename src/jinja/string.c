/* string.c: joining, cutting and mapping strings, together with their spans. */
#include "jinja/string.h"

#include "text/unicode.h"

/* A list that doubles in an arena leaves its older copies there. */
enum { GROWTH = 4 };

const struct string empty_string = {.text = {.text = ""}};

static const struct text_span own_text = {.turn = NO_MESSAGE, .message = NO_MESSAGE};

static const struct string *with_origin(struct arena *arena, struct document text,
                                        struct text_span origin)
{
    origin.end = origin.to = (int32_t)text.size;

    struct string string = {
        .text = text, .spans = arena_copy(arena, &origin, 1, sizeof origin), .span_count = 1};
    return arena_copy(arena, &string, 1, sizeof string);
}

const struct string *string_literal(struct arena *arena, struct document text)
{
    return text.size ? with_origin(arena, text, own_text) : &empty_string;
}

const struct string *string_of_datum(struct rendering *r, struct document text,
                                     struct text_span origin)
{
    return rendering_reserve(r, sizeof(struct string) + sizeof origin)
               ? with_origin(r->arena, text, origin)
               : &empty_string;
}

const struct string *string_of(struct rendering *r, struct document text)
{
    return text.size ? string_of_datum(r, text, own_text) : &empty_string;
}

void builder_add(struct rendering *r, struct builder *builder, const struct string *string)
{
    int32_t start = builder->text.count;

    if (!rendering_reserve(r, GROWTH * (string->text.size +
                                        string->span_count * (int64_t)sizeof(struct text_span))))
        return;
    bytes_add(r->arena, &builder->text, string->text.text, string->text.size);
    for (int i = 0; i < string->span_count; i++) {
        struct text_span span = string->spans[i];

        span.end += start;
        span.turn = span.turn == NO_MESSAGE ? r->turn : span.turn;
        PUSH(r->arena, builder->spans, span);
    }
}

void builder_add_text(struct rendering *r, struct builder *builder, struct document text)
{
    struct text_span span = own_text;

    span.end = (int32_t)text.size;
    builder_add(r, builder,
                &(struct string){.text = text, .spans = &span, .span_count = text.size > 0});
}

static const struct string *view_of(struct rendering *r, const struct builder *builder,
                                    struct builder *store)
{
    return KEEP(r, struct string, .text = text_of_bytes(builder->text), .spans = builder->spans.at,
                .span_count = builder->spans.count, .store = store);
}

const struct string *builder_finish(struct rendering *r, const struct builder *builder)
{
    return view_of(r, builder, NULL);
}

/* Appending in place keeps `text = text + more` linear over a whole conversation. */
const struct string *string_concat(struct rendering *r, const struct string *a,
                                   const struct string *b)
{
    struct builder *store = a->store;

    if (!store || store->spans.count != a->span_count) {
        store = KEEP(r, struct builder, .text = {0});
        builder_add(r, store, a);
    }
    builder_add(r, store, b);
    return view_of(r, store, store);
}

/* The first span that ends at or after the byte. */
static int span_reaching(const struct string *s, int64_t byte)
{
    int low = 0, high = s->span_count - 1;

    while (low < high) {
        int middle = (low + high) / 2;

        if (s->spans[middle].end < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct string *string_part(struct rendering *r, const struct string *s, int64_t begin,
                                 int64_t end)
{
    if (begin == 0 && end == s->text.size)
        return s;

    int first = span_reaching(s, MIN(begin + 1, end));
    int count = span_reaching(s, end) - first + 1;
    if (!rendering_reserve(r, count * (int64_t)sizeof(struct text_span)))
        return &empty_string;

    struct text_span *spans = arena_copy(r->arena, s->spans + first, count, sizeof *spans);
    for (int i = 0; i < count; i++) {
        struct range whole = {span_start(s->spans, first + i), spans[i].end};
        struct range kept = {MAX(whole.begin, begin), MIN(whole.end, end)};

        if (range_size(whole) == spans[i].to - spans[i].from) { /* else it has been rewritten */
            spans[i].from += (int32_t)(kept.begin - whole.begin);
            spans[i].to -= (int32_t)(whole.end - kept.end);
        }
        spans[i].end = (int32_t)(kept.end - begin);
    }
    return KEEP(r, struct string, .text = text_part(s->text, begin, end), .spans = spans,
                .span_count = count);
}

const struct string *string_map(struct rendering *r, const struct string *s, character_map *map,
                                void *state)
{
    if (!rendering_step(r, s->text.size) ||
        !rendering_reserve(r, s->text.size + s->span_count * (int64_t)sizeof(struct text_span)))
        return &empty_string;

    struct text_span *spans = arena_copy(r->arena, s->spans, s->span_count, sizeof *spans);
    byte_list out = {0};
    int64_t at = 0;
    bytes_room(r->arena, &out, s->text.size);
    for (int i = 0; i < s->span_count; i++) {
        while (at < s->spans[i].end && !r->failed) {
            int32_t code = utf8_next(s->text, &at), capacity = out.capacity;

            map(r->arena, &out, code, text_part(s->text, at, s->text.size), state);
            if (out.capacity != capacity)
                rendering_reserve(r, 2 * (int64_t)out.capacity);
        }
        spans[i].end = out.count;
    }
    return KEEP(r, struct string, .text = text_of_bytes(out), .spans = spans,
                .span_count = s->span_count);
}

static bool starts_character(char byte)
{
    return (byte & 0xC0) != 0x80;
}

int64_t string_length(struct rendering *r, struct document text)
{
    int64_t length = 0;

    rendering_scan(r, text);
    for (int64_t at = 0; at < text.size; at++)
        length += starts_character(text.text[at]);
    return length;
}

int64_t string_offset(struct rendering *r, struct document text, int64_t index)
{
    int64_t at = 0;

    while (at < text.size && !(starts_character(text.text[at]) && index-- == 0))
        at++;
    rendering_scan(r, text_part(text, 0, at));
    return at;
}

bool is_python_space(int32_t code)
{
    return unicode_is_space(code) || (code >= 0x1C && code <= 0x1F);
}
