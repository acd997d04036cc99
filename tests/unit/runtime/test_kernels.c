/* test_kernels.c: the CPU kernels against the reference, node by node, on each rank's pieces. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/isa/functions.h"
#include "backend/cpu/onednn.h"
#include "backend/ref/ref.h"
#include "selftest/kernel_trial.h"
#include "unit/unit.h"

typedef LIST(struct backend) backend_list;

static backend_list every_backend(struct fixture *f, const struct graph *graph)
{
    backend_list backends = {0};

    for (enum isa isa = 0; isa <= cpu_best_isa(); isa++)
        for (int threads = 1; threads <= 3; threads += 2)
            PUSH(&f->arena, backends,
                 backend_cpu(&f->arena, graph,
                             (struct cpu_options){.threads = threads, .isa = isa}));
    if (cpu_has_bf16_pairs(cpu_best_isa()))
        PUSH(&f->arena, backends,
             backend_cpu(
                 &f->arena, graph,
                 (struct cpu_options){.threads = 2, .isa = cpu_best_isa(), .bf16_pairs = true}));
    if (cpu_has_amx(cpu_best_isa()))
        PUSH(&f->arena, backends,
             backend_cpu(&f->arena, graph,
                         (struct cpu_options){.threads = 2, .isa = cpu_best_isa(), .amx = true}));
    if (onednn_is_linked())
        PUSH(&f->arena, backends,
             backend_cpu(
                 &f->arena, graph,
                 (struct cpu_options){.threads = 2, .isa = cpu_best_isa(), .onednn_always = true}));
    return backends;
}

static struct call run_on(struct fixture *f, struct arena *arena, const struct backend *backend,
                          struct call call)
{
    struct call result;

    if (trial_run(arena, backend, &call, &result, NULL, &f->err) != 0)
        FAIL_TEST("%s", f->err.message);
    return result;
}

static void check_node(struct fixture *f, const struct plan *plan, struct rank_coords coords,
                       const struct node *node, backend_list backends)
{
    const struct backend reference = backend_reference();
    struct arena arena = {0};
    struct call call = trial_draw(&arena, plan, coords, node, draw_int(f, 0, 1 << 30));
    struct call expected = run_on(f, &arena, &reference, call);

    EACH (backend, backends) {
        struct call got = run_on(f, &arena, &backend, call);

        for (int o = 0; o < node->noutputs; o++) {
            double error = trial_error(&got.out[o], &expected.out[o]);

            if (!(error <= trial_tolerance(node, o)))
                FAIL_TEST("%s of %s on %s is off by %g", node->op->name, node->layer->path,
                          backend.description, error);
        }
    }
    arena_free(&arena);
}

static void check_model(struct fixture *f, const char *text, const char *settings, int ranks)
{
    const struct plan *plan = MUST(fixture_plan(f, text, settings, ranks));
    backend_list backends = every_backend(f, plan->graph);

    for (int rank = 0; rank < ranks; rank++)
        EACH (node, plan->graph->nodes)
            if (!node->op->has_no_kernel)
                check_node(f, plan, layout_coords(&plan->layout, rank), node, backends);
    EACH (backend, backends)
        backend.close(&backend);
}

/* Each small addend is a quarter of the large one's last place, so a 16-bit sum would lose them
 * all. */
TEST(addends_from_ranks_are_summed_in_fp32_and_rounded_once)
{
    enum { TERMS = 5, LENGTH = 1001 };
    backend_list backends = every_backend(f, MUST(fixture_plan(f, small_gpt2, "", 1))->graph);

    PUSH(&f->arena, backends, backend_reference());
    EACH (backend, backends) {
        for (enum dtype type = DTYPE_BF16; type <= DTYPE_F16; type++) {
            float last_place = type == DTYPE_BF16 ? 0x1p-7F : 0x1p-10F;
            uint16_t large[LENGTH], small[LENGTH];
            const void *terms[TERMS] = {large, small, small, small, small};

            for (int i = 0; i < LENGTH; i++) {
                element_set(large, type, i, 1);
                element_set(small, type, i, last_place / 4);
            }
            backend.combine(large, terms, TERMS, LENGTH, type, PENDING_SUM);
            for (int i = 0; i < LENGTH; i++)
                assert_near(element_get(large, type, i), 1 + last_place, 0);
        }
        if (backend.close)
            backend.close(&backend);
    }
}

