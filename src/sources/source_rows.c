/* source_rows.c: each row gives examples: its own, a question's choices, or a document's parts. */
#include "sources/source_rows.h"

#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "corpus/corpus.h"
#include "readers/row_reader.h"
#include "sources/question.h"
#include "sources/source_text.h"
#include "text/unicode.h"

struct listing {
    struct arena *arena;
    struct arena scratch, of_row;
    struct source *source;
    struct data_file *file;
    struct corpus *corpus;
    struct encoder encoder;
    int fd;
    struct cache_header header;
    LIST(struct example) examples;
    bool is_unwanted;
    struct error *err;
};

static int add_example(struct listing *l, const int32_t *ids, int count)
{
    struct cache_header *header = &l->header;
    struct example example = cache_count_ids(header, ids, count);
    int64_t bytes = count * header->width;

    header->checksum = XXH3_64bits_withSeed(ids, (size_t)bytes, header->checksum);
    PUSH(&l->scratch, l->examples, example);
    return file_write_all(l->fd, l->file->path, ids, bytes, l->err);
}

static int add_question(struct listing *l, json_t *members, struct listed_row *row)
{
    struct question question;

    if (!row_is_question(members, &l->corpus->recipe))
        return FAIL(l->err, NOWHERE,
                    "this row is not multiple choice, unlike those before it; each needs "
                    "\"prompt\", \"choices\" and \"answer\"");
    if (l->source->is_paired)
        return FAIL(l->err, NOWHERE,
                    "multiple choice cannot be scored beside preference pairs; score it alone");
    TRY(question_encode(&l->of_row, &l->corpus->recipe, &l->encoder, members, l->source->seq_len,
                        &question, l->err));
    EACH (ids, question.choices)
        TRY(add_example(l, ids.at, ids.count));
    row->answer = question.answer;
    row->characters =
        arena_copy(l->arena, question.characters, question.choices.count, sizeof(int64_t));
    l->header.rows.of[ROW_COMPLETION] += question.choices.count;
    l->file->cut_prompts += question.is_cut;
    return 0;
}

/* Every token of it is a target, in parts of seq_len that do not see each other. */
static int add_document(struct listing *l, token_list own)
{
    int32_t opening = recipe_opening_token(&l->corpus->recipe);
    token_list ids = {0};

    ids_add(&l->of_row, &ids, &opening, opening != NO_TOKEN && own.at[0] != opening);
    ids_add(&l->of_row, &ids, own.at, own.count);
    for (int i = 1; i < ids.count; i++)
        ids.at[i] |= ANSWER_BIT;
    for (int64_t at = 0; at + 1 < ids.count; at += l->source->seq_len) {
        TRY(add_example(l, ids.at + at, (int)MIN(ids.count - at, l->source->seq_len + 1)));
        l->header.rows.of[ROW_COMPLETION]++;
    }
    return 0;
}

static int add_plain_row(struct listing *l, struct document json)
{
    struct row_outcome outcome;
    token_list ids = {0};

    TRY(row_encode(&l->of_row, &l->corpus->recipe, &l->encoder, json, &ids, &outcome, l->err));
    if (outcome.kind == ROW_DOCUMENT) {
        l->is_unwanted = l->source->listing < LISTING_DOCUMENTS;
        l->header.rows.columns |= outcome.columns;
        return add_document(l, ids);
    }
    tally_row(&l->header.rows, outcome);
    if (outcome.chosen_ids)
        TRY(add_example(l, ids.at, outcome.chosen_ids));
    if (outcome.kind == ROW_SKIPPED)
        return 0;
    return add_example(l, ids.at + outcome.chosen_ids, ids.count - outcome.chosen_ids);
}

static json_t *parse_row(struct raw_row raw)
{
    return json_parse(utf8_without_mark(raw.json), &(json_error_t){0});
}

static bool is_question(struct raw_row raw, const struct recipe *recipe)
{
    json_t *members = parse_row(raw);
    bool found = row_is_question(members, recipe);

    json_decref(members);
    return found;
}

