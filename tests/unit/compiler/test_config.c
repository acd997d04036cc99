/* test_config.c: run files, as people write them and as they get them wrong. */
#include <stdlib.h>
#include <uchar.h>

#include "config/keys.h"
#include "job/optimizer.h"
#include "os/file.h"
#include "unit/unit.h"

static struct config *with_line(struct fixture *f, const char *line, const char *settings)
{
    return fixture_config(
        f,
        arena_printf(&f->arena, "model = { use = \"gpt2\"; }; train = { batch = 4; };\n%s", line),
        settings);
}

TEST(plain_input_that_libconfig_misreads_is_read_rightly)
{
    const struct config *c = MUST(fixture_config(
        f,
        "\ufeffmodel = { use = \"a#b//c\"; };\r\ntrain = { batch =\u00a04e0; seed = 3000000000;\r\n"
        "freeze = [\"a\", /* b */ ]; }; optimizer = { betas = [0, 0.5]; type = \"AdamW\"; } # end",
        ""));

    assert_string_equal(c->model.use->text, "a#b//c");
    assert_int_equal(c->train.batch, 4);
    assert_int_equal(c->train.seed, 3000000000);
    assert_int_equal(c->train.freeze.count, 1);
    assert_near(c->optimizer.betas[1], 0.5, 0);
}

TEST(unusual_spaces_and_leading_zeros_change_nothing)
{
    const struct config *c =
        MUST(with_line(f, "eval\u200b =\u202f{ every = 010; samples\u3000= 0x10; };", ""));

    assert_int_equal(c->eval.every.steps, 10);
    assert_int_equal(c->eval.samples, 16);
    c = MUST(with_line(f, "# a comment\reval = { every = 7; };\r", ""));
    assert_int_equal(c->eval.every.steps, 7);
}

static bool reads(struct fixture *f, const void *data, int64_t size, struct setting **root)
{
    return setting_read(&f->arena, fixture_write(f, "a.cfg", data, size), NOWHERE, root, &f->err) ==
           0;
}

TEST(utf16_and_utf32_are_read_in_either_byte_order)
{
    static const char16_t narrow[] = u"\ufeff\r\na = \"\u00e9\u4e2d\U0001f600\";";
    static const char32_t wide[] = U"\ufeff\r\na = \"\u00e9\u4e2d\U0001f600\";";
    struct setting *root;

    for (int form = 0; form < 4; form++) {
        int unit = form < 2 ? 2 : 4, size = (int)(unit == 2 ? sizeof narrow : sizeof wide) - unit;
        const char *little = unit == 2 ? (const char *)narrow : (const char *)wide;
        char bytes[sizeof wide];

        for (int i = 0; i < size; i++)
            bytes[i] = little[form % 2 ? i ^ (unit - 1) : i];
        assert_true(reads(f, bytes, size, &root));
        assert_string_equal(setting_find(root, "a")->text, "\u00e9\u4e2d\U0001f600");
        assert_refused(f, !reads(f, bytes, size - 1, &root), "a.cfg:2: |broken character");
    }
    assert_refused(f, !reads(f, narrow, sizeof narrow - 4 * sizeof *narrow, &root),
                   "UTF-16|broken");
    assert_refused(f, !reads(f, narrow + 1, 8, &root), "NUL|UTF-8");
}

/* With `after`, each copy has its index and that text added. */
static const char *repeated(struct fixture *f, const char *before, const char *after, int count)
{
    name_list copies = {0};

    for (int i = 0; i < count; i++)
        PUSH(&f->arena, copies,
             after ? arena_printf(&f->arena, "%s%d%s", before, i, after) : before);
    return join_texts(&f->arena, copies, "");
}

static bool parses(struct fixture *f, const char *text)
{
    struct setting *root;

    return reads(f, text, (int64_t)strlen(text), &root);
}