TEST(kernels_match_on_uneven_and_empty_pieces)
{
    check_model(f, every_op, "train.batch=1 parallel.mp=3 parallel.dp=2 parallel.zero=2", 6);
    check_model(f, every_op, "parallel.mp=5 parallel.sequence=true model.vars.vocab=4", 5);
    check_model(f, every_op, "parallel.cp=7 train.batch=2", 7);
    check_model(f, every_op,
                "parallel.cp=5 train.batch=1 data.seq_len=403 model.vars.window=77 amp.level=O2",
                5);
}

/* Ranges that start and end within tiles, and that leave out whole blocks of keys. */
TEST(kernels_match_under_documents_and_windows)
{
    static const char *const sizes[] = {
        "data.seq_len=7 train.batch=4 parallel.mp=3 parallel.sequence=true",
        "data.seq_len=67 train.batch=3 model.vars.window=1 amp.level=O2",
        "data.seq_len=203 train.batch=3 model.vars.window=77",
        "data.seq_len=205 train.batch=3 model.vars.window=76 model.vars.head=70 amp.level=O2",
        "data.seq_len=601 train.batch=1 model.vars.window=199 model.vars.head=4",
    };

    for (int i = 0; i < COUNT(sizes); i++)
        check_model(
            f, every_op,
            arena_printf(&f->arena, "data.document_mask=true model.vars.causal=true %s", sizes[i]),
            i == 0 ? 3 : 1);
    check_model(f, every_op,
                "data.seq_len=403 train.batch=1 model.vars.window=101 model.vars.head=4", 1);
}

TEST(kernels_match_on_packed_examples_with_dropout)
{
    static const char row[] = "{\"prompt\": \"abcd\", \"completion\": \"e\"}";
    const char *examples =
        arena_printf(&f->arena,
                     "data.train=%s data.tokenizer=bytes model.vars.vocab=259 data.seq_len=210 "
                     "model.vars.causal=true model.vars.mse=false train.batch=2 parallel.mp=3",
                     fixture_write(f, "rows.jsonl", row, sizeof row - 1));

    assert_non_null(
        graph_input(MUST(fixture_plan(f, every_op, examples, 3))->graph, INPUT_ORIGINS));
    check_model(f, every_op, examples, 3);
}

/* Few targets have a split head fused too. The last has two chunks of rows. */
TEST(kernels_match_in_the_fused_head)
{
    static const char row[] = "{\"prompt\": \"abcd\", \"completion\": \"e\"}";
    const char *examples = arena_printf(
        &f->arena, "data.train=%s data.tokenizer=bytes model.vars.vocab=259 parallel.mp=3",
        fixture_write(f, "rows.jsonl", row, sizeof row - 1));

    check_model(f, every_op, examples, 3);
    check_model(f, every_op,
                arena_printf(&f->arena, "%s amp.level=O2 train.freeze=embed", examples), 3);
    check_model(f,
                "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 13; size = 5; },"
                "{ op = \"linear\"; size = 13; }, { op = \"cross_entropy\"; in = [\"linear\", "
                "\"targets\"]; }); };"
                "data = { seq_len = 50; }; train = { batch = 100; micro_batches = 1; };",
                "", 1);
}

/* Pieces of `out` start and end within blocks. */
TEST(kernels_match_on_narrow_weights)
{
    static const char *const settings[] = {"model.storage=nf4", "model.storage=int8 amp.level=O1",
                                           "model.storage=bf16", "model.storage=f16 amp.level=O2"};

    for (int i = 0; i < COUNT(settings); i++)
        check_model(f, every_op,
                    arena_printf(&f->arena,
                                 "%s train.freeze=[\"embed\",\"k\",\"out\"] parallel.mp=3 "
                                 "model.vars.width=131 model.vars.head=58",
                                 settings[i]),
                    3);
}

/* The last two have rows longer than a chunk, and sums that are cut into parts. */
TEST(kernels_match_in_the_general_ops)
{
    check_model(f, general_ops, "train.batch=1 parallel.mp=4 parallel.dp=2", 8);
    check_model(f, general_ops, "parallel.mp=2 parallel.sequence=true amp.level=O1", 2);
    check_model(f, general_ops, "amp.level=O2 amp.dtype=fp16 amp.black=k model.vars.head=18", 1);
    check_model(f, general_ops, "data.seq_len=1 train.batch=1 model.vars.head=1", 1);
    check_model(f, general_ops, "data.seq_len=66 train.batch=1 model.vars.width=1100", 1);
    check_model(f, general_ops, "data.seq_len=1030 train.batch=1 model.vars.head=1", 1);
}

