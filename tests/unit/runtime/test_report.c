/* test_report.c: metrics, TensorBoard's events, what is read back of them, and the FLOP count. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "ops/ops.h"
#include "os/file.h"
#include "report/flops.h"
#include "report/history.h"
#include "report/metrics.h"
#include "train/announce.h"
#include "unit/unit.h"

static char *contents(struct fixture *f, const char *folder, const char *name, int64_t *size)
{
    char *text;

    if (file_read_at_most(&f->arena, path_join(&f->arena, folder, name), NOWHERE, GIB, &text, size,
                          &f->err) != 0)
        FAIL_TEST("%s", f->err.message);
    return text;
}

/* A launch that takes the steps after `resumed` up to `last`. The loss tells launches apart. */
static void launch(struct fixture *f, int64_t resumed, int64_t last, double loss)
{
    struct metrics metrics = {0};

    assert_int_equal(metrics_open(&f->arena, f->folder, resumed, &metrics, &f->err), 0);
    for (int64_t step = resumed + 1; step <= last; step++)
        assert_int_equal(
            metrics_append(&metrics, &(struct step_metrics){.step = step, .loss = loss}, &f->err),
            0);
    metrics_close(&metrics);
}

static name_list event_files(struct fixture *f)
{
    name_list names = folder_list(&f->arena, f->folder), files = {0};

    EACH (name, names)
        if (strstr(name, "tfevents"))
            PUSH(&f->arena, files, name);
    if (files.count == 0)
        FAIL_TEST("there is no event file");
    return files;
}

/* The training losses in the event files, in the order that TensorBoard reads them. */
static const char *event_losses(struct fixture *f)
{
    static const char tag[] = "\ntrain/loss\x15";
    name_list files = event_files(f);
    const char *losses = "";

    EACH (name, files) {
        int64_t size;
        const char *at = contents(f, f->folder, name, &size), *end = at + size;

        for (float loss; (at = memmem(at, (size_t)(end - at), tag, strlen(tag)));) {
            memcpy(&loss, at += strlen(tag), sizeof loss);
            losses = arena_printf(&f->arena, "%s%g", losses, loss);
        }
    }
    return losses;
}

TEST(events_have_each_step_once_across_crashes)
{
    int64_t size;

    launch(f, 0, 5, 1);
    launch(f, 3, 6, 2);
    assert_string_equal(event_losses(f), "111222");

    const char *newest = event_files(f).at[event_files(f).count - 1];
    contents(f, f->folder, newest, &size);
    assert_int_equal(truncate(path_join(&f->arena, f->folder, newest), size - 3), 0);
    launch(f, 5, 7, 3);
    assert_string_equal(event_losses(f), "1112233");
    launch(f, 2, 200, 4); /* the later checkpoints were damaged */
    launch(f, 130, 131, 5);
    assert_int_equal(strlen(event_losses(f)), 131);
    assert_true(starts_with(event_losses(f), "1144") && ends_with(event_losses(f), "445"));
    assert_int_equal(event_files(f).count, 3);
}

/* The checksum is the one that TensorBoard's own writer gives a length of 26. */
TEST(an_event_file_opens_with_its_version)
{
    launch(f, 0, 1, 1);

    const char *bytes = contents(f, f->folder, event_files(f).at[0], NULL);
    assert_memory_equal(bytes, "\x1a\0\0\0\0\0\0\0\x12\x9b\xd8\x2d\x09", 13);
    assert_memory_equal(bytes + 21,
                        "\x10\0\x1a\x0d"
                        "brain.Event:2",
                        17);
}

TEST(a_late_validation_joins_the_last_row)
{
    static const double losses[] = {1.0 / 3, 2};

    launch(f, 0, 3, 1);
    for (int i = 0; i < COUNT(losses); i++) {
        struct metrics metrics = {0};
        struct step_metrics late = {
            .step = 2,
            .valid_loss = losses[i],
            .valid_metrics = {.count = 1, .at = {{.name = "accuracy", .value = losses[i] / 4}}}};

        assert_int_equal(metrics_open(&f->arena, f->folder, 2, &metrics, &f->err), 0);
        assert_int_equal(metrics_add_validation(&metrics, &late, &f->err), 0);
        assert_int_equal(metrics_append(&metrics, &(struct step_metrics){.step = 3}, &f->err), 0);
        metrics_close(&metrics);

        const char *second = strchr(contents(f, f->folder, "metrics.jsonl", NULL), '\n') + 1;
        const char *third = strchr(second, '\n') + 1;
        json_t *row = json_loadb(second, (size_t)(third - second), JSON_REJECT_DUPLICATES, NULL);
        double got = json_number_value(json_object_get(row, "valid_loss"));
        double accuracy = json_number_value(json_object_get(row, "valid_accuracy"));
        json_decref(row);
        assert_near(got, losses[i], 0);
        assert_near(accuracy, losses[i] / 4, 0);
        assert_true(starts_with(third, "{\"step\": 3,"));
    }
}