TEST(files_are_read_up_to_their_limits_and_refused_beyond)
{
    for (int over = 0; over <= 1; over++) {
        const char *rows[][2] = {
            {repeated(f, repeated(f, " ", NULL, 1024), NULL, 4096 + over), "4.0 MiB"},
            {repeated(f, "k", "=1;", 1024 + over), "at most 1024 keys"},
            {arena_printf(&f->arena, "a=%s%s;", repeated(f, "(", NULL, 64 + over),
                          repeated(f, ")", NULL, 64 + over)),
             "at most 64 deep"},
        };

        for (int i = 0; i < COUNT(rows); i++)
            if (over)
                assert_refused(f, !parses(f, rows[i][0]), rows[i][1]);
            else
                assert_true(parses(f, rows[i][0]));
    }
    assert_refused(f,
                   !with_line(f, "", arena_printf(&f->arena, "%sa=1", repeated(f, "a.", NULL, 64))),
                   "at most 64 parts");
}

TEST(a_list_of_many_shards_is_formatted)
{
    const char *shards = repeated(f, "\"/data/corpus/shard-", ".bin\", ", 50000);
    const struct config *c =
        MUST(with_line(f, arena_printf(&f->arena, "data = { train = [%s]; };", shards), ""));

    assert_memory_equal(setting_format(&f->arena, c->data.train) + 1, shards, strlen(shards) - 2);
}

static bool builds(struct fixture *f, const char *vars, const char *layers)
{
    return fixture_plan(f,
                        arena_printf(&f->arena,
                                     "model = { vars = { %s }; layers = (%s); };"
                                     "data = { train = \"t.u16\"; seq_len = 4; };"
                                     "train = { batch = 1; };",
                                     vars, layers),
                        "", 1);
}

TEST(endless_expressions_and_repeats_are_refused)
{
    const char *doubling = "v0 = 1;";
    const char *nested = "{ name = \"a\"; in = \"tokens\"; repeat = \"n\"; layers = ("
                         "{ name = \"b\"; repeat = \"n\"; layers = ("
                         "{ name = \"c\"; repeat = 0; layers = ({ op = \"relu\"; }); }); }); }";

    for (int i = 1; i < 60; i++)
        doubling = arena_printf(&f->arena, "%s v%d = \"v%d + v%d\";", doubling, i, i - 1, i - 1);
    assert_refused(f, !builds(f, doubling, nested), "at most 100000 terms");
    assert_refused(
        f, !builds(f, arena_printf(&f->arena, "n = \"%s\";", repeated(f, "(", NULL, 201)), nested),
        "200 deep");
    assert_refused(f, !builds(f, "n = 1e15;", nested), "repeat|50000");
}

/* Each is within the limits on one layer and on the count of layers. */
TEST(a_repeat_cannot_multiply_work_without_bound)
{
    const char *const rows[][2] = {
        {repeated(f, "{ op = \"relu\"; when = false; },", NULL, 20), "over 500000 entries"},
        {arena_printf(&f->arena, "{ op = \"add\"; when = false; in = [%s]; }",
                      repeated(f, "\"in\",", NULL, 20)),
         "over 500000 entries"},
        {arena_printf(&f->arena, "{ op = \"relu\"; when = \"0%s\"; }", repeated(f, " ", NULL, 999)),
         "at most 10000000 characters"},
        {arena_printf(&f->arena, "{ op = \"relu\"; name = \"%s\"; }", repeated(f, "n", NULL, 1024)),
         "at most 1024 characters"},
    };

    for (int i = 0; i < COUNT(rows); i++) {
        const char *layers = arena_printf(
            &f->arena, "{ name = \"a\"; in = \"tokens\"; repeat = 40000; layers = (%s); }",
            rows[i][0]);

        assert_refused(f, !builds(f, "", layers), rows[i][1]);
    }
    assert_refused(f, !fixture_plan(f, small_llama, "model.vars.head_size=4098", 1),
                   "at most 4096");
    assert_refused(
        f,
        !with_line(f, "",
                   arena_printf(&f->arena, "train.freeze=[%s]", repeated(f, "1,", NULL, 4097))),
        "train.freeze has 4097 items|at most 4096");
}

