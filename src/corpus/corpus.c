/* corpus.c: reads a round of chunks, encodes them side by side, and delivers their ids in order. */
#include "corpus/corpus.h"

#include <omp.h>

#include "readers/row_reader.h"
#include "readers/text_file.h"

enum { CHUNK_BYTES = 64 * 1024, CHUNKS_PER_THREAD = 8, MOST_THREADS = 128 };

struct chunk_row {
    struct raw_row raw;
    struct row_outcome outcome;
    int end; /* in the chunk's ids */
};

/* Some rows, or a part of a text. */
struct chunk {
    struct arena arena;
    LIST(struct chunk_row) rows;
    struct document text;
    struct loc start;
    bool is_first, is_last; /* of the text */
    token_list ids;
    int status;
    struct error err;
};

struct reading {
    struct corpus *corpus;
    struct row_reader *rows; /* NULL for text */
    struct text_file file;   /* for text */
    struct passage_sink sink;
    struct row_counts *counts;
    struct error *err;

    LIST(struct chunk) chunks; /* of the round */
    bool has_begun, has_ended;
};

static int64_t round_bytes(const struct reading *r)
{
    return (int64_t)r->corpus->threads * CHUNKS_PER_THREAD * CHUNK_BYTES;
}

/* The first place from `from` on where a chunk may end, or -1 if the text shows none. */
static int64_t find_cut(const struct reading *r, struct document text, int64_t from)
{
    return from + 4 >= text.size ? -1 : encoder_find_cut(r->corpus->encoders, text, from);
}

static int read_text_round(struct arena *arena, struct reading *r)
{
    struct text_file *file = &r->file;

    if (!file->has_ended)
        TRY(text_file_widen(file, round_bytes(r), "word; split it", r->err));
    for (struct document text; (text = text_file_window(file)).size > 0; r->has_begun = true) {
        int64_t cut = find_cut(r, text, CHUNK_BYTES);

        if (cut < 0 && !file->has_ended)
            break;
        text.size = cut < 0 ? text.size : cut;
        PUSH(arena, r->chunks,
             (struct chunk){.text = text,
                            .start = text_file_place(file, 0),
                            .is_first = !r->has_begun,
                            .is_last = cut < 0});
        text_file_take(file, text.size);
    }
    r->has_ended = file->has_ended;
    return 0;
}

/* Adds the memory that the rows take to *bytes. */
static int read_chunk_of_rows(struct reading *r, struct chunk *c, int64_t *bytes)
{
    for (int64_t most = *bytes + CHUNK_BYTES; *bytes < most;) {
        struct raw_row row;

        TRY(r->rows->next(r->rows, &row, r->err));
        r->has_ended = !row.json.text;
        if (r->has_ended)
            break;
        row.json.text = arena_strndup(&c->arena, row.json.text, (size_t)row.json.size);
        PUSH(&c->arena, c->rows, (struct chunk_row){.raw = row});
        *bytes += row.json.size + (int64_t)sizeof *c->rows.at;
    }
    return 0;
}

static int read_round_of_rows(struct arena *arena, struct reading *r)
{
    for (int64_t bytes = 0; bytes < round_bytes(r) && !r->has_ended;) {
        PUSH(arena, r->chunks, (struct chunk){0});
        TRY(read_chunk_of_rows(r, &r->chunks.at[r->chunks.count - 1], &bytes));
    }
    return 0;
}

static int encode_text(const struct corpus *corpus, struct encoder *encoder, struct chunk *c)
{
    TRY(progress_check(corpus->progress, &c->err));
    if ((c->is_first
             ? recipe_begin_file(&c->arena, &corpus->recipe, encoder, c->text, &c->ids, &c->err)
             : encoder_add_rest(&c->arena, encoder, c->text, &c->ids, &c->err)) != 0)
        return encoder_place_error(encoder, c->text, c->start, &c->err);
    if (c->is_last)
        recipe_end_file(&c->arena, &corpus->recipe, &c->ids);
    return 0;
}

static int encode_rows(const struct corpus *corpus, struct encoder *encoder, struct chunk *c)
{
    for (int i = 0; i < c->rows.count; i++) {
        struct chunk_row *row = &c->rows.at[i];

        TRY(progress_check(corpus->progress, &c->err));
        if (row_encode(&c->arena, &corpus->recipe, encoder, row->raw.json, &c->ids, &row->outcome,
                       &c->err) != 0)
            return raw_row_refuse(row->raw, recipe_keys(&c->arena, &corpus->recipe), &c->err);
        row->end = c->ids.count;
    }
    return 0;
}

static int deliver_ids(struct reading *r, const int32_t *ids, int count, bool is_example)
{
    struct passage passage = {
        .ids = ids, .count = count, .is_example = is_example, .is_last = true};

    return r->sink.take(r->sink.owner, passage, r->err);
}

