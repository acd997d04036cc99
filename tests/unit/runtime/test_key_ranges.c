/* test_key_ranges.c: which keys attention sees, under documents and windows, and from a cache. */
#include "backend/cpu/cpu.h"
#include "backend/ref/ref.h"
#include "generate/generate.h"
#include "job/job_inputs.h"
#include "selftest/kernel_trial.h"
#include "unit/unit.h"

enum { Q, K, V, POSITIONS, ORIGINS, MASK };

static const struct node *attention_in(const struct plan *plan, const char *path, enum phase phase)
{
    EACH (node, plan->graph->nodes)
        if (node->phase == phase && node->op->flops && same_text(node->layer->path, path))
            return node;
    FAIL_TEST("there is no %s", path);
}

/* By the reference, or by the CPU's best kernels. */
static struct call run(struct fixture *f, const struct plan *plan, struct call call, bool is_fast)
{
    struct cpu_options options = {.threads = 1, .isa = cpu_best_isa()};
    struct backend backend =
        is_fast ? backend_cpu(&f->arena, plan->graph, options) : backend_reference();
    struct call result;

    assert_int_equal(trial_run(&f->arena, &backend, &call, &result, NULL, &f->err), 0);
    if (backend.close)
        backend.close(&backend);
    return result;
}

static const struct plan *documents_plan(struct fixture *f, const char *settings)
{
    return MUST(fixture_plan(
        f, every_op,
        arena_printf(&f->arena, "data.document_mask=true model.vars.causal=true train.batch=1 %s",
                     settings),
        1));
}

static struct call draw_call(struct fixture *f, const struct plan *plan, const char *path,
                             enum phase phase)
{
    static const struct batch_context without_dropout;
    struct call call = trial_draw(&f->arena, plan, layout_coords(&plan->layout, 0),
                                  attention_in(plan, path, phase), 0);

    call.batch = &without_dropout;
    return call;
}

/* With q = 0 all keys weigh the same, and with v = 2^t their mean tells which they were. */
static void assert_means(struct fixture *f, const struct plan *plan, struct call call,
                         const double *means)
{
    memset(call.in[Q].data, 0, (size_t)tensor_bytes(&call.in[Q]));
    for (int64_t i = 0; i < tensor_count(&call.in[V]); i++)
        ((float *)call.in[V].data)[tensor_offset(&call.in[V], i)] =
            (float)(1 << i / tensor_width(&call.in[V]));
    for (int is_fast = 0; is_fast < 2; is_fast++) {
        struct tensor y = run(f, plan, call, is_fast).out[0];

        for (int64_t i = 0; i < tensor_count(&y); i++) {
            double mean = means[i / tensor_width(&y)];

            assert_near(((const float *)y.data)[i], mean, 1e-6 * mean);
        }
    }
}

TEST(a_query_sees_its_own_document_within_the_window)
{
    static const int32_t positions[] = {0, 1, 2, 3, 4, 0, 0, 1, 2};
    static const double means[] = {1, 3 / 2.0, 7 / 3.0, 14 / 3.0, 28 / 3.0, 32, 64, 96, 448 / 3.0};
    const struct plan *plan = documents_plan(f, "data.seq_len=9 model.vars.window=3");
    struct call call = draw_call(f, plan, "dropped", PHASE_FORWARD);

    memcpy(call.in[POSITIONS].data, positions, sizeof positions);
    assert_means(f, plan, call, means);
}

/* Queries 0 and 5 are left with no key. */
TEST(a_mask_hides_keys_and_a_query_without_any_gives_zeros)
{
    static const int32_t positions[] = {0, 1, 2, 3, 4, 0, 1}, mask[] = {0, 1, 0, 7, -1, 0, 1};
    static const double means[] = {0, 2, 2, 5, 26 / 3.0, 0, 64};
    const struct plan *plan = documents_plan(f, "data.seq_len=7");
    struct call call = draw_call(f, plan, "masked", PHASE_FORWARD);

    memcpy(call.in[POSITIONS].data, positions, sizeof positions);
    memcpy(call.in[MASK].data, mask, sizeof mask);
    assert_means(f, plan, call, means);
}

/* Of a tensor of one sample, with a row for each position. */
static void keep_positions(struct tensor *t, struct range kept)
{
    int64_t row_bytes = tensor_bytes(t) / tensor_dim(t, 1);

    t->data = (char *)t->data + kept.begin * row_bytes;
    t->box.at[1] = kept;
    if (t->box.ndims == 2)
        t->pitch = range_size(kept);
}