TEST(a_long_history_keeps_its_mean_and_its_spike)
{
    enum { STEPS = 5000, SPIKE = 3333 };
    struct history *history = NEW(&f->arena, struct history);
    const struct series *loss = &history->series[MEASURE_LOSS];
    int64_t next = 1;

    launch(f, 0, SPIKE - 1, 2);
    launch(f, SPIKE - 1, SPIKE, 2 + STEPS);
    launch(f, SPIKE, STEPS, 2);
    assert_int_equal(history_read(&f->arena, f->folder, history, &f->err), 0);
    assert_in_range(loss->count, MOST_BUCKETS / 2, MOST_BUCKETS);
    assert_near(bucket_mean(&loss->all), 3, 0);
    for (const struct history_bucket *bucket = loss->at; bucket < loss->at + loss->count;
         bucket++) {
        assert_int_equal(bucket->first_step, next);
        next += bucket->count;
        assert_near(bucket->most, bucket->first_step <= SPIKE && SPIKE < next ? 2 + STEPS : 2, 0);
    }
    assert_int_equal(next, STEPS + 1);
    assert_int_equal(history->series[MEASURE_VALID_LOSS].count, 0);
}

/* For each token: 6 for each weight of a product, and 6 * positions * width in causal attention. */
TEST(flops_are_the_textbooks_under_any_layout)
{
    static const char text[] =
        "model = { use = \"gpt2\"; vars = { vocab = 13; width = 12; depth = 2; heads = 3; }; };"
        "data = { train = \"tokens.u16\"; seq_len = 5; }; train = { batch = 4; };";
    static const char layout[] = "parallel.mp=2 parallel.dp=2 parallel.pp=2 parallel.sequence=true "
                                 "parallel.recompute=[\"block.*\"]";
    double expected = 5 * (6 * (2 * 12 * 12 * 12 + 13 * 12) + 2 * 6 * 5 * 12);

    assert_near(model_flops(MUST(fixture_plan(f, text, "", 1))->graph), expected, 1e-6);
    assert_near(model_flops(MUST(fixture_plan(f, text, layout, 8))->graph), expected, 1e-6);
}

TEST(the_progress_line_has_the_share_of_a_known_peak)
{
    fixture_write_tokens(f, 200, 13);

    struct comm *comm = comm_alone(&f->arena);
    struct training training = {.job = *MUST(fixture_job(f, small_gpt2, "", comm)),
                                .control.steps = 10};
    double per_token =
        model_flops(training.job.plan->graph) / (double)training.job.dataset.spec.seq_len;
    int saved = dup(STDERR_FILENO), log = creat(path_join(&f->arena, f->folder, "log"), 0600);

    assert_near(announce_meter(&training).ideal_rate, 0, 0);
    training.job.backend.peak_flops = 1000 * per_token;

    struct progress_meter meter = announce_meter(&training);
    console_open(VERBOSITY_NORMAL);
    dup2(log, STDERR_FILENO);
    progress_report(comm, &meter,
                    &(struct step_metrics){.step = 4, .step_ms = 2000, .tokens_per_s = 420}, true);
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(log);
    assert_non_null(strstr(contents(f, f->folder, "log", NULL), "420 tokens/s  MFU 42%  12s left"));
}

/* Whether the word stands by itself in a line that starts so. */
static bool has_word(struct fixture *f, const char *text, const char *line_start, const char *word)
{
    for (const char *at = text; (at = strstr(at, line_start)); at++)
        if (strstr(arena_printf(&f->arena, "%.*s ", (int)strcspn(at + 1, "\n"), at + 1),
                   arena_printf(&f->arena, " %s ", word)))
            return true;
    return false;
}

TEST(the_manual_has_an_entry_for_every_op_and_names_its_keys)
{
    const char *source = getenv("SOURCE");
    const char *manual = contents(f, source ? source : ".", "man/apt-train-model.5", NULL);

    for (int i = 0; layer_kind_at(i); i++) {
        const struct layer_kind *kind = layer_kind_at(i);
        char *keys = arena_strdup(&f->arena, kind->keys ? kind->keys : "");

        if (!has_word(f, manual, "\n.It Ic ", kind->name))
            FAIL_TEST("apt-train-model(5) lacks the op %s", kind->name);
        for (const char *key; (key = strtok_r(keys, " ", &keys));)
            if (!has_word(f, manual, "\n.", key))
                FAIL_TEST("apt-train-model(5) lacks the key %s of %s", key, kind->name);
    }
}

SUITE(report, CASE(events_have_each_step_once_across_crashes),
      CASE(an_event_file_opens_with_its_version), CASE(a_late_validation_joins_the_last_row),
      CASE(a_long_history_keeps_its_mean_and_its_spike),
      CASE(flops_are_the_textbooks_under_any_layout),
      CASE(the_progress_line_has_the_share_of_a_known_peak),
      CASE(the_manual_has_an_entry_for_every_op_and_names_its_keys));
