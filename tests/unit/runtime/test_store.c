/* test_store.c: what is refused in safetensors files, indexes and folders of weights. */
#include <unistd.h>

#include "store/json_file.h"
#include "store/pieces.h"
#include "store/weights_files.h"
#include "unit/unit.h"

#define TENSOR(name, size, offsets) \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" #size "],\"data_offsets\":" offsets "}"

static int open_file(struct fixture *f, const char *header, int64_t data_bytes,
                     struct pieces *pieces)
{
    int64_t length = (int64_t)strlen(header), size = 8 + length + data_bytes;
    char *file = arena_alloc(&f->arena, size + 1, 1);
    name_list paths = {0};

    stpcpy(mempcpy(file, &length, 8), header);
    PUSH(&f->arena, paths, fixture_write(f, "x.safetensors", file, size));
    return pieces_open(&f->arena, paths.at[0], paths, NOWHERE, pieces, &f->err);
}

/* The safetensors library takes and refuses the same headers. */
TEST(safetensors_must_be_filled_exactly)
{
    static const char *const sound[] = {
        "{" TENSOR("b", 1, "[4,8]") "," TENSOR("a", 1, "[0,4]") "}   ",
        "{" TENSOR("a", 2, "[0,8]") "," TENSOR("b", 0, "[0,0]") "," TENSOR("c", 0, "[8,8]") "}",
        "{\"__metadata__\":null," TENSOR("a", 2, "[0,8]") "}",
    };
    static const char *const damaged[][2] = {
        {"{" TENSOR("a", 1, "[0,4]") "}", "4 bytes more"},
        {"{}", "8 bytes more"},
        {"{" TENSOR("a", 1, "[4,8]") "}", "4 bytes before a"},
        {"{" TENSOR("a", 2, "[0,8]") "," TENSOR("b", 1, "[4,8]") "}", "b overlaps a"},
        {"{" TENSOR("a", 2, "[0,8]") "," TENSOR("b", 2, "[0,8]") "}", "overlaps"},
        {"{" TENSOR("a", 2, "[0,8]") "," TENSOR("b", 0, "[4,4]") "}", "b overlaps a"},
        {"{" TENSOR("a", 1, "[0,4]") "," TENSOR("a", 1, "[4,8]") "}", "duplicate"},
        {"{\"__metadata__\":{\"a\":1}," TENSOR("a", 2, "[0,8]") "}", "__metadata__"},
        {"{" TENSOR("a", 2, "[0,8]") "} x", "header is damaged"},
    };
    struct pieces pieces;

    for (int i = 0; i < COUNT(sound); i++)
        assert_int_equal(open_file(f, sound[i], 8, &pieces), 0);
    for (int i = 0; i < COUNT(damaged); i++)
        assert_refused(f, open_file(f, damaged[i][0], 8, &pieces), damaged[i][1]);
}

TEST(safetensors_cannot_claim_more_than_they_hold)
{
    struct pieces pieces;
    char *list = arena_alloc(&f->arena, MOST_JSON_VALUES + 2, 1);

    assert_int_equal(open_file(f,
                               "{\"__metadata__\":{\"apt-train\":\"pieces\",\"a\":\"999999999999\"}"
                               "," TENSOR("a", 2, "[0,8]") "}",
                               8, &pieces),
                     0);
    assert_refused(f, pieces_check_whole(&pieces, &f->err), "pieces of a");
    memset(list, ',', MOST_JSON_VALUES + 1);
    assert_refused(f, open_file(f, arena_printf(&f->arena, "{%s", list), 0, &pieces),
                   "over 2000000 values");
    assert_int_equal(
        open_file(f, arena_printf(&f->arena, "{\"__metadata__\":{\"a\":\"\\\"%s\"}}", list), 0,
                  &pieces),
        0);
}

static void write_text(struct fixture *f, const char *name, const char *text)
{
    fixture_write(f, name, text, (int64_t)strlen(text));
}