/* As a rank of a split context would hold them: the middle queries, and keys on both sides. */
TEST(queries_and_keys_are_placed_by_their_boxes)
{
    const struct range queries = {.begin = 101, .end = 215}, keys = {.begin = 52, .end = 230};
    const struct plan *plan = documents_plan(f, "data.seq_len=250 model.vars.window=50");
    struct call whole = draw_call(f, plan, "dropped", PHASE_FORWARD), part;

    whole.batch = &(struct batch_context){.training = true};
    part = whole;
    keep_positions(&part.in[Q], queries);
    keep_positions(&part.in[POSITIONS], queries);
    keep_positions(&part.in[K], keys);
    keep_positions(&part.in[V], keys);
    keep_positions(&part.out[0], queries);
    part.out[1].box.at[2] = queries;
    part.out[1].pitch = range_size(queries);
    for (int is_fast = 0; is_fast < 2; is_fast++) {
        struct tensor got = run(f, plan, part, is_fast).out[0];
        struct tensor expected = run(f, plan, whole, is_fast).out[0];

        keep_positions(&expected, queries);
        assert_near(trial_error(&got, &expected), 0, 1e-5);
    }
}

static const char windowed[] =
    "model = { vars = { window = 5; causal = true; }; layers = ("
    "{ name = \"embed\"; op = \"embedding\"; in = \"tokens\"; rows = 13; size = 8; init = 1; },"
    "{ name = \"block\"; repeat = 2; residual = true; layers = ("
    "  { op = \"rope\"; head_size = 4; },"
    "  { op = \"attention\"; in = [\"rope\", \"rope\", \"in\"]; head_size = 4;"
    "    window = \"window\"; causal = \"causal\"; }); },"
    "{ name = \"head\"; op = \"linear\"; size = 13; init = 1; },"
    "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); };"
    "data = { train = \"tokens.u16\"; seq_len = 100; }; train = { batch = 1; steps = 1; };"
    "optimizer = { lr = 0.1; };";

/* Two windows of 5 reach back over 9 tokens, and rope goes by distances alone. */
TEST(generation_past_the_window_gives_a_full_pass_s_logits)
{
    enum { LENGTH = 100, REACH = 9 };
    struct predictor stepping = predictor_start(drawn_generator(f, windowed));
    struct job *other = drawn_generator(f, windowed);
    int32_t ids[LENGTH];

    for (int length = 1; length <= LENGTH; length++) {
        struct predictor full = predictor_start(other);

        ids[length - 1] = draw_int(f, 0, 12);
        predict(&stepping, ids, length);
        predict(&full, ids, length);
        assert_near(largest_difference(&stepping, &full), 0, 1e-4);
    }
    for (int kept = REACH - 1; kept <= REACH; kept++) {
        struct predictor recent = predictor_start(other);

        predict(&recent, ids + LENGTH - kept, kept);
        assert_int_equal(largest_difference(&stepping, &recent) < 1e-4, kept == REACH);
    }
}

/* Two layers keep keys and values of 8 floats, for 6 of the 100 positions, in units of 256 bytes.
 */
TEST(the_cache_holds_little_more_than_the_window)
{
    assert_int_equal(drawn_generator(f, windowed)->executor.cache.bytes, 2 * 2 * 256);
}

TEST(masks_need_causal_attention)
{
    assert_refused(f, !fixture_plan(f, windowed, "model.vars.causal=false", 1),
                   "block.0.attention|window needs causal");
    assert_refused(f, !fixture_plan(f, windowed, "model.vars.window=-1", 1), "window is -1");
    assert_refused(f, !fixture_plan(f, every_op, "data.document_mask=true", 1),
                   "full|data.document_mask needs causal");
}

TEST(any_box_of_the_positions_can_be_read)
{
    enum { LENGTH = 9000 }; /* more than is read at once */
    uint16_t *ids = NEW_ARRAY(&f->arena, uint16_t, 2 * LENGTH + 1);
    const struct data_input input = {.role = INPUT_POSITIONS};
    const struct box box = {.ndims = 2, .at = {[1] = {.begin = 8190, .end = 8196}}};
    struct reader reader = {0};
    struct dataset dataset;
    int32_t got[6];

    ids[100] = ids[8192] = ids[8193] = END_TOKEN;
    fixture_write(f, "tokens.u16", ids, (2 * LENGTH + 1) * sizeof *ids);

    const struct config *config = MUST(fixture_config(
        f, windowed, arena_printf(&f->arena, "data.seq_len=%d %s", LENGTH, with_documents(f))));
    assert_int_equal(
        dataset_open(&f->arena, config, NULL, &(struct data_progress){0}, &dataset, &f->err), 0);
    assert_int_equal(source_read(&reader, dataset.train.at, 0, &input, box, got, &f->err), 0);
    assert_memory_equal(got, ((int32_t[]){8089, 8090, 8091, 0, 0, 1}), sizeof got);
    assert_int_equal(source_read(&reader, dataset.train.at, 1, &input, box, got, &f->err), 0);
    assert_memory_equal(got, ((int32_t[]){8190, 8191, 8192, 8193, 8194, 8195}), sizeof got);
    reader_close(&reader);
}

SUITE(key_ranges, CASE(a_query_sees_its_own_document_within_the_window),
      CASE(a_mask_hides_keys_and_a_query_without_any_gives_zeros),
      CASE(queries_and_keys_are_placed_by_their_boxes),
      CASE(generation_past_the_window_gives_a_full_pass_s_logits),
      CASE(the_cache_holds_little_more_than_the_window), CASE(masks_need_causal_attention),
      CASE(any_box_of_the_positions_can_be_read));