/* Three threads take their own, and cut the last by rows and by features. */
#define MANY_EXPERTS                                                             \
    "train.batch=2 train.micro_batches=1 data.seq_len=250 model.vars.experts=6 " \
    "model.vars.width=34 model.vars.ffn=200"

/* Ranks with no expert, no sample or no hidden feature; rows too long for a chunk, and for a
 * thread's own room; and two blocks of rows. */
TEST(kernels_match_in_experts)
{
    static const char row[] = "{\"prompt\": \"abcd\", \"completion\": \"e\"}";

    check_model(f, small_moe, "train.batch=2 parallel.ep=6 parallel.dispatch=all-to-all", 6);
    check_model(f, small_moe,
                "parallel.ep=2 parallel.mp=3 parallel.dispatch=all-to-all model.vars.ffn=2 "
                "model.vars.renormalize=false amp.level=O1 optimizer.type=muon",
                6);
    check_model(f, small_moe, "train.batch=1 data.seq_len=2 model.vars.ffn=4100 amp.level=O2", 1);
    check_model(f, small_moe, MANY_EXPERTS, 1);
    check_model(
        f, small_moe,
        "train.freeze=[\"embed\",\"block.0.attn\",\"block.0.mlp.norm\",\"block.0.mlp.experts\"] "
        "model.storage=nf4 model.vars.ffn=131 parallel.mp=3",
        3);
    check_model(f, small_moe,
                "train.batch=311 train.micro_batches=1 data.seq_len=5 model.vars.experts=2 "
                "model.vars.top=2 model.vars.width=4",
                1);
    check_model(
        f, small_moe,
        arena_printf(&f->arena,
                     "data.train=%s data.tokenizer=bytes model.vars.vocab=259 data.seq_len=30",
                     fixture_write(f, "rows.jsonl", row, sizeof row - 1)),
        1);
}

/* As above; then with only some of the adapters, and a rank past a chunk. */
TEST(kernels_match_in_the_experts_adapters)
{
    static const struct {
        const char *settings;
        int ranks;
    } cases[] = {
        {"train.batch=2 parallel.ep=6 parallel.dispatch=all-to-all", 6},
        {"parallel.ep=2 parallel.mp=3 model.vars.ffn=2 amp.level=O1", 6},
        {"train.batch=1 data.seq_len=1 model.vars.ffn=1030 model.vars.width=2 amp.level=O2", 1},
        {"train.batch=311 train.micro_batches=1 data.seq_len=5 model.vars.experts=2 "
         "model.vars.top=2 model.vars.width=2 model.vars.ffn=2",
         1},
        {"lora.layers=block.0.mlp.experts.up lora.train=embed", 1},
        {"lora.layers=block.0.mlp.experts.down lora.rank=400 lora.dropout=0 train.batch=1", 1},
    };

    for (int i = 0; i < COUNT(cases); i++)
        check_model(f, small_moe,
                    arena_printf(&f->arena, "lora.rank=3 lora.alpha=2 lora.dropout=0.3 %s",
                                 cases[i].settings),
                    cases[i].ranks);
}

TEST(kernels_match_in_16_bits)
{
    check_model(f, every_op, "amp.level=O1 parallel.mp=2 model.vars.width=37", 2);
    check_model(f, every_op, "amp.level=O1 model.vars.width=64 model.vars.head=16", 1);
    check_model(f, every_op, "amp.level=O2 amp.dtype=fp16 model.vars.head=18", 1);
    check_model(f, every_op, "amp.level=O2 amp.black=k model.vars.width=1100 train.batch=2", 1);
}

TEST(kernels_match_across_blocks_of_rows_keys_and_features)
{
    check_model(f, every_op, "data.seq_len=203 train.batch=1 model.vars.head=12", 1);
    check_model(f, every_op, "data.seq_len=33 train.batch=2 model.vars.head=70", 1);
    check_model(f, every_op, "model.vars.vocab=1201 model.vars.width=401 train.batch=3", 1);
    check_model(f, every_op, "train.batch=131 amp.level=O1", 1);
    check_model(f, every_op, "data.seq_len=35 train.batch=2 model.vars.width=67 model.vars.head=12",
                1);
    check_model(f, every_op, "data.seq_len=203 train.batch=3 model.vars.width=67 amp.level=O2", 1);
    check_model(f, every_op,
                "data.seq_len=1 train.batch=1 model.vars.vocab=701 model.vars.width=203", 1);
}

