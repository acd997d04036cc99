/* bpe_encode.c: text to words, through the added tokens, the normalizer and the pre-tokenizer. */
#include "text/unicode.h"
#include "tokenizer/bpe/bpe_merge.h"
#include "tokenizer/bpe/pattern.h"

struct bpe_encoder {
    struct arena arena;
    const struct bpe *bpe;
    struct matcher *matchers[MOST_STEPS];
    bool has_matchers;
    struct merger *merger;

    /* Of the call in progress. */
    struct arena scratch;
    struct token_sink sink;
    bool is_rest;
    bool is_at_start; /* of the request's text */
    struct error *err;
};

/* While a rewritten text is encoded, ends are counted in it; afterwards they are moved back. */
struct detour {
    struct rewrite rewrite;
    const char *origin;
    int first_end;
};

static struct detour detour_start(struct bpe_encoder *e, struct document text)
{
    return (struct detour){
        .rewrite = {.arena = &e->scratch, .source = text, .keeps_edits = e->sink.ends != NULL},
        .origin = e->sink.origin,
        .first_end = e->sink.ends ? e->sink.ends->count : 0};
}

static struct document detour_enter(struct bpe_encoder *e, struct detour *detour)
{
    struct document text = rewrite_finish(&detour->rewrite);

    e->sink.origin = text.text;
    return text;
}

static void detour_leave(struct bpe_encoder *e, const struct detour *detour)
{
    token_list *ends = e->sink.ends;

    e->sink.origin = detour->origin;
    if (!ends || ends->count == detour->first_end)
        return;
    rewrite_restore(&detour->rewrite, ends->at + detour->first_end,
                    ends->count - detour->first_end);
    for (int i = detour->first_end; i < ends->count; i++)
        ends->at[i] += (int32_t)(detour->rewrite.source.text - e->sink.origin);
}

/* Patterns look at `seen`, which is the text with stand-ins. */
struct piece {
    struct document text;
    const char *seen;
};

static struct piece piece_of(struct bpe_encoder *e, struct document text)
{
    return (struct piece){text, e->has_matchers ? unicode_with_stand_ins(&e->scratch, text).text
                                                : text.text};
}

static int split_piece(struct bpe_encoder *e, int level, struct piece piece);

/* Gives part of a piece to the step at `level`, or after the last step to the model. */
static inline int pass_to(struct bpe_encoder *e, int level, struct piece piece, int64_t begin,
                          int64_t end)
{
    struct document part = text_part(piece.text, begin, end);

    if (begin == end)
        return 0;
    if (level < e->bpe->splits.count)
        return split_piece(e, level, (struct piece){part, piece.seen + begin});
    e->is_at_start = false;
    return merger_add(e->merger, part, &e->sink, e->err);
}

/* Without a match, the empty range at the end. */
static int find_match(struct bpe_encoder *e, int level, struct piece piece, int64_t from,
                      struct range *match)
{
    struct document literal = e->bpe->splits.at[level].literal;
    int64_t size = piece.text.size;

    if (e->matchers[level])
        return matcher_find(e->matchers[level], (struct document){.text = piece.seen, .size = size},
                            from, match, e->err);

    int64_t at = literal.size ? text_find(piece.text, from, literal) : -1;
    *match = at < 0 ? (struct range){size, size} : (struct range){at, at + literal.size};
    return 0;
}

static int cut_piece(struct bpe_encoder *e, int level, struct piece piece)
{
    const struct split *split = &e->bpe->splits.at[level];

    for (int64_t done = 0, from = 0; done < piece.text.size;) {
        struct range match;

        TRY(find_match(e, level, piece, from, &match));
        if (split->cut == CUT_OUT_MATCHES) {
            e->is_at_start &= match.begin == done;
            done = match.begin;
        } else if (split->cut != CUT_AFTER) {
            TRY(pass_to(e, level + 1, piece, done, match.begin));
            done = match.begin;
        }
        if (split->cut != CUT_BEFORE) {
            TRY(pass_to(e, level + 1, piece, done, match.end));
            done = match.end;
        }
        from = match.end;
        if (range_size(match) == 0 && from < piece.text.size)
            utf8_next(piece.text, &from);
    }
    return 0;
}

static bool needs_prefix(const struct bpe_encoder *e, const struct split *split,
                         struct document text)
{
    if (split->prefix == PREFIX_NEVER || text.text[0] == ' ')
        return false;
    if (split->marker.size == 0)
        return true;
    return !text_starts_with(text, split->marker) &&
           (e->is_at_start ? !e->is_rest : split->prefix == PREFIX_ALWAYS);
}