static int deliver_rows(struct reading *r, const struct chunk *chunk)
{
    int begin = 0;

    EACH (row, chunk->rows) {
        bool is_document = row.outcome.kind == ROW_DOCUMENT;

        tally_row(r->counts, row.outcome);
        if (r->counts->of[ROW_DOCUMENT] && tally_examples(r->counts)) {
            (void)FAIL(r->err, NOWHERE,
                       "this row is %s, unlike those before it; keep documents and examples in "
                       "separate files, and mix those by weight",
                       is_document ? "a document" : "an example");
            return row_place_error(row.raw.place, r->err);
        }
        if (row.outcome.chosen_ids)
            TRY(deliver_ids(r, chunk->ids.at + begin, row.outcome.chosen_ids, true));
        begin += row.outcome.chosen_ids;
        if (row.outcome.kind != ROW_SKIPPED)
            TRY(deliver_ids(r, chunk->ids.at + begin, row.end - begin, !is_document));
        begin = row.end;
    }
    return 0;
}

static int deliver(struct reading *r, const struct chunk *chunk)
{
    if (chunk->status != 0) {
        *r->err = chunk->err;
        return -1;
    }
    if (r->rows)
        return deliver_rows(r, chunk);
    r->counts->of[ROW_DOCUMENT] += chunk->is_last;
    return r->sink.take(r->sink.owner,
                        (struct passage){.ids = chunk->ids.at,
                                         .count = chunk->ids.count,
                                         .is_last = chunk->is_last},
                        r->err);
}

/* What was read before a failure is still encoded, so that the file's first fault is reported. */
static int run_round(struct reading *r)
{
    struct corpus *corpus = r->corpus;
    struct arena arena = {0};
    int read_status = (r->rows ? read_round_of_rows : read_text_round)(&arena, r), status = 0;
    struct chunk *chunks = r->chunks.at;

#pragma omp parallel for schedule(dynamic) num_threads(corpus->threads) if (r->chunks.count > 1)
    for (int i = 0; i < r->chunks.count; i++)
        chunks[i].status = (r->rows ? encode_rows : encode_text)(
            corpus, &corpus->encoders[omp_get_thread_num()], &chunks[i]);
    for (int i = 0; i < r->chunks.count; i++) {
        if (status == 0)
            status = deliver(r, &chunks[i]);
        arena_free(&chunks[i].arena);
    }
    arena_free(&arena);
    memset(&r->chunks, 0, sizeof r->chunks);
    return status != 0 ? status : read_status;
}

static int run_rounds(struct reading *r)
{
    struct data_progress *progress = r->corpus->progress;

    for (int64_t start = progress->done; !r->has_ended;) {
        TRY(run_round(r));
        progress->done =
            start + TOKENIZING_WORK * (r->rows ? r->rows->bytes_done : r->file.bytes.at);
    }
    if (r->rows)
        r->counts->of[ROW_SKIPPED] += r->rows->blank_rows;
    return 0;
}

int corpus_read(struct corpus *corpus, const char *path, struct loc named_at,
                enum data_format format, struct passage_sink sink, struct row_counts *counts,
                struct error *err)
{
    struct reading r = {.corpus = corpus, .sink = sink, .counts = counts, .err = err};
    struct arena arena = {0};

    if (!corpus->encoders) {
        corpus->threads = MIN(corpus->threads, MOST_THREADS);
        corpus->encoders = NEW_ARRAY(&corpus->arena, struct encoder, corpus->threads);
        for (int i = 0; i < corpus->threads; i++)
            corpus->encoders[i].tokenizer = corpus->recipe.tokenizer;
    }
    *counts = (struct row_counts){0};

    int status = format_has_rows(format)
                     ? row_reader_open(&arena, path, named_at, format,
                                       recipe_keys(&arena, &corpus->recipe), &r.rows, err)
                     : text_file_open(path, named_at, FORMAT_TEXT, &r.file, err);
    if (status == 0)
        status = run_rounds(&r);
    if (r.rows)
        r.rows->close(r.rows);
    else
        text_file_close(&r.file);
    arena_free(&arena);
    return status;
}

enum row_shape corpus_first_shape(const char *path, enum data_format format, column_list columns)
{
    struct arena arena = {0};
    struct row_reader *rows;
    struct raw_row row;
    struct error fault;
    enum row_shape shape = SHAPE_EMPTY;
    int status = row_reader_open(&arena, path, NOWHERE, format, columns_keys(&arena, columns),
                                 &rows, &fault);

    while (status == 0 && shape == SHAPE_EMPTY && rows->next(rows, &row, &fault) == 0 &&
           row.json.text) {
        json_t *members = json_parse(row.json, &(json_error_t){0});

        shape = row_find_shape(members, columns, &(struct row_outcome){0});
        json_decref(members);
    }
    rows->close(rows);
    arena_free(&arena);
    return shape;
}

void corpus_close(struct corpus *corpus)
{
    for (int i = 0; corpus->encoders && i < corpus->threads; i++)
        encoder_close(&corpus->encoders[i]);
    arena_free(&corpus->arena);
    corpus->encoders = NULL;
}
