/* test_model.c: the model language. */
#include "ops/rope.h"
#include "unit/unit.h"

/* The layers stand on line 2, between an embedding 8 wide and a head. */
static struct plan *with_layers(struct fixture *f, const char *vars, const char *layers)
{
    return fixture_plan(
        f,
        arena_printf(
            &f->arena,
            "data = { seq_len = 4; }; train = { batch = 2; }; model = { layers = ("
            "{ name = \"embed\"; op = \"embedding\"; in = \"tokens\"; rows = 9; size = 8; },\n"
            "%s, { name = \"head\"; op = \"linear\"; size = 9; },"
            "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); vars = { %s }; };",
            layers, vars),
        "", 1);
}

TEST(shipped_models_have_their_published_sizes)
{
    const char *run =
        "model = { use = \"gpt2\"; }; data = { seq_len = 8; }; train = { batch = 1; };";

    assert_int_equal(graph_parameter_count(MUST(fixture_plan(f, run, "", 1))->graph), 124439808);
    assert_int_equal(graph_parameter_count(MUST(fixture_plan(f, run, "model.use=llama", 1))->graph),
                     6738415616);
    assert_refused(f, !fixture_plan(f, run, "model.use=gtp2", 1), "did you mean gpt2");
    assert_refused(f, !fixture_plan(f, run, "model.vars.widht=1", 1), "did you mean width");
    assert_refused(f, !fixture_plan(f, run, "train.freeze=blok", 1), "matches no parameter");
}

TEST(expressions_use_vars_in_any_order)
{
    const struct plan *plan = MUST(
        with_layers(f, "a = \"sqrt(b) - -(1 + 2) * 2\"; b = \"seq_len * 8 / 3 * 3\"; seq_len = 2;",
                    "{ op = \"linear\"; size = \"a\"; bias = \"a - 10\"; }"));

    assert_int_equal(graph_find_parameter(plan->graph, "linear.weight")->master->shape.dim[0], 10);
    assert_null(graph_find_parameter(plan->graph, "linear.bias"));
}

TEST(names_are_found_inside_then_outward)
{
    const struct plan *plan = MUST(with_layers(
        f, "",
        "{ name = \"a\"; op = \"linear\"; size = 3; },"
        "{ name = \"g\"; repeat = 2; layers = ({ name = \"a\"; op = \"linear\"; size = 5; },"
        "  { name = \"b\"; op = \"linear\"; in = \"a\"; size = 7; }); },"
        "{ name = \"c\"; op = \"linear\"; in = \"g.0.a\"; size = 7; },"
        "{ op = \"add\"; in = [\"c\", \"g\"]; }"));
    static const struct {
        const char *name;
        int reads;
    } widths[] = {{"g.0.a.weight", 3}, {"g.0.b.weight", 5}, {"g.1.a.weight", 7}, {"c.weight", 5}};

    for (int i = 0; i < COUNT(widths); i++)
        assert_int_equal(graph_find_parameter(plan->graph, widths[i].name)->master->shape.dim[1],
                         widths[i].reads);
}

TEST(when_leaves_an_entry_out)
{
    const char *layers =
        "{ name = \"a\"; when = \"wide\"; op = \"linear\"; size = 12; },"
        "{ name = \"a\"; when = \"1 - wide\"; op = \"linear\"; size = 3; },"
        "{ name = \"g\"; when = \"wide\"; layers = ({ op = \"linear\"; size = 5; }); },"
        "{ name = \"b\"; op = \"linear\"; in = \"g\"; size = 2; }";
    const struct graph *wide = MUST(with_layers(f, "wide = true;", layers))->graph;
    const struct graph *narrow = MUST(with_layers(f, "wide = false;", layers))->graph;

    assert_int_equal(graph_find_parameter(wide, "g.linear.weight")->master->shape.dim[1], 12);
    assert_int_equal(graph_find_parameter(wide, "b.weight")->master->shape.dim[1], 5);
    assert_null(graph_find_parameter(narrow, "g.linear.weight"));
    assert_int_equal(graph_find_parameter(narrow, "b.weight")->master->shape.dim[1], 3);
}