static bool folder_is_refused(struct fixture *f)
{
    name_list paths;
    struct pieces pieces;

    return weights_files(&f->arena, f->folder, &paths, &f->err) != 0 ||
           pieces_open(&f->arena, f->folder, paths, NOWHERE, &pieces, &f->err) != 0;
}

TEST(weights_of_another_format_are_named)
{
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\nsize 9\n";

    write_text(f, "model-q4.gguf", "");
    assert_refused(f, folder_is_refused(f), "model-q4.gguf is a GGUF model");
    write_text(f, "latest_checkpointed_iteration.txt", "1000");
    assert_refused(f, folder_is_refused(f), "Megatron-LM checkpoint|Hugging Face folder");
    write_text(f, "pytorch_model.bin", "");
    assert_refused(f, folder_is_refused(f), "pytorch_model.bin is a PyTorch pickle");
    write_text(f, HF_INDEX, "<!DOCTYPE html><title>404</title>");
    assert_refused(f, folder_is_refused(f), HF_INDEX "|an HTML page");
    write_text(f, HF_WEIGHTS, pointer);
    assert_refused(f, folder_is_refused(f), HF_WEIGHTS "|Git LFS pointer|git lfs pull");
    fixture_write(f, HF_WEIGHTS, "GGUF\3\0\0\0{\0\0\0\0\0\0\0", 16);
    assert_refused(f, folder_is_refused(f), "a GGUF model");
    fixture_write(f, HF_WEIGHTS, "\0\0\0\x10\0\0\0\0{\"a", 11);
    assert_refused(f, folder_is_refused(f), "header claims 268435456 bytes|limit");
}

TEST(weights_index_is_refused_whatever_it_names)
{
    static const char *const names[][2] = {
        {"\"absent\"", "absent, which it names"},
        {"\"../x\"", "a file of this folder"},
        {"\"tokens.u16\\u0000/\"", "a file of this folder"},
        {"\"\"", "a file of this folder"},
        {"7", "a file of this folder"},
        {"\"..\"", "a folder"},
        {"\"" HF_INDEX "\"", "no safetensors file"},
    };

    for (int i = 0; i < COUNT(names); i++) {
        write_text(f, HF_INDEX,
                   arena_printf(&f->arena, "{\"weight_map\":{\"a\":%s}}", names[i][0]));
        assert_refused(f, folder_is_refused(f), names[i][1]);
    }
    assert_int_equal(truncate(path_join(&f->arena, f->folder, HF_INDEX), MOST_JSON_BYTES + 1), 0);
    assert_refused(f, folder_is_refused(f), "at most 32.0 MiB");
}

/* With glibc 2.36, the plain way gives RARE another last bit. */
TEST(portable_draws_are_the_plain_ones_to_rounding_and_have_fixed_bits)
{
    enum { DRAWS = 40001, RARE = 4811150 };
    struct distribution from = {.seed = 1, .deviation = 0.02};
    float *plain = NEW_ARRAY(&f->arena, float, DRAWS), *got = NEW_ARRAY(&f->arena, float, DRAWS);

    drawn_elements(&from, "weight", 7, DRAWS, plain);
    from.is_portable = true;
    drawn_elements(&from, "weight", 7, DRAWS, got);
    for (int i = 0; i < DRAWS; i++)
        assert_near(got[i], plain[i], 0x1p-23 * fabsf(plain[i]));
    drawn_elements(&from, "weight", RARE, 1, got);
    assert_near(got[0], 0x1.fcb13cp-9, 0);
}

SUITE(store, CASE(portable_draws_are_the_plain_ones_to_rounding_and_have_fixed_bits),
      CASE(safetensors_must_be_filled_exactly), CASE(safetensors_cannot_claim_more_than_they_hold),
      CASE(weights_of_another_format_are_named), CASE(weights_index_is_refused_whatever_it_names));
