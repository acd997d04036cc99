/* corpus.c: reads a round of text, cuts it into chunks, and encodes those side by side. */
#include "corpus/corpus.h"

#include <omp.h>
#include <unistd.h>

#include "corpus/text_file.h"

enum { CHUNK_BYTES = 64 * 1024, CHUNKS_PER_THREAD = 8, MOST_THREADS = 128 };

struct row_end {
    int end; /* in the chunk's ids */
    int line;
    struct row_outcome outcome;
};

struct chunk {
    struct document text;
    struct loc start;
    bool is_first, is_last;
    struct arena arena;
    token_list ids;
    LIST(struct row_end) rows;
    int status;
    struct error err;
};

typedef LIST(struct chunk) chunk_list;

struct reading {
    struct corpus *corpus;
    struct text_file file;
    bool is_jsonl;
    struct passage_sink sink;
    struct row_counts *counts;
    struct error *err;
    int64_t line;   /* of the first pending byte */
    bool has_begun; /* a chunk has been cut */
};

static struct loc place_at(const char *path, int64_t line)
{
    return (struct loc){path, (int)MIN(line, INT32_MAX - MOST_TEXT_BYTES * 4)};
}

/* The first place from `from` on where a chunk may end, or -1 if the text shows none. */
static int64_t find_cut(const struct reading *r, struct document text, int64_t from)
{
    if (from + 4 >= text.size)
        return -1;
    if (r->is_jsonl) {
        int64_t newline = text_find(text, from, text_of("\n"));

        return newline < 0 ? -1 : newline + 1;
    }
    return encoder_find_cut(r->corpus->encoders, text, from);
}

/* Gives the number of pending bytes that they take. */
static int64_t cut_chunks(struct arena *arena, struct reading *r, chunk_list *chunks)
{
    struct document text = text_of_bytes(r->corpus->pending);
    int64_t done = 0;

    while (done < text.size) {
        int64_t cut = find_cut(r, text, done + CHUNK_BYTES);

        if (cut < 0 && r->file.at < r->file.size)
            break;

        struct document part = text_part(text, done, cut < 0 ? text.size : cut);
        PUSH(arena, *chunks,
             (struct chunk){part, place_at(r->file.path, r->line), !r->has_begun, cut < 0});
        r->line += text_count(part, text_of("\n"));
        r->has_begun = true;
        done += part.size;
    }
    return done;
}

static int encode_text(const struct recipe *recipe, struct encoder *encoder, struct chunk *c)
{
    if (c->is_first)
        encoder_add_before(&c->arena, encoder, &c->ids);
    if ((c->is_first ? encoder_add : encoder_add_rest)(&c->arena, encoder, c->text, &c->ids,
                                                       &c->err) != 0)
        return encoder_place_error(encoder, c->text, c->start, &c->err);
    if (c->is_last)
        recipe_end_file(&c->arena, recipe, &c->ids);
    return 0;
}

static int encode_rows(const struct recipe *recipe, struct encoder *encoder, struct chunk *c)
{
    struct loc loc = c->start;

    for (int64_t at = 0, end; at < c->text.size; at = end + 1, loc.line++) {
        struct row_outcome outcome;

        end = text_find(c->text, at, text_of("\n"));
        end = end < 0 ? c->text.size : end;
        if (row_encode(&c->arena, recipe, encoder, text_part(c->text, at, end), &c->ids, &outcome,
                       &c->err) != 0)
            return FAIL(&c->err, loc, "%s", c->err.message);
        PUSH(&c->arena, c->rows, (struct row_end){c->ids.count, loc.line, outcome});
    }
    return 0;
}