/* The layers lie between an image of `shape` and a loss. */
static const char *on_image(struct fixture *f, const int shape[3], const char *layers)
{
    return arena_printf(
        &f->arena,
        "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 13; size = %d; },"
        "{ op = \"reduce\"; how = \"sum\"; axis = 1; }, { op = \"reshape\"; shape = [%d, %d, %d]; "
        "},"
        "%s, { op = \"average\"; }); }; data = { seq_len = 1; }; train = { batch = 3; };",
        shape[0] * shape[1] * shape[2], shape[0], shape[1], shape[2], layers);
}

TEST(kernels_match_on_any_window)
{
    static const struct {
        int image[3];
        const char *conv2d, *max_pool, *settings;
    } rows[] = {
        /* Several slabs of channels; several bands; a row that is wider than a band. */
        {{35, 5, 4}, "size = 7; kernel = 3; padding = 1;", "kernel = 2;", ""},
        {{2, 19, 34}, "size = 3; kernel = 3; padding = 1;", "kernel = 2;", "amp.level=O2"},
        {{1, 4, 261}, "size = 2; kernel = 2;", "kernel = 3; stride = 1;", ""},
        /* Pixels that no window has, and windows that have no pixel. */
        {{2, 12, 9}, "size = 3; kernel = 2; stride = 3;", "kernel = 1; stride = 2;", ""},
        {{2, 2, 130}, "size = 2; kernel = 1; padding = 2;", "kernel = 3;", "amp.level=O1"},
        {{3, 9, 11},
         "size = 5; kernel = 5; stride = 2; padding = 3;",
         "kernel = 3; stride = 2;",
         ""},
        {{2, 36, 18}, "size = 17; kernel = 18; stride = 18;", "kernel = 1;", "train.batch=1"},
        /* Winograd's: odd sides, each padding, a narrow last slab, and batches within a sample. */
        {{16, 5, 7}, "size = 16; kernel = 3;", "kernel = 1;", "train.batch=37"},
        {{83, 3, 1}, "size = 113; kernel = 3; padding = 2;", "kernel = 1;", ""},
        {{17, 21, 38}, "size = 35; kernel = 3; padding = 1;", "kernel = 1;", "train.batch=2"},
        {{16, 6, 6}, "size = 19; kernel = 3; padding = 1;", "kernel = 1;", "amp.level=O2"},
        /* More samples than the weight's gradient has groups. */
        {{1, 3, 3}, "size = 2; kernel = 2;", "kernel = 2;", "train.batch=37"},
    };

    for (int r = 0; r < COUNT(rows); r++)
        check_model(
            f,
            on_image(f, rows[r].image,
                     arena_printf(&f->arena, "{ op = \"conv2d\"; %s }, { op = \"max_pool\"; %s }",
                                  rows[r].conv2d, rows[r].max_pool)),
            rows[r].settings, 1);
    for (int dim = 0; dim < 2; dim++) /* a rank may have few channels, or none */
        check_model(f,
                    on_image(f, (int[]){16, 4, 5},
                             "{ op = \"conv2d\"; size = 16; kernel = 3; padding = 1; }"),
                    arena_printf(
                        &f->arena,
                        "parallel.mp=3 "
                        "parallel.shard={layer=\"conv2d\";weight=[%s,\"-\",\"-\"];sizes=[13,0,3];}",
                        dim ? "\"-\",\"mp\"" : "\"mp\",\"-\""),
                    3);
}

