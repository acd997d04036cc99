/* test_corpus.c: text, JSONL and other trainers' token files, from the file to the samples. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "corpus/corpus.h"
#include "os/file.h"
#include "unit/unit.h"

#define WRITE(f, name, text) fixture_write(f, name, text, sizeof(text) - 1)

static const char *bpe_folder(struct fixture *f)
{
    return path_join(&f->arena, getenv("SOURCE") ? getenv("SOURCE") : ".", "tests/cases/tokenizer");
}

static const char *with_file(struct fixture *f, const char *path, const char *settings)
{
    return arena_printf(&f->arena, "data.train=%s data.shuffle=false %s", path, settings);
}

static struct dataset *open_file(struct fixture *f, const char *path, const char *settings)
{
    const struct config *config = MUST(fixture_config(f, small_gpt2, with_file(f, path, settings)));
    struct dataset *dataset = NEW(&f->arena, struct dataset);

    return dataset_open(&f->arena, config, NULL, &(struct data_progress){0}, dataset, &f->err)
               ? NULL
               : dataset;
}

static int32_t *sample_ids(struct fixture *f, const struct dataset *d, int64_t sample,
                           enum input_role role)
{
    struct box box = {2, {{0, 1}, {0, d->spec.seq_len}}};
    int32_t *ids = NEW_ARRAY(&f->arena, int32_t, d->spec.seq_len);
    struct reader reader = {0};
    int status = source_read(&reader, d->train.at, sample, &(struct data_input){.role = role}, box,
                             ids, &f->err);

    reader_close(&reader);
    return status ? NULL : ids;
}

/* Of a stream of bytes. */
static void assert_stream(struct fixture *f, struct dataset *d, const char *text)
{
    int64_t size = (int64_t)strlen(text);

    assert_int_equal(MUST(d)->train.at[0].units.end, size);
    d->spec.seq_len = size;

    const int32_t *ids = MUST(sample_ids(f, d, 0, INPUT_TOKENS));
    for (int64_t i = 0; i < size; i++)
        assert_int_equal(ids[i], (uint8_t)text[i]);
}

static bool noted(struct fixture *f, const struct dataset *d, const char *text)
{
    return strstr(join_texts(&f->arena, d->notices, "\n"), text) != NULL;
}

TEST(jsonl_is_read_as_people_save_it_and_skips_are_counted)
{
    const char *path =
        WRITE(f, "a.jsonl",
              "\xef\xbb\xbf{\"text\": \"one\", \"id\": 123456789012345678901234}\r\n"
              " \r\n{\"text\": null}\n{\"text\": \"\"}\r\n{\"text\": \"a\u2028b\\n\"}");
    struct dataset *d = MUST(open_file(f, path, ""));

    assert_true(noted(f, d, "skipped 3 lines"));
    assert_stream(f, d, "one\na\u2028b\n\n");
    path = WRITE(f, "b.jsonl", "{\"text\": \"12345678\", \"body\": \"abcdefgh\"}\n");
    assert_stream(f, open_file(f, path, ""), "12345678\n");
    assert_stream(f, open_file(f, path, "data.field=body"), "abcdefgh\n");
    assert_int_equal(MUST(open_file(f, path, "data.field=body data.tokenizer=chars"))->spec.vocab,
                     9);
}

TEST(text_with_a_mark_or_in_utf16_gives_the_same_ids)
{
    enum { EMOJI = 300000 }; /* so that a piece ends within a pair */
    uint16_t *wide = NEW_ARRAY(&f->arena, uint16_t, 2 + 2 * EMOJI);

    assert_stream(f, open_file(f, WRITE(f, "a.txt", "\xef\xbb\xbf\u00e9 \U0001F600\r\n"), ""),
                  "\u00e9 \U0001F600\r\n");
    assert_stream(f, open_file(f, WRITE(f, "b.txt", "\xfe\xff\0\xe9\0 \xd8\x3d\xde\0\0\r\0\n"), ""),
                  "\u00e9 \U0001F600\r\n");
    wide[0] = 0xFEFF;
    for (int i = 1; i < 2 + 2 * EMOJI; i++)
        wide[i] = i == 1 ? 'a' : i % 2 ? 0xDE00 : 0xD83D;

    const struct dataset *d = MUST(open_file(f, fixture_write(f, "c.txt", wide, 4 + 4 * EMOJI),
                                             "data.tokenizer=chars train.threads=1"));
    assert_int_equal(d->spec.vocab, 2);
    assert_int_equal(d->train.at[0].units.end, 1 + EMOJI);
}