/* Checkpoints record the form, so a whole number's must stay. */
TEST(a_warm_up_is_steps_or_a_share_rounded_up)
{
    static const struct {
        const char *written, *form;
        int64_t of_100, of_101;
    } rows[] = {{"0", "0", 0, 0},         {"0.0", "0", 0, 0},     {"1.0", "1", 1, 1},
                {"1e2", "100", 100, 100}, {"0.07", "0.07", 7, 8}, {"1e-300", "1e-300", 1, 1}};

    for (int i = 0; i < COUNT(rows); i++) {
        const struct config *c =
            MUST(with_line(f, "", arena_printf(&f->arena, "optimizer.warmup=%s", rows[i].written)));

        assert_string_equal(key_format(&f->arena, key_find("optimizer.warmup"), c), rows[i].form);
        assert_int_equal(period_steps(c->optimizer.warmup, 100), rows[i].of_100);
        assert_int_equal(period_steps(c->optimizer.warmup, 101), rows[i].of_101);
    }

    const struct config *c = MUST(with_line(
        f, "optimizer = { lr = 1; schedule = \"wsd\"; warmup = 0.1; decay_steps = 0.2; };", ""));
    assert_near(learning_rate(&c->optimizer, 1, 20), 0.5, 0);
    assert_near(learning_rate(&c->optimizer, 16, 20), 1, 0);
    assert_near(learning_rate(&c->optimizer, 17, 20), 0.75, 0);
    assert_refused(f, !with_line(f, "", "optimizer.warmup=1.5"), "whole number|share");
    assert_refused(f, !with_line(f, "", "optimizer.warmup=-0.5"), "whole number|share");
}