/* The expected values are PyTorch's. */
TEST(max_pool_takes_the_last_nan_or_else_the_first_maximum)
{
    static const float x[] = {1, 3, NAN, 9, -INFINITY, -INFINITY, 0, 0, 7,
                              3, 2, NAN, 1, -INFINITY, -INFINITY, 5, 5, 7};
    static const float y[] = {3, NAN, -INFINITY, 5}, dy[] = {1, 2, 3, 4};
    static const float dx[] = {0, 1, 0, 0, 3, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 4, 0, 0};
    const char *text = on_image(f, (int[]){1, 2, 9}, "{ op = \"max_pool\"; kernel = 2; }");
    const struct plan *plan = MUST(fixture_plan(f, text, "train.batch=1", 1));
    backend_list backends = every_backend(f, plan->graph);
    int checked = 0;

    PUSH(&f->arena, backends, backend_reference());
    EACH (node, plan->graph->nodes) {
        if (!same_text(node->layer->path, "max_pool"))
            continue;

        struct call call = trial_draw(&f->arena, plan, layout_coords(&plan->layout, 0), node, 0);
        const float *expected = node->phase == PHASE_FORWARD ? y : dx;
        call.in[0].data = arena_copy(&f->arena, x, COUNT(x), sizeof *x);
        call.in[1].data = arena_copy(&f->arena, dy, COUNT(dy), sizeof *dy);
        EACH (backend, backends) {
            struct tensor got = run_on(f, &f->arena, &backend, call).out[0];

            assert_memory_equal(got.data, expected, (size_t)tensor_bytes(&got));
        }
        checked++;
    }
    assert_int_equal(checked, 2);
    EACH (backend, backends)
        if (backend.close)
            backend.close(&backend);
}

static void check_same_on_any_threads(struct fixture *f, const struct plan *plan,
                                      const struct node *node, struct cpu_options options)
{
    struct arena arena = {0};
    struct call call = trial_draw(&arena, plan, layout_coords(&plan->layout, 0), node, 1), first;

    for (options.threads = 1; options.threads <= 4; options.threads++) {
        struct backend backend = backend_cpu(&arena, plan->graph, options);
        struct call got = run_on(f, &arena, &backend, call);

        if (options.threads == 1)
            first = got;
        for (int o = 0; o < node->noutputs; o++)
            if (trial_error(&got.out[o], &first.out[o]) != 0)
                FAIL_TEST("%s of %s differs on %s", node->op->name, node->layer->path,
                          backend.description);
        backend.close(&backend);
    }
    arena_free(&arena);
}

/* Large enough that rectangles are sliced, some between rows and some between columns.
 * Experts are shared by four threads, and dealt out to fewer. */
TEST(products_and_attention_do_not_depend_on_who_takes_a_part)
{
    const char *convolutions = on_image(f, (int[]){16, 18, 18},
                                        "{ op = \"conv2d\"; size = 17; kernel = 3; }, { name = "
                                        "\"unfolded\"; op = \"conv2d\"; size = 9; kernel = 2; }");
    const struct plan *plans[] = {
        MUST(fixture_plan(
            f, every_op, "data.seq_len=203 train.batch=6 model.vars.vocab=1601 model.vars.width=41",
            1)),
        MUST(fixture_plan(f, convolutions, "train.batch=9", 1)),
        MUST(fixture_plan(f, small_moe, MANY_EXPERTS, 1)),
        MUST(fixture_plan(f, small_moe, MANY_EXPERTS " lora.rank=3 lora.dropout=0.3", 1))};

    for (int p = 0; p < COUNT(plans); p++)
        EACH (node, plans[p]->graph->nodes) {
            if (!node->op->flops)
                continue;
            for (enum isa isa = 0; isa <= cpu_best_isa(); isa++)
                check_same_on_any_threads(f, plans[p], node, (struct cpu_options){.isa = isa});
            if (cpu_has_amx(cpu_best_isa()))
                check_same_on_any_threads(f, plans[p], node,
                                          (struct cpu_options){.isa = cpu_best_isa(), .amx = true});
        }
}

static float *random_floats(struct fixture *f, int64_t count, float offset)
{
    float *x = NEW_ARRAY(&f->arena, float, count);

    for (int64_t i = 0; i < count; i++)
        x[i] = offset + draw_real(f);
    return x;
}

TEST(updates_match)
{
    enum { ELEMENTS = 9001 };
    const struct backend reference = backend_reference();
    const float *gradient = random_floats(f, ELEMENTS, 0);
    backend_list backends = every_backend(f, &(struct graph){0});

    check_model(f, every_op, "optimizer.weight_decay=0.2 model.vars.width=131", 1);
    check_model(f, every_op, "optimizer.weight_decay=0.2 optimizer.type=sgd", 1);
    check_model(f, every_op, "optimizer.type=sgd optimizer.momentum=0.9 model.vars.width=131", 1);
    check_model(f, every_op, "optimizer.type=muon optimizer.weight_decay=0.2 parallel.mp=3", 3);
    check_model(f, every_op, "optimizer.type=muon model.vars.width=131 model.vars.head=26", 1);
    check_model(f, every_op,
                "optimizer.type=muon model.vars.width=70 model.vars.head=26 amp.level=O1", 1);
    EACH (backend, backends) {
        assert_near(backend.sum_squares(&backend, gradient, ELEMENTS),
                    reference.sum_squares(&reference, gradient, ELEMENTS), 1e-8);
        backend.close(&backend);
    }
}

