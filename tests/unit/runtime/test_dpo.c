/* test_dpo.c: pairs as samples, the loss in a plan, and the reference's margins. */
#include "job/reference.h"
#include "ops/reductions/head.h"
#include "unit/unit.h"

static const char run_file[] =
    "model = { use = \"llama\"; vars = { vocab = 256; width = 8; depth = 1; heads = 2; ffn = 8; }; "
    "};"
    "data = { train = \"pairs.jsonl\"; tokenizer = \"bytes\"; seq_len = 4; shuffle = false; };"
    "train = { batch = 3; }; objective = { type = \"dpo\"; };";

/* The third is the first again, and the last differs from the second only where it is cut. */
static void write_pairs(struct fixture *f)
{
    static const char rows[] = "{\"prompt\": \"p\", \"chosen\": \"x\", \"rejected\": \"yz\"}\n"
                               "{\"prompt\": \"pq\", \"chosen\": \"abcd\", \"rejected\": \"\"}\n"
                               "{\"prompt\": \"p\", \"chosen\": \"x\", \"rejected\": \"yz\"}\n"
                               "{\"prompt\": \"p\", \"chosen\": \"yz\", \"rejected\": \"x\"}\n"
                               "{\"prompt\": \"pq\", \"chosen\": \"abce\", \"rejected\": \"\"}\n";

    fixture_write(f, "pairs.jsonl", rows, sizeof rows - 1);
}

/* Every range of positions, as any layout might read it. */
static void assert_sample(struct fixture *f, struct job *job, int64_t sample, enum input_role role,
                          const int32_t expected[8])
{
    for (int64_t begin = 0; begin < 8; begin++)
        for (int64_t end = begin + 1; end <= 8; end++) {
            int32_t *got = NEW_ARRAY(&f->arena, int32_t, end - begin);

            assert_int_equal(source_read(&job->reader, job->dataset.train.at, sample,
                                         graph_input(job->plan->graph, role),
                                         (struct box){.ndims = 2, .at = {{0, 1}, {begin, end}}},
                                         got, &f->err),
                             0);
            assert_memory_equal(got, expected + begin, (size_t)(end - begin) * sizeof *got);
        }
}

TEST(dpo_lays_a_pair_as_two_documents)
{
    enum { F = SIDE_FIRST, C = SIDE_CHOSEN, R = SIDE_REJECTED };

    write_pairs(f);

    struct job *job = MUST(fixture_job(f, run_file, "", NULL));
    assert_sample(f, job, 0, INPUT_TOKENS, (int32_t[]){'p', 'x', 'p', 'y', 'z', 0, 0, 0});
    assert_sample(f, job, 0, INPUT_TARGETS, (int32_t[]){'x', '\n', 'y', 'z', '\n', -1, -1, -1});
    assert_sample(f, job, 0, INPUT_POSITIONS, (int32_t[]){0, 1, 0, 1, 2, 0, 0, 0});
    assert_sample(f, job, 0, INPUT_SIDES, (int32_t[]){F, C, R, R, R, 0, 0, 0});
    assert_sample(f, job, 1, INPUT_TOKENS, (int32_t[]){'p', 'q', 'a', 'b', 'p', 'q', 0, 0});
    assert_sample(f, job, 1, INPUT_TARGETS, (int32_t[]){-1, 'a', 'b', 'c', -1, '\n', -1, -1});
}

static struct unscored unscored_of(struct fixture *f, struct job *job, int64_t consumed)
{
    struct unscored unscored;
    sample_list samples = {0};

    for (int64_t i = 0; i < consumed; i++)
        PUSH(&f->arena, samples, dataset_training_sample(&job->dataset, i));
    assert_int_equal(reference_find_unscored(job, samples, &unscored, &f->err), 0);
    assert_int_equal(reference_score(job, &unscored, (struct interruption){0}, &f->err), 0);
    return unscored;
}

TEST(dpo_scores_each_pair_that_is_read_once)
{
    write_pairs(f);

    struct job *job = MUST(fixture_job(f, run_file, "", NULL));
    struct unscored first = unscored_of(f, job, 3), rest = unscored_of(f, job, 12);
    assert_int_equal(first.pairs.count, 2);
    assert_int_equal(rest.pairs.count, 1);
    assert_int_equal(rest.pairs.at[0].index, 3);

    double margin = margins_find(&job->reference, first.keys.at[0]);
    assert_true(margin > 1); /* of a model that knows nothing, for the shorter answer */
    assert_near(margins_find(&job->reference, rest.keys.at[0]), -margin, 1e-5);
    assert_near(feed_training_batch(job, (struct training_batch){.loss_scale = 1}).loss, log(2),
                1e-6);
}

TEST(dpo_never_trains_on_a_pair_without_a_margin)
{
    write_pairs(f);

    struct job *job = MUST(fixture_job(f, run_file, "", NULL));
    unscored_of(f, job, 1);
    feed_training_batch(job, (struct training_batch){.loss_scale = 1});
    assert_refused(f, feed_check(job, &f->err), "pairs.jsonl|pair 2|reference");
}

TEST(dpo_plans_hold_no_logits)
{
    static const char *const layouts[] = {
        "parallel.dp=4",
        "parallel.mp=4 parallel.sequence=true",
        "parallel.mp=2 parallel.pp=2 parallel.schedule=zb-h1 train.micro_batches=2",
        "parallel.dp=2 parallel.pp=2 parallel.schedule=zb-v train.freeze=head",
    };

    write_pairs(f);
    for (int i = 0; i < COUNT(layouts); i++) {
        const struct plan *plan = MUST(fixture_plan(
            f, run_file,
            arena_printf(&f->arena,
                         "model.vars.vocab=100003 model.vars.depth=8 model.vars.width=1024 "
                         "model.vars.ffn=4096 data.seq_len=2048 "
                         "train.batch=8 %s",
                         layouts[i]),
            4));
        int heads = 0;

        EACH (node, plan->graph->nodes) {
            heads += node->op == &op_head_grad;
            for (int o = 0; o < node->noutputs; o++)
                assert_false(node->out[o]->shape.ndims == 3 &&
                             shape_width(&node->out[o]->shape) == 100003);
        }
        assert_int_equal(heads, 1);
    }
}

TEST(dpo_margins_survive_their_file_and_show_damage)
{
    struct margins written = {.model = 7}, read = {0};

    for (uint64_t i = 0; i < 1000; i++)
        margins_set(&written, 2 * i * i + 1, (float)i - 500);
    assert_true(margins_await(&written, 5) && !margins_await(&written, 5));
    assert_false(margins_await(&written, 3));

    struct attachment file = margins_write(&f->arena, &written);
    assert_int_equal(margins_read(&read, &file, "run", &f->err), 0);
    assert_true(read.model == 7 && read.count == 1000 && isnan(margins_find(&read, 5)));
    for (uint64_t i = 0; i < 1000; i++)
        assert_near(margins_find(&read, 2 * i * i + 1), (double)i - 500, 0);

    ((char *)file.data)[100] ^= 1;
    assert_refused(f, margins_read(&read, &file, "run", &f->err), "run|damaged");
    file.bytes = 5;
    assert_refused(f, margins_read(&read, &file, "run", &f->err), "run|damaged");
    margins_free(&written);
    margins_free(&read);
}

SUITE(dpo, CASE(dpo_lays_a_pair_as_two_documents), CASE(dpo_scores_each_pair_that_is_read_once),
      CASE(dpo_never_trains_on_a_pair_without_a_margin), CASE(dpo_plans_hold_no_logits),
      CASE(dpo_margins_survive_their_file_and_show_damage));