static int split_piece(struct bpe_encoder *e, int level, struct piece piece)
{
    const struct split *split = &e->bpe->splits.at[level];
    bool is_prefixed = needs_prefix(e, split, piece.text);

    if (!is_prefixed && split->marker.size == 0)
        return cut_piece(e, level, piece);

    struct detour detour = detour_start(e, piece.text);
    if (is_prefixed)
        rewrite_replace(&detour.rewrite, (struct range){0, 0},
                        split->marker.size ? split->marker : text_of(" "));
    if (split->marker.size)
        rewrite_replace_all(&detour.rewrite, text_of(" "), split->marker);
    TRY(cut_piece(e, level, piece_of(e, detour_enter(e, &detour))));
    detour_leave(e, &detour);
    return 0;
}

void normalizer_apply(const struct normalizer *normalizer, struct rewrite *rewrite)
{
    if (normalizer->kind == NORMALIZE_NFC)
        unicode_nfc(rewrite);
    else if (normalizer->kind == NORMALIZE_PREPEND)
        rewrite_replace(rewrite, (struct range){0, 0}, normalizer->to);
    else
        rewrite_replace_all(rewrite, normalizer->from, normalizer->to);
}

static int cut_at_added(struct bpe_encoder *e, bool is_normalized, struct document text);

static int normalize(struct bpe_encoder *e, int level, struct document text)
{
    if (level == e->bpe->normalizers.count)
        return cut_at_added(e, true, text);

    const struct normalizer *normalizer = &e->bpe->normalizers.at[level];
    struct detour detour = detour_start(e, text);
    if (normalizer->kind != NORMALIZE_PREPEND || !(e->is_rest && e->is_at_start))
        normalizer_apply(normalizer, &detour.rewrite);
    TRY(normalize(e, level + 1, detour_enter(e, &detour)));
    detour_leave(e, &detour);
    return 0;
}

static struct document without_end_space(struct document text)
{
    for (int64_t at = text.size; at > 0 && unicode_is_space(utf8_previous(text, &at));)
        text.size = at;
    return text;
}

static int64_t skip_space(struct document text, int64_t from)
{
    for (int64_t at = from; at < text.size && unicode_is_space(utf8_next(text, &at));)
        from = at;
    return from;
}

static int cut_at_added(struct bpe_encoder *e, bool is_normalized, struct document text)
{
    for (int64_t done = 0, at = 0; done < text.size;) {
        const struct added_token *token = added_find(&e->bpe->added[is_normalized], text, &at);
        struct document gap = text_part(text, MIN(done, at), at);

        if (token && token->lstrip)
            gap = without_end_space(gap);
        if (gap.size > 0)
            TRY(is_normalized ? pass_to(e, 0, piece_of(e, gap), 0, gap.size)
                              : normalize(e, 0, gap));
        if (!token)
            break;
        at += token->text.size;
        done = token->rstrip ? skip_space(text, MAX(at, done)) : at;
        sink_add(&e->sink, token->id, text.text + done);
        e->is_at_start = false;
    }
    return 0;
}

int bpe_encode(struct bpe_encoder *e, struct bpe_request request, struct error *err)
{
    token_list *ends = request.ends;
    int first = ends ? ends->count : 0;

    e->sink = (struct token_sink){
        .arena = request.arena, .ids = request.ids, .ends = ends, .origin = request.text.text};
    e->is_rest = request.is_rest;
    e->is_at_start = true;
    e->err = err;
    for (int i = 0; i < e->bpe->splits.count; i++)
        if (e->matchers[i])
            matcher_renew(e->matchers[i]);

    int status = cut_at_added(e, false, request.text);
    /* A token of white space may lie within what the one before it has stripped. */
    for (int i = first + 1; ends && i < ends->count; i++)
        ends->at[i] = MAX(ends->at[i], ends->at[i - 1]);
    arena_free(&e->scratch);
    return status;
}

struct bpe_encoder *bpe_encoder_open(const struct bpe *bpe)
{
    struct arena arena = {0};
    struct bpe_encoder *e = NEW(&arena, struct bpe_encoder);

    *e = (struct bpe_encoder){.arena = arena, .bpe = bpe};
    e->merger = merger_open(&e->arena, bpe);
    EACH (split, bpe->splits)
        if (split.pattern) {
            e->matchers[split_index] = matcher_open(&e->arena, split.pattern);
            e->has_matchers = true;
        }
    return e;
}

void bpe_encoder_close(struct bpe_encoder *encoder)
{
    struct arena arena = encoder->arena;

    for (int i = 0; i < MOST_STEPS; i++)
        if (encoder->matchers[i])
            matcher_close(encoder->matchers[i]);
    arena_free(&arena);
}