/* Runs a forward node of every_op on inputs that are all 1, and gives its output. */
static struct tensor on_ones(struct fixture *f, const struct job *job, const char *path,
                             int64_t step)
{
    const struct batch_context batch = {.seed = 1, .step = step, .training = step > 0};
    const struct node *found = NULL;

    EACH (node, job->plan->graph->nodes)
        if (node->phase == PHASE_FORWARD && same_text(node->layer->path, path))
            found = node;
    if (!found)
        FAIL_TEST("no layer %s", path);

    struct call call = trial_draw(&f->arena, job->plan, job->memplan->coords, found, 0);
    call.batch = &batch;
    EACH_INPUT (i, found)
        for (int64_t n = 0; n < tensor_count(&call.in[i]); n++)
            element_set(call.in[i].data, call.in[i].dtype, tensor_offset(&call.in[i], n), 1);
    return run_on(f, &f->arena, &job->backend, call).out[0];
}

TEST(dropout_keeps_the_mean_and_draws_a_fresh_mask_each_step)
{
    const struct job *job = MUST(fixture_job(f, every_op, "train.batch=200", NULL));
    static const char *const layers[] = {"dropout", "full"};

    for (int l = 0; l < COUNT(layers); l++) {
        struct tensor first = on_ones(f, job, layers[l], 1), off = on_ones(f, job, layers[l], 0);
        const float *y = first.data;
        int64_t count = tensor_count(&first), per_sample = count / tensor_dim(&first, 0);
        double sum = 0;

        for (int64_t i = 0; i < count; i++) {
            sum += y[i];
            assert_near(((const float *)off.data)[i], 1, 1e-6);
            assert_true(l == 1 || y[i] == 0 || y[i] == 1.25F);
        }
        assert_near(sum / (double)count, 1, 0.015);
        assert_memory_equal(y, on_ones(f, job, layers[l], 1).data, (size_t)tensor_bytes(&first));
        assert_memory_not_equal(y, on_ones(f, job, layers[l], 2).data,
                                (size_t)tensor_bytes(&first));
        assert_memory_not_equal(y, y + per_sample, (size_t)per_sample * sizeof *y);
    }
}

/* The bounds are those of apt-train-performance(7). */
TEST(vector_functions_are_as_close_as_stated)
{
    for (int i = -87000; i <= 88000; i++) {
        float x = (float)i / 1000, near = x / 10;
        double normal = fast_normal_cdf(near, fast_exp(-0.5F * near * near));

        assert_true(fabs(fast_exp(x) / exp((double)x) - 1) <= 3e-7);
        assert_true(fabs(fast_tanh(near) - tanh((double)near)) <= 3e-7);
        assert_true(fabs(normal - erfc(-near / sqrt(2)) / 2) <= 5e-7);

        double turns = i * 0.37123;
        struct direction direction = fast_direction(turns);
        assert_true(fabs(direction.cosine - cos(2 * M_PI * turns)) <= 2e-7);
        assert_true(fabs(direction.sine - sin(2 * M_PI * turns)) <= 2e-7);
    }
    assert_true(isnan(fast_exp(NAN)) && isnan(fast_tanh(NAN)));
}

SUITE(kernels, CASE(vector_functions_are_as_close_as_stated),
      CASE(addends_from_ranks_are_summed_in_fp32_and_rounded_once),
      CASE(kernels_match_on_uneven_and_empty_pieces), CASE(kernels_match_in_the_fused_head),
      CASE(kernels_match_in_the_general_ops), CASE(kernels_match_in_experts),
      CASE(kernels_match_in_the_experts_adapters), CASE(kernels_match_in_16_bits),
      CASE(kernels_match_on_narrow_weights), CASE(kernels_match_on_packed_examples_with_dropout),
      CASE(kernels_match_under_documents_and_windows),
      CASE(kernels_match_across_blocks_of_rows_keys_and_features),
      CASE(products_and_attention_do_not_depend_on_who_takes_a_part), CASE(updates_match),
      CASE(kernels_match_on_any_window),
      CASE(max_pool_takes_the_last_nan_or_else_the_first_maximum),
      CASE(dropout_keeps_the_mean_and_draws_a_fresh_mask_each_step));
