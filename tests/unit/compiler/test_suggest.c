/* test_suggest.c: what is offered for an unknown name, and when nothing is. */
#include <stdlib.h>

#include "config/foreign.h"
#include "config/keys.h"
#include "os/file.h"
#include "unit/unit.h"

static name_list words_of(struct fixture *f, const char *text)
{
    char *rest = arena_strdup(&f->arena, text);
    name_list words = {0};

    while (rest)
        PUSH(&f->arena, words, strsep(&rest, " "));
    return words;
}

TEST(only_a_slip_of_the_fingers_is_near)
{
    static const char *const rows[][3] = {
        {"widht", "width depth", "did you mean width?"},
        {"MP", "mp dp", "did you mean mp?"},
        {"--top_k", "--top-k --top-p", "did you mean --top-k?"},
        {"selu", "gelu tanh silu", "did you mean gelu or silu?"},
        {"block.*.atn", "block.0.attn block.0.mlp", "did you mean block.0.attn?"},
        {"up", "block.0.up block.0.down", "did you mean block.0.up?"},
        {"b200", "a100 h100", "use a100 or h100"},
        {"h200", "a100 h100", "use a100 or h100"},
        {"gpu", "cpu cuda", "use cpu or cuda"},
        {"block.9", "block.0 block.1 block.1", "use block.0 or block.1"},
        {"block.0.attention.z", "block.0.attention.q", "use block.0.attention.q"},
        {"", "a b", "use a or b"},
        {"z", "a b c d e f g h i j k l m n o p q r s t u v w x y",
         "none of the 25 names is like it"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_string_equal(suggest(&f->arena, rows[i][0], words_of(f, rows[i][1])), rows[i][2]);
}

TEST(other_trainers_names_lead_to_ours)
{
    static const char *const rows[][2] = {
        {"learning_rate", "did you mean optimizer.lr?"},
        {"optimizer.learning_rate", "did you mean optimizer.lr?"},
        {"train.Learning-Rate", "did you mean optimizer.lr?"},
        {"optimizer.lerning_rate", "did you mean optimizer.lr?"},
        {"train.gradient_accumulation_steps", "train.micro_batches? It divides train.batch"},
        {"training_args.warmup_ratio", "training_args.warmup_ratio|optimizer.warmup?|share"},
        {"pipeline.accumulate_steps", "did you mean train.micro_batches?"},
        {"eval.steps", "did you mean eval.every?"},
        {"train.every", "did you mean eval.every or checkpoint.every?"},
        {"model.width", "did you mean model.vars.width?"},
        {"model.vars.hidden_size", "did you mean width?"},
        {"model.vars.layers", "did you mean depth?"},
        {"model.vars.lr", "did you mean optimizer.lr?"},
        {"model.vars.n_positions", "; use vocab, width"},
        {"logging_steps", "; every step is logged"},
        {"data.packing", "; examples are always packed"},
        {"lora.bias", "did you mean lora.train?"},
        {"parallel.moe_degree", "moe_degree; apt-train --keys"},
        {"data.min_length", "min_length; apt-train --keys"},
        {"optimizer.nesterov", "nesterov; apt-train --keys"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(
            f, !fixture_plan(f, small_llama, arena_printf(&f->arena, "%s=1", rows[i][0]), 1),
            rows[i][1]);
}

TEST(megatrons_ways_lead_to_ours)
{
    static const char *const rows[][2] = {
        {"load=ck", "model.load?|weights alone|resumes"},
        {"train.samples=9", "train.steps? Divide"},
        {"model.vars.swiglu=true", "model.use?|SwiGLU"},
        {"parallel.recompute=full", "matches no layer; use block.*, block.*.attn or block.*.mlp"},
        {"parallel.recompute=true", "names layers; use block.*, "},
        {"parallel.recompute=block.*.atn", "did you mean block.0.attn"},
        {"parallel.ep=2 parallel.dp=2", "data-parallel size is ep x dp"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(f, !fixture_plan(f, small_llama, rows[i][0], 2), rows[i][1]);
}

TEST(each_foreign_name_has_one_meaning_that_exists)
{
    for (int i = 0; i < foreign_name_count; i++) {
        const struct foreign_name *row = &foreign_names[i];
        name_list names = words_of(f, row->theirs);

        if (row->ours && !starts_with(row->ours, "--") && !starts_with(row->ours, "model.vars."))
            assert_non_null(key_find(row->ours));
        EACH (name, names) {
            struct guess guess = guess_setting(&f->arena, name);

            assert_string_equal(join_texts(&f->arena, guess.meant, " "),
                                row->ours ? row->ours : "");
            assert_ptr_equal(guess.remark, row->remark);
        }
    }
}

/* A row of its tables is `.It Li NAME , NAME Ta Ic KEY ...`, or has Fl for Li. */
TEST(the_migration_page_agrees_with_the_suggestions)
{
    const char *source = getenv("SOURCE");
    int checked = 0;
    char *page;

    if (file_read_at_most(&f->arena,
                          path_join(&f->arena, source ? source : ".", "man/apt-train-migration.7"),
                          NOWHERE, GIB, &page, NULL, &f->err) != 0)
        FAIL_TEST("%s", f->err.message);
    for (char *line; (line = strsep(&page, "\n"));) {
        char *ours = strstr(line, " Ta Ic ");

        if (!ours)
            continue;
        *ours = '\0';
        ours += strlen(" Ta Ic ");

        const char *key = strsep(&ours, " ");
        name_list words = words_of(f, line);
        EACH (word, words) {
            if (strlen(word) <= strlen(".It") && word[0] != '-')
                continue;

            const char *advice = guess_format(&f->arena, guess_setting(&f->arena, word));
            if (!advice || !strstr(advice, key))
                FAIL_TEST("%s does not lead to %s", word, key);
            checked++;
        }
    }
    assert_in_range(checked, 80, 1000);
}

TEST(another_language_is_named)
{
    static const char *const rows[][3] = {
        {"a.cfg", "# TRL\nmodel_name_or_path: Qwen/Qwen3\n", "this is YAML"},
        {"a.cfg", "train:\r\n  steps: 3\r\n", "this is YAML"},
        {"a.cfg", "---\ntrain: {steps: 3}\n", "this is YAML"},
        {"a.yaml", "learning_rate: 1e-4\n", "this is YAML"},
        {"a.cfg", "seed = 1\n\n[train]\nsteps = 3\n", "this is TOML"},
        {"a.toml", "train.steps = 3\n", "this is TOML"},
        {"a.cfg", "{\n  \"train\": {\"steps\": 3}\n}\n", "this is JSON"},
        {"a.cfg", "train:\n{ steps: three }\n", "three needs double quotes"},
        {"a.yaml", "train = { steps = three; };", "three needs double quotes"},
    };

    for (int i = 0; i < COUNT(rows); i++) {
        const char *path = fixture_write(f, rows[i][0], rows[i][1], (int64_t)strlen(rows[i][1]));
        struct setting *root;

        assert_refused(f, setting_read(&f->arena, path, NOWHERE, &root, &f->err) != 0, rows[i][2]);
    }
}

SUITE(suggest, CASE(only_a_slip_of_the_fingers_is_near), CASE(other_trainers_names_lead_to_ours),
      CASE(megatrons_ways_lead_to_ours), CASE(each_foreign_name_has_one_meaning_that_exists),
      CASE(the_migration_page_agrees_with_the_suggestions), CASE(another_language_is_named));