static int deliver(struct reading *r, const struct chunk *chunk)
{
    int64_t *counts = r->counts->of;
    int begin = 0;

    if (chunk->status != 0) {
        *r->err = chunk->err;
        return -1;
    }
    if (!r->is_jsonl) {
        counts[ROW_DOCUMENT] += chunk->is_last;
        return r->sink.take(
            r->sink.owner, (struct passage){chunk->ids.at, chunk->ids.count, false, chunk->is_last},
            r->err);
    }
    EACH (row, chunk->rows) {
        tally_row(r->counts, row.outcome);
        if (counts[ROW_DOCUMENT] && tally_examples(r->counts))
            return FAIL(r->err, place_at(r->file.path, row.line),
                        "this row is %s, unlike those before it; keep documents and examples in "
                        "separate files, and mix those by weight",
                        row.outcome.kind == ROW_DOCUMENT ? "a document" : "an example");
        if (row.outcome.kind != ROW_SKIPPED)
            TRY(r->sink.take(r->sink.owner,
                             (struct passage){chunk->ids.at + begin, row.end - begin,
                                              row.outcome.kind != ROW_DOCUMENT, true},
                             r->err));
        begin = row.end;
    }
    return 0;
}

static int run_round(struct reading *r)
{
    struct corpus *corpus = r->corpus;
    struct arena arena = {0};
    chunk_list chunks = {0};
    int64_t taken = cut_chunks(&arena, r, &chunks);
    int status = 0;

#pragma omp parallel for schedule(dynamic) num_threads(corpus->threads) if (chunks.count > 1)
    for (int i = 0; i < chunks.count; i++)
        chunks.at[i].status = (r->is_jsonl ? encode_rows : encode_text)(
            &corpus->recipe, &corpus->encoders[omp_get_thread_num()], &chunks.at[i]);
    for (int i = 0; i < chunks.count; i++) {
        if (status == 0)
            status = deliver(r, &chunks.at[i]);
        arena_free(&chunks.at[i].arena);
    }
    arena_free(&arena);
    corpus->pending.count -= (int)taken;
    memmove(corpus->pending.at, corpus->pending.at + taken, (size_t)corpus->pending.count);
    return status;
}

static int read_rounds(struct reading *r)
{
    struct corpus *corpus = r->corpus;
    int64_t round = (int64_t)corpus->threads * CHUNKS_PER_THREAD * CHUNK_BYTES;

    corpus->pending.count = 0;
    while (r->file.at < r->file.size) {
        int64_t before = r->file.at;

        if (corpus->pending.count >= MOST_TEXT_BYTES)
            return FAIL(r->err, place_at(r->file.path, r->line),
                        "over %s pass without the end of a %s; split it",
                        format_bytes(MOST_TEXT_BYTES).text, r->is_jsonl ? "line" : "word");
        TRY(text_file_read(&corpus->arena, &r->file, MAX(round, corpus->pending.count),
                           &corpus->pending, r->err));
        TRY(run_round(r));
        corpus->progress->done += TOKENIZING_WORK * (r->file.at - before);
    }
    return 0;
}

int corpus_read(struct corpus *corpus, const char *path, struct loc named_at,
                enum data_format format, struct passage_sink sink, struct row_counts *counts,
                struct error *err)
{
    struct reading reading = {corpus, {0}, format_has_rows(format), sink, counts, err, .line = 1};

    if (!corpus->encoders) {
        corpus->threads = MIN(corpus->threads, MOST_THREADS);
        corpus->encoders = NEW_ARRAY(&corpus->arena, struct encoder, corpus->threads);
        for (int i = 0; i < corpus->threads; i++)
            corpus->encoders[i].tokenizer = corpus->recipe.tokenizer;
    }
    *counts = (struct row_counts){{0}};
    TRY(text_file_open(path, named_at, &reading.file, err));

    int status = read_rounds(&reading);
    close(reading.file.fd);
    return status;
}

void corpus_close(struct corpus *corpus)
{
    for (int i = 0; corpus->encoders && i < corpus->threads; i++)
        encoder_close(&corpus->encoders[i]);
    arena_free(&corpus->arena);
    corpus->encoders = NULL;
    corpus->pending = (byte_list){0};
}
