/* test_control.c: budgets, the steps that settings name, and changes against a checkpoint. */
#include "config/keys.h"
#include "train/control.h"
#include "unit/unit.h"

/* tokens.u16 has 142 samples of 7 tokens, and a step takes 6. */
#define TWO_SOURCES "data.train=({path=\"a.u16\";},{path=\"b.u16\";}) "

static bool settles(struct fixture *f, const char *text, const char *settings,
                    const struct manifest *saved, struct control *c)
{
    struct dataset *data = NEW(&f->arena, struct dataset);

    *c = (struct control){.arena = &f->arena,
                          .config = fixture_config(f, text, settings),
                          .dataset = data,
                          .saved = saved};
    return c->config && dataset_describe(&f->arena, c->config, NULL, data, &f->err) == 0 &&
           budget_settle(c, &f->err) == 0 && control_check(c, &(name_list){0}, &f->err) == 0 &&
           (!saved || control_check_past(c, &f->err) == 0);
}

static struct control control_of(struct fixture *f, const char *settings,
                                 const struct manifest *saved)
{
    struct control c;

    if (!settles(f, small_llama, settings, saved, &c))
        FAIL_TEST("%s", f->err.message);
    return c;
}

/* What a run with these settings saves after that step. */
static struct manifest *saved_after(struct fixture *f, const char *settings, int64_t step)
{
    struct control c = control_of(f, settings, NULL);
    struct manifest *m = NEW(&f->arena, struct manifest);

    *m = (struct manifest){.folder = "old",
                           .steps = c.steps,
                           .seq_len = 7,
                           .progress = {.step = step, .samples = 6 * step, .tokens = 42 * step}};
    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->shapes_results)
            PUSH(&f->arena, m->identity,
                 (struct named_text){key->path, key_format(&f->arena, key, c.config)});
    return m;
}

TEST(tokens_are_rounded_up_to_steps_and_stay_spent_when_the_batch_changes)
{
    struct manifest *saved = saved_after(f, "train.tokens=420", 4);

    assert_int_equal(control_of(f, "train.tokens=420", NULL).steps, 10);
    assert_int_equal(control_of(f, "train.tokens=421", NULL).steps, 11);
    assert_int_equal(control_of(f, "train.tokens=42000000000", NULL).steps, 1000000000);
    assert_int_equal(control_of(f, "train.tokens=420", saved).steps, 10);
    assert_int_equal(control_of(f, "train.tokens=420 train.batch=12", saved).steps, 4 + 3);
    saved->progress.tokens = 0; /* as in format 2 */
    assert_int_equal(control_of(f, "train.tokens=420 data.seq_len=21", saved).steps, 4 + 2);
}

TEST(examples_are_charged_the_mean_length_of_their_phase)
{
    static const char rows[] = "{\"input_ids\": [1, 2]}\n{\"input_ids\": [1, 2, 3, 4]}\n";
    const char *settings =
        arena_printf(&f->arena,
                     "data.train=({path=\"%s\";},{path=\"%s/tokens.u16\";weight=0;}) "
                     "data.tokenizer=bytes train.tokens=200 "
                     "data.phases=({from=4;weights=[1,1];},{from=6;weights=[0,1];})",
                     fixture_write(f, "rows.jsonl", rows, sizeof rows - 1), f->folder);
    struct control c = control_of(f, settings, NULL);
    struct manifest saved = *saved_after(f, settings, 0);

    assert_int_equal(budget_step_tokens(&c, 3), 12);
    assert_int_equal(budget_step_tokens(&c, 4), 27);
    assert_int_equal(budget_step_tokens(&c, 6), 42);
    assert_int_equal(c.steps, 8); /* 36 + 54 + 126 */
    while (saved.progress.step < c.steps) {
        saved.progress.tokens += budget_step_tokens(&c, ++saved.progress.step);
        assert_int_equal(control_of(f, settings, &saved).steps, c.steps);
    }
}

TEST(skipped_steps_are_the_same_however_they_are_written)
{
    struct control c = control_of(f, "train.steps=9 train.skip=(9,\"3-5\",4,6.0,1)", NULL);

    assert_string_equal(skip_format(&f->arena, c.config), "(1, \"3-6\", 9)");
    for (int step = 1; step <= 9; step++)
        assert_int_equal(control_skips(&c, step), step != 2 && step != 7 && step != 8);
}

