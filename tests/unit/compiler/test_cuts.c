/* test_cuts.c: layers to stages. */
#include "pipeline/cuts.h"
#include "pipeline/partition.h"
#include "plan/estimate.h"
#include "unit/unit.h"

enum { MOST_ITEMS = 9, MOST_PARTS = 4 };

struct costs {
    double items[MOST_ITEMS], entry[MOST_ITEMS], speed[MOST_PARTS];
    bool barred[MOST_ITEMS];
};

static double work(const void *context, int part, int begin, int end)
{
    const struct costs *c = context;
    double sum = 0;

    for (int i = begin; i < end; i++)
        sum += c->items[i];
    return sum / c->speed[part];
}

static double cost(const void *context, int part, int begin, int end)
{
    return work(context, part, begin, end) + ((const struct costs *)context)->entry[begin];
}

static bool may_begin(const void *context, int part, int item)
{
    (void)part;
    return !((const struct costs *)context)->barred[item];
}

/* The least dearest part if the ceiling is infinite, and else the least sum of squares under it. */
static double brute_force(const struct partition_problem *p, int part, int begin, double ceiling)
{
    double best = INFINITY;

    if (part == p->parts)
        return begin == p->items ? 0 : INFINITY;
    for (int end = begin + 1; end <= p->items && may_begin(p->context, part, begin); end++) {
        double own = cost(p->context, part, begin, end);
        double rest = brute_force(p, part + 1, end, ceiling);

        if (own <= ceiling)
            best = fmin(best, isinf(ceiling) ? fmax(own, rest) : own * own + rest);
    }
    return best;
}

TEST(partitions_match_brute_force)
{
    for (int draw = 0; draw < 2000; draw++) {
        struct costs c;
        struct partition_problem p = {.items = draw_int(f, 1, MOST_ITEMS),
                                      .cost = cost,
                                      .bound = work,
                                      .may_begin = may_begin,
                                      .context = &c};
        int firsts[MOST_PARTS + 1];
        double dearest = 0, squares = 0;

        p.parts = draw_int(f, 1, MOST_PARTS);
        p.expected = draw_int(f, 0, 30);
        for (int i = 0; i < MOST_ITEMS; i++) {
            c.items[i] = draw_int(f, 0, 20);
            c.entry[i] = draw_int(f, 0, 4);
            c.barred[i] = i && draw_int(f, 0, 5) == 0;
            c.speed[i % MOST_PARTS] = draw_int(f, 1, 3);
        }

        double best = brute_force(&p, 0, 0, INFINITY);
        assert_int_equal(partition_solve(&p, firsts), isfinite(best) != 0);
        if (isinf(best))
            continue;
        firsts[p.parts] = p.items;
        for (int part = 0; part < p.parts; part++) {
            double own = cost(&c, part, firsts[part], firsts[part + 1]);

            assert_false(c.barred[firsts[part]]);
            dearest = fmax(dearest, own);
            squares += own * own;
        }
        assert_near(dearest, best, 0);
        assert_near(squares, brute_force(&p, 0, 0, best), 1e-9);
    }
}

/* Items of cost 1. The context counts the calls. */
static double counted_length(const void *context, int part, int begin, int end)
{
    (void)part;
    ++**(int64_t *const *)context;
    return end - begin;
}

static bool anywhere(const void *context, int part, int item)
{
    (void)context, (void)part, (void)item;
    return true;
}

static int64_t calls_to_cut(int items)
{
    int64_t calls = 0, *counter = &calls;
    struct partition_problem p = {.items = items,
                                  .parts = MOST_PARTS,
                                  .cost = counted_length,
                                  .bound = counted_length,
                                  .may_begin = anywhere,
                                  .context = &counter};
    int firsts[MOST_PARTS];

    assert_true(partition_solve(&p, firsts));
    assert_int_equal(firsts[1], items / MOST_PARTS);
    return calls;
}

/* With no guess, the whole table is filled. */
TEST(a_cell_of_the_partition_table_takes_logarithmic_work)
{
    assert_true(calls_to_cut(20000) < 14 * calls_to_cut(2000));
}

static const char gpt2[] =
    "model = { use = \"gpt2\"; }; data = { seq_len = 256; }; train = { batch = 16; };";

TEST(automatic_cuts_count_the_head_and_the_mesh_sizes)
{
    const struct plan *plan = MUST(fixture_plan(f, gpt2, "parallel.pp=2", 2));

    assert_true(starts_with(stage_first_layer(plan->graph, 1), "block.8"));
    plan = MUST(fixture_plan(f, gpt2, "parallel.meshes=({dp=1;},{dp=3;})", 4));
    assert_true(starts_with(stage_first_layer(plan->graph, 1), "block.4"));
}

TEST(automatic_cuts_give_way_to_the_memory_limit)
{
    const char *settings =
        "parallel.pp=4 train.micro_batches=4 model.vars.vocab=100 train.batch=64";
    int64_t balanced = estimate_largest_peak(MUST(fixture_plan(f, gpt2, settings, 4)));
    int64_t limit = balanced * 8 / 10;
    const char *limited = arena_printf(&f->arena, "%s train.memory=%" PRId64 "B", settings, limit);

    assert_true(estimate_largest_peak(MUST(fixture_plan(f, gpt2, limited, 4))) <= limit);
}