TEST(broken_rows_and_useless_keys_are_refused_with_their_place)
{
    static const char *const cases[][3] = {
        {"{\"text\": \"a\"}\n\n{\"text\": \"b\n", "", "a.jsonl:3: |broken JSON"},
        {"{\"text\": \"\xe9\"}", "", "a.jsonl:1: |UTF-8"},
        {"[\"a\"]", "", "a.jsonl:1: row 1: |object"},
        {"{\"text\": true}", "", "a.jsonl:1: |string"},
        {"{\"body\": \"a\"}", "", "body|data.field"},
        {"{\"text\": \"a\"}", "data.field=body", "\"body\"|has text"},
        {"{\"completion\": \"a\"}", "", "prompt"},
        {"{\"text\": \"a\"}\n{\"prompt\": \"a\", \"completion\": \"b\"}", "",
         "a.jsonl:2: |example"},
        {"{\"prompt\": \"12345678\", \"completion\": \"b\"}", "", "answer|data.seq_len"},
        {"\x1f\x8b\x08", "", "gzip"},
        {"12345678", "data.format=text data.field=text", "data.field|no effect"},
        {"{\"text\": \"12345678\"}", "data.template=chatml", "data.template|tokenizer"},
    };
    const char *unused =
        arena_printf(&f->arena, "data.template=chatml data.tokenizer=%s", bpe_folder(f));

    for (int i = 0; i < COUNT(cases); i++) {
        const char *path = fixture_write(f, "a.jsonl", cases[i][0], (int64_t)strlen(cases[i][0]));

        assert_refused(f, !open_file(f, path, cases[i][1]), cases[i][2]);
    }
    assert_refused(f, !open_file(f, WRITE(f, "a.txt", "some more text"), unused),
                   "data.template|no effect");
}

TEST(examples_are_padded_by_position_and_cuts_are_counted)
{
    /* With chars, the newline that ends an answer has the padding's id, 0. */
    const char *path = WRITE(f, "a.jsonl",
                             "{\"prompt\": \"ab\", \"completion\": \"c\"}\n"
                             "{\"prompt\": \"aaaaaa\", \"completion\": \"bcbc\"}\n"
                             "{\"prompt\": \"aaaaaaaa\", \"completion\": \"b\"}\n");
    const struct dataset *d = MUST(open_file(f, path, "data.tokenizer=chars"));

    assert_int_equal(sources_samples(d->train), 3);
    assert_memory_equal(sample_ids(f, d, 0, INPUT_TOKENS), ((int32_t[]){1, 2, 3, 0, 0, 0, 0}), 28);
    assert_memory_equal(sample_ids(f, d, 0, INPUT_TARGETS), ((int32_t[]){-1, 3, 0, -1, -1, -1, -1}),
                        28);
    assert_memory_equal(sample_ids(f, d, 1, INPUT_TARGETS), ((int32_t[]){-1, -1, -1, -1, -1, 2, 3}),
                        28);
    assert_true(noted(f, d, "2 of 3 examples") && noted(f, d, "lose 5 tokens; 1 keep none"));
}

TEST(the_cache_goes_by_contents_and_tokenizer_and_is_mended)
{
    const char *bpe = arena_printf(&f->arena, "data.tokenizer=%s", bpe_folder(f));
    const char *path = WRITE(f, "a.txt", "0 1 2 3 4 5 the");
    const struct cache_entry *first = &MUST(open_file(f, path, bpe))->train.at->files.at->cached;

    assert_true(first->is_new);
    assert_false(
        noted(f, MUST(open_file(f, WRITE(f, "b.md", "0 1 2 3 4 5 the"), bpe)), "tokenized"));
    assert_true(noted(f, MUST(open_file(f, path, "data.tokenizer=chars")), "tokenized"));
    assert_int_equal(truncate(first->path, cache_example_offset(&first->header, 0) - 1), 0);

    const struct dataset *d = MUST(open_file(f, path, bpe));
    assert_true(noted(f, d, "into 12 tokens"));
    assert_memory_equal(sample_ids(f, d, 0, INPUT_TOKENS),
                        ((int32_t[]){'0', 266, ' ', '2', ' ', '3', ' '}), 28);
    d = MUST(open_file(f, WRITE(f, "a.txt", "9 1 2 3 4 5 the"), bpe));
    assert_int_equal(MUST(sample_ids(f, d, 0, INPUT_TOKENS))[0], '9');
}