TEST(model_mistakes_name_the_layer_and_the_line)
{
    static const char *const rows[][3] = {
        {"", "{ op = \"tahn\"; }", "did you mean tanh"},
        {"", "{ op = \"linear\"; }", "needs the key size"},
        {"", "{ op = \"linear\"; size = 4; sise = 4; }", "did you mean size"},
        {"", "{ op = \"linear\"; size = \"8 / 3\"; }", "2.666|whole"},
        {"", "{ op = \"linear\"; size = \"8 +\"; }", "expected a number"},
        {"", "{ op = \"linear\"; size = \"data_vocab\"; }", "tokenizer"},
        {"a = \"b\"; b = \"a\";", "{ op = \"relu\"; }", "depends on itself"},
        {"wide = 4;", "{ op = \"linear\"; size = \"wid\"; }", "did you mean wide"},
        {"", "{ op = \"relu\"; in = \"head\"; }", "no earlier layer"},
        {"", "{ op = \"relu\"; in = \"tokens\"; }", "integers"},
        {"", "{ op = \"relu\"; }, { op = \"relu\"; }", "already a layer relu"},
        {"", "{ op = \"relu\"; }, { op = \"tanh\"; in = \"embed\"; }", "nothing reads relu"},
        {"", "{ op = \"linear\"; when = false; sise = 4; }", "did you mean size"},
        {"", "{ op = \"relu\"; when = 2; }", "when|true or false"},
        {"s = 2;", "{ op = \"rope\"; head_size = 4; scaling = \"s\"; }", "scaling must be a group"},
        {"", "{ op = \"add\"; }", "two or more"},
        {"", "{ op = \"dropout\"; p = 1; }", "below 1"},
        {"", "{ op = \"position\"; rows = 3; }", "3 rows|4 positions"},
        {"", "{ op = \"rope\"; head_size = 3; }", "8 wide|3"},
        {"", "{ op = \"rope\"; head_size = 4; scaling = { type = \"longrope\"; }; }",
         "longrope|yarn"},
        {"", "{ op = \"linear\"; size = 8; tie = \"embed.weight\"; }", "[8, 8]|[9, 8]"},
        {"", "{ name = \"g\"; residual = true; layers = ({ op = \"linear\"; size = 5; }); }",
         "5]|8]"},
        {"", "{ op = \"relu\"; shard = { weight = [\"mp\"]; }; }", "no weight"},
        {"", "{ op = \"relu\"; shard = { out = [\"mp\"]; }; }", "relu: |3 dimensions"},
        {"", "{ op = \"relu\"; shard = { impl = \"row\"; }; }", "relu: |replicated"},
        {"", "{ op = \"linear\"; size = 4; shard = { weight = [\"tp\", \"-\"]; }; }", "tp|\"mp\""},
        {"", "{ op = \"linear\"; size = 4; shard = { weight = [\"mp\", \"mp\"]; }; }", "mp twice"},
        {"",
         "{ op = \"linear\"; size = 4; shard = { weight = [\"mp\", \"-\"]; sizes = [1, 2]; }; }",
         "up to 3|has 4"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_refused(f, !with_layers(f, rows[i][0], rows[i][1]),
                       arena_printf(&f->arena, "run.cfg:2: |%s", rows[i][2]));
}

static const struct rope_settings *rope_with(struct fixture *f, const char *scaling)
{
    const struct plan *plan = MUST(with_layers(
        f, "",
        arena_printf(&f->arena, "{ op = \"rope\"; head_size = 8; scaling = { factor = 8; %s }; }",
                     scaling)));

    EACH (node, plan->graph->nodes)
        if (node->op == &op_rope)
            return SETTINGS(node, rope);
    FAIL_TEST("no rope");
}

/* The expected values are those of transformers' rope initialisers. */
TEST(rope_scalings_match_transformers)
{
    static const struct {
        const char *scaling;
        double frequencies[4], factor;
    } rows[] = {
        {"type = \"linear\";", {0.125, 0.0125, 0.00125, 0.000125}, 1},
        {"rope_type = \"llama3\"; original_max_position_embeddings = 128; low_freq_factor = 1;"
         "high_freq_factor = 4;",
         {1, 0.042751178, 0.00125, 0.00012500001},
         1},
        {"rope_type = \"yarn\"; original_max_position_embeddings = 512;",
         {1, 0.056250002, 0.00125, 0.00012500001},
         1.2079442},
    };

    for (int r = 0; r < COUNT(rows); r++) {
        const struct rope_settings *rope = rope_with(f, rows[r].scaling);

        assert_near(rope->attention_factor, rows[r].factor, 1e-6);
        for (int i = 0; i < 4; i++)
            assert_near(rope->frequencies[i] / rows[r].frequencies[i], 1, 1e-6);
    }
}

SUITE(model, CASE(shipped_models_have_their_published_sizes),
      CASE(expressions_use_vars_in_any_order), CASE(names_are_found_inside_then_outward),
      CASE(when_leaves_an_entry_out), CASE(model_mistakes_name_the_layer_and_the_line),
      CASE(rope_scalings_match_transformers));
