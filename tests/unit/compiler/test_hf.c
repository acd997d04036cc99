/* test_hf.c: Hugging Face folders, against what transformers computes with tests/cases/hf. */
#include <stdlib.h>

#include "export/export.h"
#include "generate/generate.h"
#include "os/file.h"
#include "unit/unit.h"
#include "weights/hf_folder.h"

#define CHECK(call) assert_succeeded(f, call)

static void assert_succeeded(const struct fixture *f, int status)
{
    if (status != 0)
        FAIL_TEST("%s", f->err.message);
}

static const char *case_folder(struct fixture *f, const char *family)
{
    const char *source = getenv("SOURCE");

    return arena_printf(&f->arena, "%s/tests/cases/hf/%s", source ? source : ".", family);
}

static struct job *generating_job(struct fixture *f, const char *folder, int64_t seq_len)
{
    struct job *job = NEW(&f->arena, struct job);
    struct stored_weights weights;

    *job = (struct job){.arena = &f->arena,
                        .comm = comm_alone(&f->arena),
                        .config = MUST(fixture_config(f, "", "model.load=\"\" train.batch=1"))};
    PUSH(&f->arena, f->jobs, job);
    job->dataset.spec = data_spec_for_tokens(&f->arena, seq_len, 0);
    CHECK(weights_open(&f->arena, folder, NULL, NOWHERE, &weights, &f->err));
    CHECK(weights_own_model(&f->arena, &weights, &job->model, &f->err));
    CHECK(job_compile(job, PURPOSE_GENERATE, &f->err));
    CHECK(job_start(job, &f->err));
    CHECK(weights_load(&job->executor, &weights.pieces, &job->originals, &f->err));
    return job;
}

/* Feeds the prompt a token at a time, so that all but the last come from the cache. */
static void assert_logits_match(struct fixture *f, const char *folder, const char *family)
{
    json_t *expected =
        json_load_file(path_join(&f->arena, case_folder(f, family), "expected.json"), 0, NULL);
    const char *prompt = json_string_value(json_object_get(expected, "prompt"));
    const json_t *logits = json_object_get(expected, "logits");
    int64_t length = (int64_t)strlen(prompt);
    struct predictor predictor = predictor_start(generating_job(f, folder, length));
    int32_t *ids = NEW_ARRAY(&f->arena, int32_t, length);

    for (int64_t i = 0; i < length; i++) {
        ids[i] = (unsigned char)prompt[i];
        predict(&predictor, ids, i + 1);
    }
    assert_int_equal(predictor.choices, json_array_size(logits));
    for (int64_t id = 0; id < predictor.choices; id++)
        assert_near(predictor.texts->next[id].score,
                    json_number_value(json_array_get(logits, (size_t)id)), 5e-5);
    json_decref(expected);
}

TEST(imported_logits_equal_transformers)
{
    static const char *const families[] = {
        "gpt2",   "llama", "qwen2",   "qwen3", "mistral", "mistral3", "gemma2",  "gemma3_text",
        "gemma3", "phi3",  "smollm3", "olmo2", "olmo3",   "granite",  "gpt_neox"};

    for (int i = 0; i < COUNT(families); i++)
        assert_logits_match(f, case_folder(f, families[i]), families[i]);
}

static void assert_same_logits(const struct predictor *a, const struct predictor *b)
{
    for (int64_t id = 0; id < a->choices; id++)
        assert_near(a->texts->next[id].score, b->texts->next[id].score, 1e-4);
}

/* A fresh predictor is fed the other's window at once, which takes it several runs. */
TEST(the_cache_follows_a_long_prompt_and_a_full_window)
{
    enum { ROOM = 200, LENGTH = 260 };
    struct predictor stepping = predictor_start(generating_job(f, case_folder(f, "qwen3"), ROOM));
    struct job *other = generating_job(f, case_folder(f, "qwen3"), ROOM);
    int32_t ids[LENGTH];

    for (int length = 1; length <= LENGTH; length++) {
        ids[length - 1] = draw_int(f, 'a', 'z');
        predict(&stepping, ids, length);
        assert_in_range(range_size(stepping.texts->cached), MIN(length, ROOM * 3 / 4), ROOM);
        if (length % 20 < 2) {
            struct predictor fresh = predictor_start(other);

            predict(&fresh, ids + stepping.texts->cached.begin, range_size(stepping.texts->cached));
            assert_same_logits(&stepping, &fresh);
        }
    }
}

/* The logits of all positions would take 128 MiB. */
TEST(a_long_context_costs_only_its_cache)
{
    assert_in_range(generating_job(f, case_folder(f, "llama"), 131072)->memplan->total_bytes, 1,
                    MIB);
}

TEST(a_large_export_is_split_over_files)
{
    struct stored_weights weights;
    struct export export = {.arena = &f->arena,
                            .weights = &weights,
                            .folder = f->folder,
                            .format = EXPORT_HF,
                            .dtype = DTYPE_F32,
                            .file_bytes = 13000};

    CHECK(folder_remove(f->folder, &f->err));
    CHECK(weights_open(&f->arena, case_folder(f, "gpt2"), NULL, NOWHERE, &weights, &f->err));
    CHECK(export_prepare(&export, &f->err));
    CHECK(export_write(&export, &f->err));
    assert_true(path_exists(path_join(&f->arena, f->folder, "model-00002-of-00002.safetensors")));
    assert_logits_match(f, f->folder, "gpt2");
}

/* The matrix spans several tiles each way, and the box is aligned with none. */
TEST(a_box_of_a_transposed_slice_is_read_rightly)
{
    enum { STORED_ROWS = 37, STORED_COLUMNS = 2500, FIRST = 100 };
    struct box whole = {2, {{0, STORED_ROWS}, {0, STORED_COLUMNS}}};
    struct box box = {2, {{7, 2300}, {3, 36}}};
    float *data = NEW_ARRAY(&f->arena, float, box_count(&whole));
    float *read = NEW_ARRAY(&f->arena, float, box_count(&box));
    const char *path = path_join(&f->arena, f->folder, "w.safetensors");
    struct file_digest digest;
    stored_list stored = {0};

    for (int i = 0; i < box_count(&whole); i++)
        data[i] = (float)i;
    CHECK(safetensors_write(
        path, &(struct tensor_to_save){.name = "w", .box = whole, .array = whole, .data = data}, 1,
        &digest, &f->err));
    CHECK(safetensors_list(&f->arena, path, NOWHERE, &stored, &f->err));
    stored.at[0] = stored_rows(&stored.at[0], (struct range){FIRST, STORED_COLUMNS}, true);

    struct pieces pieces = pieces_of(path, stored);
    CHECK(pieces_read(&pieces, "w", &box, read, &f->err));
    for (int64_t row = box.at[0].begin; row < box.at[0].end; row++)
        for (int64_t column = box.at[1].begin; column < box.at[1].end; column++)
            assert_near(*read++, data[column * STORED_COLUMNS + FIRST + row], 0);
}

SUITE(hf, CASE(imported_logits_equal_transformers),
      CASE(the_cache_follows_a_long_prompt_and_a_full_window),
      CASE(a_long_context_costs_only_its_cache), CASE(a_large_export_is_split_over_files),
      CASE(a_box_of_a_transposed_slice_is_read_rightly));