struct gathered {
    struct arena *arena;
    token_list ids;
    int passages;
};

static int gather(void *owner, struct passage passage, struct error *err)
{
    struct gathered *all = owner;

    (void)err;
    ids_add(all->arena, &all->ids, passage.ids, passage.count);
    all->passages++;
    return 0;
}

TEST(a_long_text_gives_the_same_ids_in_pieces_as_whole)
{
    static const char *const parts[] = {
        "<|im_end|>", "<|endoftext|>", " the", "aa", "  ", "\n", "'s", "12", "\u00e9"};
    struct gathered all = {.arena = &f->arena};
    struct tokenizer tokenizer;
    struct row_counts counts;
    byte_list text = {0};
    int32_t *ids;
    int64_t count;

    while (text.count < 1200000) {
        const char *part = parts[draw_int(f, 0, COUNT(parts) - 1)];

        bytes_add(&f->arena, &text, part, (int64_t)strlen(part));
    }
    assert_int_equal(tokenizer_open(&f->arena, bpe_folder(f), NOWHERE, &tokenizer, &f->err), 0);
    assert_int_equal(
        tokenizer_encode(&f->arena, &tokenizer, text_of_bytes(text), &ids, &count, &f->err), 0);

    struct corpus corpus = {.recipe = recipe_make(&f->arena, &tokenizer, NULL, false),
                            .threads = 2,
                            .progress = &(struct data_progress){0}};
    int status = corpus_read(&corpus, fixture_write(f, "a.txt", text.at, text.count), NOWHERE,
                             FORMAT_TEXT, (struct passage_sink){gather, &all}, &counts, &f->err);
    corpus_close(&corpus);
    assert_true(status == 0 && all.passages > 10 && all.ids.count == count);
    assert_memory_equal(all.ids.at, ids, (size_t)count * sizeof *ids);
    text.at[text.count - 20] = '\xff';
    assert_refused(
        f, !open_file(f, fixture_write(f, "a.txt", text.at, text.count), "data.tokenizer=chars"),
        arena_printf(
            &f->arena, "a.txt:%" PRId64 ": ",
            1 + text_count(
                    (struct document){.name = NULL, .text = text.at, .size = text.count - 20},
                    text_of("\n"))));
}

static const int32_t wide_ids[] = {1, 65535, 65536, 128255, 4, 5, 6, 7};

TEST(llmc_shards_are_known_by_their_header)
{
    int32_t shard[256 + 8] = {20240801, 7, 8};

    memcpy(shard + 256, wide_ids, sizeof wide_ids);

    const char *path = fixture_write(f, "a.bin", shard, sizeof shard);
    assert_memory_equal(sample_ids(f, MUST(open_file(f, path, "")), 0, INPUT_TOKENS), wide_ids, 28);
    assert_refused(f, !open_file(f, path, "data.format=u32"), "llm.c");
    assert_refused(f, !open_file(f, fixture_write(f, "a.bin", shard, sizeof shard - 1), ""),
                   "a.bin|1055 bytes|1056");
    memcpy(shard, (int32_t[]){20240520, 1, 16}, 12);
    assert_memory_equal(
        sample_ids(f, MUST(open_file(f, fixture_write(f, "a.bin", shard, sizeof shard), "")), 0,
                   INPUT_TOKENS),
        ((int32_t[]){1, 0, 65535, 0, 0, 1, 62719}), 28);
    shard[0] = 20240522;
    assert_refused(f, !open_file(f, fixture_write(f, "a.bin", shard, sizeof shard), ""),
                   "evaluation");
}