static void judge_first_row(struct data_file *file, struct raw_row raw, const struct recipe *recipe)
{
    json_t *members = parse_row(raw);

    file->has_questions = is_question(raw, recipe);
    file->has_unread_choices =
        !file->has_questions && json_given(members, "choices") && json_given(members, "answer");
    json_decref(members);
}

/* row_encode tells of broken JSON. */
static int add_row(struct listing *l, struct raw_row raw, int64_t number)
{
    struct listed_row row = {.path = l->file->path, .number = number};
    json_t *members = l->file->has_questions ? parse_row(raw) : NULL;

    row.units.begin = l->source->units.end + tally_examples(&l->header.rows);

    int status = members ? add_question(l, members, &row) : add_plain_row(l, raw.json);
    json_decref(members);
    arena_free(&l->of_row);
    row.units.end = l->source->units.end + tally_examples(&l->header.rows);
    PUSH(l->arena, l->source->listed, row);
    return status;
}

static int read_all(struct listing *l, struct row_reader *reader, name_list keys)
{
    for (int64_t number = 1; !l->is_unwanted; number++) {
        struct raw_row raw;

        TRY(progress_check(l->corpus->progress, l->err));
        TRY(reader->next(reader, &raw, l->err));
        if (!raw.json.text)
            break;
        if (number == 1)
            judge_first_row(l->file, raw, &l->corpus->recipe);
        l->is_unwanted = !l->file->has_questions && l->source->listing == LISTING_QUESTIONS;
        if (!l->is_unwanted && add_row(l, raw, number) != 0)
            return raw_row_refuse(raw, keys, l->err);
    }
    l->is_unwanted |= l->examples.count == 0;
    return 0;
}

static int write_entry(struct listing *l)
{
    const struct data_file *file = l->file;
    name_list keys = recipe_keys(&l->scratch, &l->corpus->recipe);
    struct row_reader *reader;

    TRY(file_write_all(l->fd, l->file->path, &l->header, sizeof l->header, l->err));

    int status = row_reader_open(&l->scratch, file->path, file->named_at, file->format, keys,
                                 &reader, l->err);
    if (status == 0)
        status = read_all(l, reader, keys);
    reader->close(reader);
    TRY(status);
    return file_write_all(l->fd, l->file->path, l->examples.at,
                          l->examples.count * (int64_t)sizeof *l->examples.at, l->err);
}

static void close_descriptor(void *fd)
{
    close(*(int *)fd);
}

int source_list_rows(struct arena *arena, struct source *source, struct data_file *file,
                     struct corpus *corpus, struct error *err)
{
    struct listing l = {.arena = arena,
                        .source = source,
                        .file = file,
                        .corpus = corpus,
                        .encoder = {.tokenizer = corpus->recipe.tokenizer},
                        .fd = memfd_create("rows", MFD_CLOEXEC),
                        .header = {.width = sizeof(int32_t)},
                        .err = err};
    int listed_before = source->listed.count;

    if (l.fd < 0)
        return FAIL_SYSTEM(err, "read", file->path);

    int status = write_entry(&l);
    encoder_close(&l.encoder);
    arena_free(&l.scratch);
    if (status != 0 || l.is_unwanted) {
        source->listed.count = listed_before;
        close(l.fd);
        return status;
    }
    arena_on_free(arena, close_descriptor, arena_copy(arena, &l.fd, 1, sizeof l.fd));
    file->cached = (struct cache_entry){.path = arena_printf(arena, "/proc/self/fd/%d", l.fd),
                                        .header = l.header};
    file->layout = cached_layout(&l.header);
    return 0;
}

bool file_has_questions(const struct data_file *file, const struct config *config)
{
    struct arena arena = {0};
    struct recipe recipe = {0};
    struct row_reader *reader;
    struct raw_row raw;
    struct error fault;

    if (!format_has_rows(file->format))
        return false;
    if (config->data.columns)
        columns_read(&arena, config->data.columns, &recipe.columns, &fault);

    bool found = row_reader_open(&arena, file->path, NOWHERE, file->format,
                                 recipe_keys(&arena, &recipe), &reader, &fault) == 0 &&
                 reader->next(reader, &raw, &fault) == 0 && raw.json.text &&
                 is_question(raw, &recipe);
    reader->close(reader);
    arena_free(&arena);
    return found;
}