TEST(steps_and_budgets_that_cannot_be_are_refused)
{
    static const char *const rows[][2] = {
        {"train.steps=5 train.tokens=9", "train.steps and train.tokens are both given"},
        {"train.epochs=5 train.tokens=9", "train.epochs and train.tokens are both given"},
        {"train.tokens=1e15", "train.tokens makes|at most 2147483647"},
        {"train.tokens=0", "train.tokens is 0"},
        {"train.skip=0", "train.skip takes steps"},
        {"train.skip=1.5", "train.skip takes steps"},
        {"train.skip=5-4", "train.skip takes steps"},
        {"train.skip=5-", "train.skip takes steps"},
        {"train.skip=1-99999999999999999999", "train.skip takes steps"},
        {"train.steps=5 train.skip=4-6", "train.skip names step 6|ends with step 5|train.steps"},
        {"eval.every=30m", "eval.every is \"30m\"|steps or \"epoch\""},
        {"checkpoint.every=epochs", "a time|\"epoch\""},
        {"data.phases={from=2;weights=1;}", "data.train is one source"},
        {"data.train=({path=\"a.u16\";},{path=\"b.u16\";weight=0;})", "b.u16 would never be read"},
        {TWO_SOURCES "data.phases={from=1;weights=[0,1];}", "a.u16 would never be read"},
        {TWO_SOURCES "data.phases={from=2;}", "needs its first step and its weights"},
        {TWO_SOURCES "data.phases={form=2;}", "\"form\"|from"},
        {TWO_SOURCES "data.phases=[2]", "must be a group"},
        {TWO_SOURCES "data.phases={from=0;weights=[1,1];}", "from is 0"},
        {TWO_SOURCES "data.phases={from=2;weights=[1];}", "has 1 weight,|2 sources"},
        {TWO_SOURCES "data.phases={from=2;weights=[0,0];}", "a weight above 0"},
        {TWO_SOURCES "data.phases={from=2;weights=[2,-1];}", "a weight is -1"},
        {TWO_SOURCES "data.phases=({from=2;weights=[1,2];},{from=2;weights=[1,3];})",
         "each must start later"},
        {TWO_SOURCES "train.tokens=420 data.phases={from=11;weights=[1,2];}",
         "data.phases names step 11|ends with step 10|train.tokens"},
    };
    struct control c;

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(f, !settles(f, small_llama, rows[i][0], NULL, &c), rows[i][1]);
}

TEST(a_later_budget_replaces_the_files_and_only_notes_what_it_cuts_off)
{
    static const char recipe[] = "model = { use = \"llama\"; };"
                                 "data = { train = \"tokens.u16\"; seq_len = 7; };"
                                 "train = { batch = 6; steps = 900; skip = 500; };";
    name_list notices = {0};
    struct control c;

    assert_true(settles(f, recipe, "train.tokens=84", NULL, &c));
    assert_int_equal(c.steps, 2);
    assert_int_equal(control_check(&c, &notices, &f->err), 0);
    assert_int_equal(notices.count, 1);
    assert_true(starts_with(notices.at[0], "note: train.skip names step 500"));
}

TEST(only_steps_that_are_still_to_come_may_be_added)
{
#define RUN TWO_SOURCES "train.steps=9 "
    const struct manifest *saved =
        saved_after(f, RUN "train.skip=2-3 data.phases={from=3;weights=[1,2];}", 5);
    struct control c;

    control_of(f, RUN "train.skip=[2,3,6]", saved);
    control_of(f, RUN "data.phases=({from=3;weights=[1,9];},{from=6;weights=[1,1];})", saved);
    assert_refused(f, !settles(f, small_llama, RUN "train.skip=2-7", saved, &c),
                   "names step 4|already in old|--from");
    assert_refused(f, !settles(f, small_llama, RUN "train.skip=5", saved, &c), "names step 5");
    assert_refused(f,
                   !settles(f, small_llama, RUN "data.phases={from=5;weights=[1,2];}", saved, &c),
                   "new phase from step 5|step 6 or later");
}

TEST(a_rate_jumps_only_if_the_schedule_has_moved)
{
#define LINEAR "optimizer.lr=1 optimizer.schedule=linear "
#define WSD "optimizer.lr=1 optimizer.schedule=wsd optimizer.decay_steps=0.2 "
    static const char *const rows[][3] = {
        {LINEAR "train.steps=10", LINEAR "train.steps=10", ""},
        {LINEAR "train.steps=10", LINEAR "train.tokens=420", ""},
        {LINEAR "train.tokens=420", LINEAR "train.steps=20",
         "from 0.2 at step 8 to 0.55 at step 9"},
        {WSD "train.steps=10", WSD "train.steps=100", ""},
        {WSD "train.steps=8", WSD "train.steps=100", "from 0 at step 8 to 1 at step 9"},
        {"optimizer.lr=1 train.steps=99", WSD "train.steps=10", ""},
        {"optimizer.lr=1 train.steps=99", WSD "train.steps=9", "from 1 at step 8 to 0 at step 9"},
    };

    for (int i = 0; i < COUNT(rows); i++) {
        struct control c = control_of(f, rows[i][1], saved_after(f, rows[i][0], 8));
        const char *jump = control_rate_jump(&c);

        assert_string_equal(jump ? jump : "", rows[i][2]);
    }
}

SUITE(control, CASE(tokens_are_rounded_up_to_steps_and_stay_spent_when_the_batch_changes),
      CASE(examples_are_charged_the_mean_length_of_their_phase),
      CASE(skipped_steps_are_the_same_however_they_are_written),
      CASE(steps_and_budgets_that_cannot_be_are_refused),
      CASE(a_later_budget_replaces_the_files_and_only_notes_what_it_cuts_off),
      CASE(only_steps_that_are_still_to_come_may_be_added),
      CASE(a_rate_jumps_only_if_the_schedule_has_moved));