/* The first layer of stage 1, for two linears on stages 0 and 1 with a GELU between them. The
 * larger one makes its stage the slower, which has the GELU only if that saves it a reduction. */
static const char *cut_between(struct fixture *f, const char *impl, int first_inputs,
                               int second_outputs, const char *settings, int ranks)
{
    const char *text =
        arena_printf(&f->arena,
                     "parallel = { cluster = \"h100\"; };"
                     "data = { seq_len = 4096; }; train = { batch = 8; micro_batches = 1; }; model "
                     "= { layers = ("
                     "{ op = \"embedding\"; in = \"tokens\"; rows = 9; size = %d; },"
                     "{ name = \"a\"; op = \"linear\"; size = 1024; bias = false; stage = 0;"
                     "  shard = { impl = \"%s\"; }; }, { op = \"gelu\"; },"
                     "{ name = \"b\"; op = \"linear\"; size = %d; bias = false; stage = 1;"
                     "  shard = { impl = \"%s\"; }; },"
                     "{ op = \"cross_entropy\"; in = [\"b\", \"targets\"]; }); };",
                     first_inputs, impl, second_outputs, impl);

    return stage_first_layer(MUST(fixture_plan(f, text, settings, ranks))->graph, 1);
}

TEST(automatic_cuts_count_the_reductions_that_they_force)
{
    const char *under_mp = "parallel.pp=2 parallel.mp=4";

    /* a's partial sum is scattered for the GELU, but all-reduced for a link. */
    assert_string_equal(cut_between(f, "row", 1024, 16, "parallel.pp=2", 2), "gelu");
    assert_string_equal(cut_between(f, "row", 1024, 16, under_mp, 8), "b");
    /* The same holds for b's partial gradient. */
    assert_string_equal(cut_between(f, "column", 16, 1024, "parallel.pp=2", 2), "b");
    assert_string_equal(cut_between(f, "column", 16, 1024, under_mp, 8), "gelu");
}

/* Two branches from one embedding, declared a then b, with the given pins. */
static struct plan *branches(struct fixture *f, const char *a, const char *b, const char *sum,
                             const char *settings)
{
    return fixture_plan(
        f,
        arena_printf(&f->arena,
                     "data = { seq_len = 4; }; train = { batch = 2; }; model = { layers = ("
                     "{ name = \"e\"; op = \"embedding\"; in = \"tokens\"; rows = 9; size = 9; },"
                     "{ name = \"a\"; %s layers = ({ op = \"linear\"; size = 9; }); },"
                     "{ name = \"b\"; op = \"linear\"; in = \"e\"; size = 9; %s },"
                     "{ op = \"add\"; in = [\"a\", \"b\"]; %s },"
                     "{ op = \"cross_entropy\"; in = [\"add\", \"targets\"]; }); };",
                     a, b, sum),
        arena_printf(&f->arena, "parallel.pp=3 %s", settings), 3);
}

TEST(pins_hold_in_any_order_that_the_data_allows)
{
    const struct plan *plan = MUST(branches(f, "stage = 2;", "stage = 1;", "", ""));
    int skips = 0;

    assert_int_equal(graph_find_parameter(plan->graph, "a.linear.weight")->master->stage, 2);
    assert_int_equal(graph_find_parameter(plan->graph, "b.weight")->master->stage, 1);
    EACH (link, plan->programs.links)
        skips += link.node->in[0]->stage == 0 && link.node->stage == 2;
    assert_int_equal(skips, 1);
}

TEST(a_later_branch_may_fill_a_stage_that_pins_leave_empty)
{
    const struct plan *plan = MUST(branches(f, "stage = 2;", "", "", ""));

    assert_int_equal(graph_find_parameter(plan->graph, "b.weight")->master->stage, 1);
}

TEST(impossible_cuts_and_pins_name_their_layers)
{
    assert_refused(f, !branches(f, "stage = 2;", "", "stage = 1;", ""), "add is pinned|a.linear");
    assert_refused(f, !branches(f, "", "stage = 3;", "", ""), "b is pinned to stage 3");
    assert_refused(f, !branches(f, "", "", "stage = 0;", ""), "without a layer");
    assert_refused(f, !branches(f, "", "stage = 2;", "", "parallel.cuts=[\"a\",\"add\"]"),
                   "b is pinned|stage 1");
    assert_refused(f, !branches(f, "", "", "", "parallel.cuts=[\"b\",\"a\"]"),
                   "a does not come after b");
    assert_refused(f, !branches(f, "", "", "", "parallel.cuts=[\"e\",\"a\"]"),
                   "e starts the model");
    assert_refused(f, !branches(f, "", "", "", "parallel.cuts=[\"b\"]"), "\"b\"|need 2");
    assert_refused(f, !branches(f, "", "", "", "parallel.chunks=2"), "5 layers|6 stages");
}

SUITE(cuts, CASE(partitions_match_brute_force),
      CASE(a_cell_of_the_partition_table_takes_logarithmic_work),
      CASE(automatic_cuts_count_the_head_and_the_mesh_sizes),
      CASE(automatic_cuts_count_the_reductions_that_they_force),
      CASE(automatic_cuts_give_way_to_the_memory_limit),
      CASE(pins_hold_in_any_order_that_the_data_allows),
      CASE(a_later_branch_may_fill_a_stage_that_pins_leave_empty),
      CASE(impossible_cuts_and_pins_name_their_layers));
