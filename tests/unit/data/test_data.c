/* test_data.c: sources, sample order, tokenizers and safetensors files. */
#include <fcntl.h>
#include <unistd.h>

#include "data/valid_sets.h"
#include "unit/unit.h"

static struct dataset *open_data(struct fixture *f, const char *settings)
{
    const struct config *config = MUST(fixture_config(f, small_gpt2, settings));
    struct dataset *dataset = NEW(&f->arena, struct dataset);

    return dataset_open(&f->arena, config, NULL, &(struct data_progress){0}, dataset, &f->err) == 0
               ? dataset
               : NULL;
}

static const char *setting_for(struct fixture *f, const char *key, const char *name,
                               const void *data, int64_t bytes)
{
    return arena_printf(&f->arena, "%s=%s", key, fixture_write(f, name, data, bytes));
}

/* NULL if an id reaches the limit. */
static int32_t *read_ids(struct fixture *f, struct sample sample, enum input_role role,
                         int64_t limit)
{
    struct layer layer = {.path = "embed"};
    struct data_input input = {.role = role, .limit = limit, .limited_by = &layer};
    struct box box = {2, {{0, 1}, {0, sample.source->seq_len}}};
    int32_t *ids = NEW_ARRAY(&f->arena, int32_t, box_count(&box));
    struct reader reader = {.file = NULL};
    int status = source_read(&reader, sample.source, sample.index, &input, box, ids, &f->err);

    reader_close(&reader);
    return status == 0 ? ids : NULL;
}

TEST(files_of_a_glob_are_one_stream_and_ids_are_kept_exactly)
{
    fixture_write(f, "part-b.u32", (uint32_t[]){128255, 4, 5, 6, 7}, 20);
    fixture_write(f, "part-a.u32", (uint32_t[]){1, 65535, 65536}, 12);

    const struct dataset *d = MUST(open_data(
        f, arena_printf(&f->arena, "data.train=%s/part-*.u32 data.seq_len=3 data.shuffle=false",
                        f->folder)));
    assert_int_equal(sources_samples(d->train), 2);
    assert_memory_equal(read_ids(f, dataset_training_sample(d, 0), INPUT_TARGETS, 128256),
                        ((int32_t[]){65535, 65536, 128255}), 12);
    assert_memory_equal(read_ids(f, dataset_training_sample(d, 3), INPUT_TOKENS, 128256),
                        ((int32_t[]){128255, 4, 5}), 12);
    assert_refused(f, !read_ids(f, dataset_training_sample(d, 0), INPUT_TARGETS, 128255),
                   "part-b.u32: token 0|128255");
}

TEST(a_file_of_over_2_to_the_32_tokens_is_read_at_its_end)
{
    const char *path = fixture_write(f, "sparse.u16", "", 0);
    const uint16_t last[] = {3, 1, 4, 1, 5};
    int64_t samples = (int64_t)1 << 31;
    int fd = open(path, O_WRONLY);

    assert_int_equal(pwrite(fd, last, sizeof last, (samples - 1) * 4 * 2), sizeof last);
    close(fd);

    const struct dataset *d = MUST(open_data(
        f, arena_printf(&f->arena, "data.train=%s data.seq_len=4 data.shuffle=false", path)));
    assert_int_equal(sources_samples(d->train), samples);
    assert_memory_equal(read_ids(f, dataset_training_sample(d, samples - 1), INPUT_TARGETS, 9),
                        ((int32_t[]){1, 4, 1, 5}), 16);
}

TEST(each_epoch_is_a_fresh_order_of_all_samples)
{
    const struct dataset *d = MUST(open_data(f, "")),
                         *reseeded = MUST(open_data(f, "train.seed=2"));
    int64_t samples = sources_samples(d->train), unmoved = 0, same_by_seed = 0;
    int *visits = NEW_ARRAY(&f->arena, int, samples);

    for (int64_t i = 0; i < samples; i++) {
        int64_t first = dataset_training_sample(d, i).index,
                second = dataset_training_sample(d, samples + i).index;

        visits[first]++;
        visits[second] += 10;
        unmoved += first == second;
        same_by_seed += first == dataset_training_sample(reseeded, i).index;
    }
    for (int64_t i = 0; i < samples; i++)
        assert_int_equal(visits[i], 11);
    assert_true(unmoved < 8 && same_by_seed < 8);
}

TEST(a_mix_keeps_its_shares_and_each_source_cycles)
{
    const char *path = fixture_write(f, "short.u16", (uint16_t[15]){0}, 30);
    const struct dataset *d = MUST(open_data(
        f, arena_printf(&f->arena,
                        "data.shuffle=false "
                        "data.train=({path=\"%s\";weight=3;},{path=\"%s/tokens.u16\";weight=1;})",
                        path, f->folder)));
    int64_t given[2] = {0};

    for (int64_t i = 0; i < 400; i++) {
        struct sample sample = dataset_training_sample(d, i);

        assert_int_equal(sample.index, given[sample.source - d->train.at]++ %
                                           (sample.source == d->train.at ? 2 : 142));
        assert_near((double)given[0], 0.75 * (double)(i + 1), 0.5);
    }
}

TEST(the_holdout_is_the_end_and_fewer_samples_are_spread)
{
    const struct dataset *d = MUST(open_data(f, "data.holdout=0.25"));

    assert_int_equal(d->train.at[0].units.end, 750);
    assert_int_equal(d->valid.at[0].units.begin, 750);
    assert_int_equal(sources_samples(d->valid), 35);

    valid_rows rows = valid_set_rows(&f->arena, d->valid, 5);
    assert_int_equal(rows.count, 5);
    EACH (row, rows)
        assert_int_equal(row.first.index, 7 * row_index);
}

