/* test_model.c: the model language. */
#include "ops/positions/rope.h"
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

TEST(expressions_have_the_values_of_c)
{
    static const struct {
        const char *text;
        int value;
    } rows[] = {
        {"2 + 17 % 5 * 3", 8},
        {"-1 % 3", 2},
        {"(1 < 2) + (2 < 2) * 2 + (2 <= 2) * 4 + (3 <= 2) * 8", 5},
        {"(3 > 2) + (2 > 2) * 2 + (2 >= 2) * 4 + (1 >= 2) * 8", 5},
        {"(1 + 1 == 2) + (1 != 1) * 2 + (1 != 2) * 4 + (1 == 2) * 8", 5},
        {"1 || 0 && 0", 1},
        {"(5 && 7) + (0 || 3) + !0 + !4 + !!4 - -!0", 5},
        {"0 ? 1 : 0 ? 2 : 3", 3},
        {"1 ? 0 ? 4 : 5 : 6", 5},
        {"sizes[1] + sizes[flags[0] + 1]", 11},
        {"1 ? 2 : sizes[9] / 0 + data_vocab + index", 2},
        {"(0 && sizes[9]) + (1 || sizes[9])", 1},
    };

    for (int i = 0; i < COUNT(rows); i++) {
        const struct plan *plan = MUST(with_layers(
            f, "sizes = (3, 5, \"2 * sizes[0]\"); flags = [true, false];",
            arena_printf(&f->arena, "{ op = \"linear\"; size = \"%s\"; }", rows[i].text)));

        assert_int_equal(graph_find_parameter(plan->graph, "linear.weight")->master->shape.dim[0],
                         rows[i].value);
    }
}

TEST(index_is_the_innermost_repeats)
{
    const struct graph *graph =
        MUST(with_layers(
                 f, "sizes = [3, 5]; size = \"sizes[index]\";",
                 "{ name = \"g\"; repeat = 2; stage = \"index\"; layers = ("
                 "  { name = \"h\"; repeat = \"index + 1\"; layers = ("
                 "    { op = \"linear\"; size = \"size\"; }); },"
                 "  { name = \"k\"; layers = ({ op = \"linear\"; size = \"10 + index\"; }); }); }"))
            ->graph;
    static const struct {
        const char *path;
        int size, stage;
    } layers[] = {{"g.0.h.0.linear", 3, 0},
                  {"g.0.k.linear", 10, 0},
                  {"g.1.h.0.linear", 3, 1},
                  {"g.1.h.1.linear", 5, 1},
                  {"g.1.k.linear", 11, 1}};

    assert_int_equal(graph->layers.count, COUNT(layers) + 3);
    for (int i = 0; i < COUNT(layers); i++) {
        const struct layer *layer = MUST(graph_find_layer(graph, layers[i].path));

        assert_int_equal(shape_width(&layer->result->shape), layers[i].size);
        assert_int_equal(layer->pinned_stage, layers[i].stage);
    }
}

static const char *parameters_of(struct fixture *f, const char *layers)
{
    const struct plan *plan = MUST(with_layers(f, "", layers));
    name_list names = {0};

    EACH (parameter, plan->graph->parameters)
        if (parameter->owner->loc.line == 2 && !same_text(parameter->owner->path, "head"))
            PUSH(&f->arena, names, parameter->name);
    return join_texts(&f->arena, names, " ");
}