TEST(mistakes_are_named_with_their_line)
{
    static const char *const rows[][2] = {
        {"/* open", "never ends"},
        {"amp = { level = 'O1'; };", "quote"},
        {"amp = { level = \u201cO1\u201d; };", "quote"},
        {"amp = { level = \u201eO1\u201c; };", "quote"},
        {"optimizer = { lr = 3e\u22124; };", "3e is not a number"},
        {"train = { seed = \u22121; };", "U+2212|a plain -"},
        {"eval = { \xe9 = 1; };", "0xe9 is not UTF-8"},
        {"amp = { level = O1; };", "O1 needs double quotes"},
        {"amp = { level = \"O1; };", "string never ends"},
        {"amp = { level = \"O3\"; };", "O3|use O0, O1 or O2"},
        {"amp = { level = \"O1\"; level = \"O2\"; };", "duplicate"},
        {"amp = { level = \"O1\"; ", "never closed"},
        {"amp = { white = [\"a\"); };", "does not match"},
        {"amp.level = \"O1\";", "dot"},
        {"@include \"/\"", "extends"},
        {"eval = { every = 50_000; };", "50_000 is not a number"},
        {"eval = { every = 99999999999999999999; };", "64 bits"},
        {"eval = { every = 2.5; };", "whole number"},
        {"eval = { every = 0; };", "eval.every is 0|at least 1"},
        {"eval = 3;", "must be a group"},
        {"optimizer = { lr = 0,1; };", "comma"},
        {"optimizer = { lr = 1e999; };", "finite"},
        {"optimizer = { clpi = 1; };", "did you mean optimizer.clip"},
        {"optimiser = { lr = 1; };", "did you mean optimizer"},
        {"optimizer = { seed = 1; };", "did you mean train.seed"},
        {"optimizer = { betas = [0.9, 1]; };", "below 1"},
        {"optimizer = { momentum = 0.9; };", "no effect|adamw"},
        {"optimizer = { lr = 0.1; min_lr = 0.01; };", "no effect|constant"},
        {"optimizer = { schedule = \"wsd\"; };", "decay_steps"},
        {"amp = { level = \"O1\"; loss_scale = 8; };", "no effect|bf16"},
        {"checkpoint = { every = \"soon\"; };", "3h50m"},
        {"parallel = { mp = 2; meshes = ({}); };", "both given"},
        {"extends = \"run.cfg\";", "circle"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(f, !with_line(f, rows[i][0], ""),
                       arena_printf(&f->arena, "run.cfg:2: |%s", rows[i][1]));
}

TEST(later_sources_win_and_groups_merge)
{
    static const char base[] = "train = { steps = 5; seed = 9; freeze = [\"a\", \"b\"]; };"
                               "parallel = { mp = 4; }; optimizer = { betas = [0.5, 0.5]; };";

    fixture_write(f, "base.cfg", base, (int64_t)strlen(base));

    const struct config *c =
        MUST(with_line(f, "extends = \"base.cfg\"; parallel = { mp = \"auto\"; };",
                       "train.seed=1 train.seed=2 train.freeze=c train.epochs=3 train.memory=2GiB "
                       "optimizer.type=sgd"));
    assert_int_equal(c->train.batch, 4);
    assert_int_equal(c->train.seed, 2);
    assert_int_equal(c->train.freeze.count, 1);
    assert_int_equal(c->train.steps, 0);
    assert_int_equal(c->train.memory, 2 * GIB);
    assert_int_equal(c->parallel.mp, 0);
    assert_int_equal(c->notices.count, 1);
    assert_non_null(strstr(c->notices.at[0], "optimizer.betas has no effect"));
}

TEST(inherited_keys_can_be_taken_back)
{
    const char *line = "data = { valid = \"v.txt\"; };";

    assert_null(MUST(with_line(f, line, "data.holdout=0.1"))->data.valid);
    assert_null(MUST(with_line(f, line, "data.valid="))->data.valid);
    assert_non_null(MUST(with_line(f, line, "data.holdout=0"))->data.valid);
    assert_near(MUST(with_line(f, "data = { holdout = 0.1; };", "data.valid=v.txt"))->data.holdout,
                0, 0);
    assert_near(
        MUST(with_line(f, "", "train.time_limit=1h train.time_limit=none"))->train.time_limit, 0,
        0);
}

TEST(paths_start_from_where_they_were_written)
{
    const struct config *c =
        MUST(with_line(f, "data = { train = \"a.txt\"; };", "data.valid=b.txt"));
    const char *path;

    assert_int_equal(setting_path(&f->arena, c->data.train, &path, &f->err), 0);
    assert_string_equal(path, path_join(&f->arena, f->folder, "a.txt"));
    assert_int_equal(setting_path(&f->arena, c->data.valid, &path, &f->err), 0);
    assert_string_equal(path, "b.txt");
}

TEST(a_bad_override_names_its_key)
{
    assert_refused(f, !with_line(f, "", "train.batch=many"), "-s train.batch: |whole number");
    assert_refused(f, !with_line(f, "", "train.batch"), "KEY=VALUE");
    assert_refused(f, !with_line(f, "", "train..batch=1"), "KEY=VALUE");
}

TEST(the_manual_describes_every_key)
{
    const char *source = getenv("SOURCE");
    char *manual;

    if (file_read_at_most(&f->arena,
                          path_join(&f->arena, source ? source : ".", "man/apt-train.cfg.5"),
                          NOWHERE, GIB, &manual, NULL, &f->err) != 0)
        FAIL_TEST("%s", f->err.message);
    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++)
        if (!strstr(manual, arena_printf(&f->arena, "Ic %s", key->path)))
            FAIL_TEST("apt-train.cfg(5) lacks %s", key->path);
}

/* Whatever happens to the text, the answer is a plan or a message. */
TEST(mutated_run_files_never_crash)
{
    static const char alphabet[] = "{}()[];,=\"/*#.-019e \\\xc2";
    int accepted = 0;

    for (int round = 0; round < 1500; round++) {
        uint64_t draws = f->draws;

        fixture_reset(f);
        f->draws = draws;

        char *text = arena_strdup(&f->arena, every_op);
        for (int edits = draw_int(f, 1, 2); edits > 0; edits--)
            text[draw_int(f, 0, (int)strlen(text) - 1)] =
                alphabet[draw_int(f, 0, COUNT(alphabet) - 2)];
        if (fixture_plan(f, text, "parallel.mp=2", 2))
            accepted++;
        else
            assert_true(f->err.message[0] && !strstr(f->err.message, "internal error"));
    }
    assert_in_range(accepted, 1, 1000);
}

SUITE(config, CASE(plain_input_that_libconfig_misreads_is_read_rightly),
      CASE(unusual_spaces_and_leading_zeros_change_nothing),
      CASE(utf16_and_utf32_are_read_in_either_byte_order),
      CASE(files_are_read_up_to_their_limits_and_refused_beyond),
      CASE(a_list_of_many_shards_is_formatted), CASE(endless_expressions_and_repeats_are_refused),
      CASE(a_repeat_cannot_multiply_work_without_bound),
      CASE(a_warm_up_is_steps_or_a_share_rounded_up), CASE(mistakes_are_named_with_their_line),
      CASE(later_sources_win_and_groups_merge), CASE(inherited_keys_can_be_taken_back),
      CASE(paths_start_from_where_they_were_written), CASE(a_bad_override_names_its_key),
      CASE(the_manual_describes_every_key), CASE(mutated_run_files_never_crash));