TEST(megatron_pairs_are_written_and_read_by_any_name)
{
    static const char index[] = "MMIDIDX\0\0"
                                "\1\0\0\0\0\0\0\0\4\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"
                                "\3\0\0\0\5\0\0\0"
                                "\0\0\0\0\0\0\0\0\14\0\0\0\0\0\0\0"
                                "\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0";
    static const char *const names[] = {"m", "m.bin", "m.idx", "m.*"};
    const char *prefix = path_join(&f->arena, f->folder, "m");
    struct tokenizer wide = {.kind = TOKENIZER_CHARS, .alphabet.count = 128256};
    struct megatron_writer writer = {.prefix = prefix, .tokenizer = &wide, .tokenizer_path = "a"};
    char *written;
    int64_t size;

    assert_false(megatron_begin(&f->arena, &writer, &f->err) ||
                 megatron_add(&writer, wide_ids, 3, true, &f->err) ||
                 megatron_add(&writer, wide_ids + 3, 1, false, &f->err) ||
                 megatron_add(&writer, wide_ids + 4, 4, true, &f->err) ||
                 megatron_commit(&writer, &f->err));
    megatron_close(&writer);
    assert_int_equal(unlink(megatron_path(&f->arena, prefix, ".tokenizer")), 0);
    assert_int_equal(file_read_at_most(&f->arena, megatron_path(&f->arena, prefix, ".idx"), NOWHERE,
                                       MIB, &written, &size, &f->err),
                     0);
    assert_int_equal(size, sizeof index - 1);
    assert_memory_equal(written, index, sizeof index - 1);
    for (int i = 0; i < COUNT(names); i++) {
        const struct dataset *d = MUST(open_file(f, path_join(&f->arena, f->folder, names[i]), ""));

        assert_int_equal(d->train.at[0].units.end, 8);
        assert_memory_equal(sample_ids(f, d, 0, INPUT_TARGETS), wide_ids + 1, 28);
    }
    fixture_write(f, "m.bin", (int32_t[8]){1, -2}, 32);
    assert_refused(f, !sample_ids(f, MUST(open_file(f, prefix, "")), 0, INPUT_TOKENS), "byte 4|-2");
    fixture_write(f, "m.bin", wide_ids, 31);
    assert_refused(f, !open_file(f, prefix, ""), "m.idx|32 bytes|31");
    assert_refused(f, !open_file(f, fixture_write(f, "m.idx", written, size - 1), ""), "81 bytes");
    written[50] = 8;
    assert_refused(f, !open_file(f, fixture_write(f, "m.idx", written, size), ""), "sequence 1");
    written[17] = 6;
    assert_refused(f, !open_file(f, fixture_write(f, "m.idx", written, size), ""), "type, 6");
}

/* A sparse file whose last token is past the model's vocabulary. */
static int check_at_start(struct fixture *f, int64_t bytes, int part, int parts)
{
    const char *path = fixture_write(f, "big.u16", "", 0);
    int fd = open(path, O_WRONLY);

    assert_int_equal(pwrite(fd, &(uint16_t){13}, 2, bytes - 2), 2);
    close(fd);
    return dataset_check(MUST(open_file(f, path, "")),
                         MUST(fixture_plan(f, small_gpt2, "", 1))->graph, true, part, parts,
                         &f->err);
}

TEST(token_files_up_to_a_gibibyte_are_checked_at_start)
{
    assert_refused(f, check_at_start(f, GIB, 255, 256),
                   "big.u16: token 536870911, at byte 1073741822|id 13");
    assert_int_equal(check_at_start(f, GIB, 0, 256), 0);
    assert_int_equal(check_at_start(f, GIB + 2, 255, 256), 0);
}

SUITE(corpus, CASE(jsonl_is_read_as_people_save_it_and_skips_are_counted),
      CASE(text_with_a_mark_or_in_utf16_gives_the_same_ids),
      CASE(broken_rows_and_useless_keys_are_refused_with_their_place),
      CASE(examples_are_padded_by_position_and_cuts_are_counted),
      CASE(the_cache_goes_by_contents_and_tokenizer_and_is_mended),
      CASE(a_long_text_gives_the_same_ids_in_pieces_as_whole),
      CASE(llmc_shards_are_known_by_their_header),
      CASE(megatron_pairs_are_written_and_read_by_any_name),
      CASE(token_files_up_to_a_gibibyte_are_checked_at_start));