TEST(chars_are_sorted_code_points)
{
    const char text[] = "b\u00e9a\0\U0001F600ab\u00e9\n";
    const char *file = setting_for(f, "data.train", "a.txt", text, sizeof text - 1);
    const struct dataset *d =
        MUST(open_data(f, arena_printf(&f->arena, "%s data.tokenizer=chars", file)));
    struct tokenizer again;

    assert_int_equal(d->spec.vocab, 6);
    assert_memory_equal(read_ids(f, (struct sample){d->train.at, 0}, INPUT_TOKENS, 6),
                        ((int32_t[]){3, 4, 2, 0, 5, 2, 3}), 28);
    assert_int_equal(tokenizer_restore(&f->arena, "chars",
                                       tokenizer_alphabet(&f->arena, &d->tokenizer), &again,
                                       &f->err),
                     0);
    assert_memory_equal(again.alphabet.at, d->tokenizer.alphabet.at, 6 * sizeof(int32_t));
    assert_int_equal(MUST(open_data(f, file))->spec.vocab, 256);
}

TEST(bad_data_is_refused_with_the_file)
{
    assert_refused(f, !open_data(f, setting_for(f, "data.train", "a.bin", "abcd", 4)),
                   "a.bin|data.format");
    assert_refused(f, !open_data(f, setting_for(f, "data.train", "a.u16", "abc", 3)),
                   "a.u16|3 bytes");
    assert_refused(f, !open_data(f, setting_for(f, "data.valid", "a.txt", "short", 5)),
                   "5 tokens for validation|takes 8");
    assert_refused(f, !open_data(f, setting_for(f, "data.train", "b.u16", "\x93NUMPY", 6)),
                   "NumPy");
    assert_refused(f, !open_data(f, setting_for(f, "data.train", "A.TXT", "a\0b\0c\0d\0", 8)),
                   "UTF-16");
    assert_refused(f, !open_data(f, "data.train=absent.txt"), "absent.txt|No such file");
    assert_refused(f, !open_data(f, "data.train=absent*.txt"), "no file matches");
    assert_refused(f, !open_data(f, "data.tokenizer=chars"), "must all be text");
    assert_refused(
        f,
        !open_data(f, arena_printf(&f->arena, "data.tokenizer=chars %s",
                                   setting_for(f, "data.train", "b.txt", "ok\n\xff", 4))),
        "b.txt:2: |UTF-8");
}

static int list_file(struct fixture *f, const char *header, const void *data, int64_t bytes,
                     stored_list *tensors)
{
    int64_t length = (int64_t)strlen(header);
    char *file = arena_alloc(&f->arena, 8 + length + bytes, 1);

    memcpy(file, &length, 8);
    memcpy(mempcpy(file + 8, header, (size_t)length), data, (size_t)bytes);
    return safetensors_list(&f->arena, fixture_write(f, "x.safetensors", file, 8 + length + bytes),
                            NOWHERE, tensors, &f->err);
}

TEST(safetensors_convert_and_refuse)
{
    static const char *const broken[][2] = {
        {"[]", "damaged"},
        {"{\"a\":{}}", "lacks"},
        {"{\"a\":{\"dtype\":\"C64\",\"shape\":[1],\"data_offsets\":[0,8]}}", "C64"},
        {"{\"a\":{\"dtype\":\"F32\",\"shape\":[3],\"data_offsets\":[0,8]}}", "do not match"},
        {"{\"a\":{\"dtype\":\"F32\",\"shape\":[3],\"data_offsets\":[0,12]}}", "cut short"},
        {"{\"a\":{\"dtype\":\"F32\",\"shape\":[4000000000,4000000000],\"data_offsets\":[0,8]}}",
         "impossible"},
    };
    const uint16_t halves[] = {0x3f80, 0xc020, 0xff9c, 7};
    stored_list tensors = {0};
    float reals[2];
    int32_t ids[2];

    assert_int_equal(list_file(f,
                               "{\"a\":{\"dtype\":\"BF16\",\"shape\":[2],\"data_offsets\":[0,4]},"
                               "\"b\":{\"dtype\":\"I16\",\"shape\":[2],\"data_offsets\":[4,8]}}",
                               halves, 8, &tensors),
                     0);

    const struct box *box = &tensors.at[0].box;
    int fd = open(tensors.at[0].path, O_RDONLY);
    assert_int_equal(safetensors_read(fd, &tensors.at[0], box, box, reals, &f->err), 0);
    assert_int_equal(safetensors_read(fd, &tensors.at[1], box, box, ids, &f->err), 0);
    close(fd);
    assert_memory_equal(reals, ((float[]){1, -2.5F}), sizeof reals);
    assert_memory_equal(ids, ((int32_t[]){-100, 7}), sizeof ids);
    for (int i = 0; i < COUNT(broken); i++)
        assert_refused(f, list_file(f, broken[i][0], halves, 8, &tensors), broken[i][1]);
}

SUITE(data, CASE(files_of_a_glob_are_one_stream_and_ids_are_kept_exactly),
      CASE(a_file_of_over_2_to_the_32_tokens_is_read_at_its_end),
      CASE(each_epoch_is_a_fresh_order_of_all_samples),
      CASE(a_mix_keeps_its_shares_and_each_source_cycles),
      CASE(the_holdout_is_the_end_and_fewer_samples_are_spread), CASE(chars_are_sorted_code_points),
      CASE(bad_data_is_refused_with_the_file), CASE(safetensors_convert_and_refuse));