TEST(tied_layers_and_shared_groups_add_no_parameters)
{
    static const char *const rows[][2] = {
        {"{ name = \"a\"; op = \"linear\"; size = 8; }, { op = \"linear\"; size = 8; tie = \"a\"; "
         "}",
         "a.weight a.bias"},
        {"{ op = \"linear\"; size = 9; tie = \"embed\"; }", "linear.bias"},
        {"{ name = \"g\"; repeat = 2; layers = ({ name = \"a\"; op = \"rms_norm\"; },"
         "  { op = \"rms_norm\"; tie = \"a\"; }); }",
         "g.0.a.weight g.1.a.weight"},
        {"{ name = \"g\"; repeat = 4; shared = true; layers = ({ op = \"layer_norm\"; },"
         "  { op = \"rms_norm\"; when = \"index % 2\"; }); }",
         "g.0.layer_norm.weight g.0.layer_norm.bias g.1.rms_norm.weight"},
        {"{ name = \"g\"; repeat = 2; shared = true; layers = ("
         "  { name = \"h\"; repeat = 2; layers = ({ op = \"rms_norm\"; }); }); }",
         "g.0.h.0.rms_norm.weight g.0.h.1.rms_norm.weight"},
        {"{ name = \"g\"; repeat = 2; layers = ("
         "  { name = \"h\"; repeat = 2; shared = true; layers = ({ op = \"rms_norm\"; }); }); }",
         "g.0.h.0.rms_norm.weight g.1.h.0.rms_norm.weight"},
    };

    for (int i = 0; i < COUNT(rows); i++)
        assert_string_equal(parameters_of(f, rows[i][0]), rows[i][1]);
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

/* Vars, a layer, and what the error says. */
static const char *const mistakes[][3] = {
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
    {"", "{ op = \"linear\"; size = \"index\"; }", "index has no value|repeat"},
    {"", "{ op = \"linear\"; size = \"1 < 2 < 3\"; }", "do not chain"},
    {"", "{ op = \"linear\"; size = \"1 ? 2\"; }", "expected an operator or :"},
    {"", "{ op = \"linear\"; size = \"1 = 1\"; }", "expected an operator at character 3"},
    {"", "{ op = \"linear\"; size = \"0 / 0 < 1 ? 2 : 3\"; }", "no finite value"},
    {"", "{ op = \"linear\"; size = \"4 % 0\"; }", "no finite value"},
    {"wide = 4;", "{ op = \"linear\"; size = \"1 ? 2 : wid\"; }", "did you mean wide"},
    {"a = \"index + bb\"; b = 1;", "{ op = \"relu\"; }", "unknown var bb"},
    {"a = [\"a[0]\"];", "{ op = \"relu\"; }", "depends on itself"},
    {"a = [4];", "{ op = \"linear\"; size = \"a\"; }", "write a[i]"},
    {"a = [4];", "{ op = \"linear\"; size = \"a[1]\"; }", "a[1]|1 items"},
    {"a = [4];", "{ op = \"linear\"; size = \"a[-1]\"; }", "a[-1]|1 items"},
    {"a = 4;", "{ op = \"linear\"; size = \"a[0]\"; }", "a is no list"},
    {"", "{ op = \"linear\"; size = 8; tie = \"embed\"; }", "[8, 8]|embed|[9, 8]"},
    {"", "{ op = \"linear\"; size = 9; tie = \"embd\"; }", "did you mean embed"},
    {"", "{ op = \"linear\"; size = 9; tie = \"embed\"; init = 1; }", "init has no effect"},
    {"", "{ op = \"relu\"; }, { op = \"rms_norm\"; tie = \"relu\"; }", "has no parameters"},
    {"", "{ op = \"layer_norm\"; }, { op = \"rms_norm\"; tie = \"layer_norm\"; }", "no bias"},
    {"", "{ name = \"g\"; shared = true; layers = ({ op = \"relu\"; }); }", "without repeat"},
    {"", "{ name = \"g\"; repeat = 2; shared = true; layers = ({ op = \"linear\"; size = 5; }); }",
     "g.1.linear|[5, 5]|g.0.linear|[5, 8]"},
    {"",
     "{ name = \"g\"; repeat = 2; shared = true; layers = ({ op = \"layer_norm\"; bias = "
     "\"index\"; }); }",
     "g.1.layer_norm|no bias"},
    {"",
     "{ op = \"attention\"; in = [\"embed\", \"embed\", \"embed\", \"embed\"]; head_size = 4; "
     "}",
     "a mask holds integers"},
    {"",
     "{ op = \"attention\"; in = [\"embed\", \"embed\", \"embed\", \"tokens\", \"tokens\"]; "
     "head_size = 4; }",
     "5 inputs"},
    {"",
     "{ op = \"attention\"; in = [\"embed\", \"embed\", \"embed\"]; head_size = 4; scale = 0; "
     "}",
     "scale is 0"},
    {"", "{ op = \"dropout\"; p = 1; }", "below 1"},
    {"", "{ op = \"position\"; rows = 3; }", "3 rows|4 positions"},
    {"", "{ op = \"rope\"; head_size = 3; }", "8 wide|3"},
    {"", "{ op = \"rope\"; head_size = 4; scaling = { type = \"spiral\"; }; }", "spiral|yarn"},
    {"", "{ op = \"rope\"; head_size = 4; rotary_size = 6; }", "rotary_size is 6|at most 4"},
    {"", "{ op = \"rope\"; head_size = 4; rotary_size = 3; }", "rotary_size is 3|even"},
    {"",
     "{ op = \"rope\"; head_size = 4; scaling = { type = \"longrope\"; factor = 2;"
     "original_max_position_embeddings = 64; short_factor = [1, 2]; long_factor = [1]; }; }",
     "long_factor has 1|2 pairs"},
    {"", "{ op = \"linear\"; size = 8; tie = \"embed.weight\"; }", "[8, 8]|[9, 8]"},
    {"", "{ name = \"g\"; residual = true; layers = ({ op = \"linear\"; size = 5; }); }", "5]|8]"},
    {"", "{ op = \"relu\"; shard = { weight = [\"mp\"]; }; }", "no weight"},
    {"", "{ op = \"relu\"; shard = { out = [\"mp\"]; }; }", "relu: |3 dimensions"},
    {"", "{ op = \"relu\"; shard = { impl = \"row\"; }; }", "relu: |replicated"},
    {"", "{ op = \"linear\"; size = 4; shard = { weight = [\"tp\", \"-\"]; }; }", "tp|\"mp\""},
    {"", "{ op = \"linear\"; size = 4; shard = { weight = [\"mp\", \"mp\"]; }; }", "mp twice"},
    {"", "{ op = \"linear\"; size = 4; shard = { weight = [\"mp\", \"-\"]; sizes = [1, 2]; }; }",
     "up to 3|has 4"},
};

TEST(model_mistakes_name_the_layer_and_the_line)
{
    for (int i = 0; i < COUNT(mistakes); i++)
        assert_refused(f, !with_layers(f, mistakes[i][0], mistakes[i][1]),
                       arena_printf(&f->arena, "run.cfg:2: |%s", mistakes[i][2]));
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

#define LONG_ROPE "type = \"longrope\"; short_factor = [1, 2, 4, 5]; long_factor = [2, 4, 8, 10];"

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
        {LONG_ROPE "original_max_position_embeddings = 512;", {1, 0.05, 0.0025, 0.0002}, 1.1547005},
        {LONG_ROPE "original_max_position_embeddings = 2;", {0.5, 0.025, 0.00125, 0.0001}, 2},
    };

    for (int r = 0; r < COUNT(rows); r++) {
        const struct rope_settings *rope = rope_with(f, rows[r].scaling);

        assert_near(rope->attention_factor, rows[r].factor, 1e-6);
        for (int i = 0; i < 4; i++)
            assert_near(rope->frequencies[i] / rows[r].frequencies[i], 1, 1e-6);
    }
}

SUITE(model, CASE(shipped_models_have_their_published_sizes),
      CASE(expressions_use_vars_in_any_order), CASE(expressions_have_the_values_of_c),
      CASE(index_is_the_innermost_repeats), CASE(tied_layers_and_shared_groups_add_no_parameters),
      CASE(names_are_found_inside_then_outward), CASE(when_leaves_an_entry_out),
      CASE(model_mistakes_name_the_layer_and_the_line), CASE(rope_scalings_match_transformers));
