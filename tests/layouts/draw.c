/* draw.c: writes a model layer by layer, each reading any earlier value of a fitting width.
 * Activations are kept near 1: where they grow, softmax saturates and magnifies rounding. */
#include "layouts/draw.h"

static const char *const FURTHER_AXES[] = {"x", "y"};

struct drawn_value {
    const char *name;
    int width;
};

struct writer {
    struct fixture *f;
    const char *layers, *bare_layers; /* with and without the annotations */
    int count;
    int mp;      /* 0 if the meshes differ in it */
    int further; /* how many of FURTHER_AXES the meshes have */
    bool is_half;
    int linears;
    const char *frozen; /* patterns, each with a comma; the first linear layer always trains */
    LIST(struct drawn_value) values; /* each [samples, positions, width] */
};

#define FORMAT(w, ...) arena_printf(&(w)->f->arena, __VA_ARGS__)
#define ONE_OF(w, ...) \
    ((const char *[]){__VA_ARGS__}[draw_int((w)->f, 0, COUNT(((const char *[]){__VA_ARGS__})) - 1)])

static bool one_in(const struct writer *w, int n)
{
    return draw_int(w->f, 1, n) == 1;
}

/* With a chance of one in `partial`, unless that is 0, each axis that splits nothing is pending. */
static const char *draw_uses(const struct writer *w, int ndims, int partial, const char **pending)
{
    const char *dims[MAX_DIMS] = {0}, *text = "";

    for (int axis = -2; axis < w->further; axis++) {
        const char *name = axis == -2 ? "dp" : axis == -1 ? "mp" : FURTHER_AXES[axis];
        int d = ndims == 0 || (axis == -2 && !one_in(w, 3)) ? -1 : draw_int(w->f, -1, ndims - 1);

        if (d >= 0)
            dims[d] = dims[d] ? FORMAT(w, "%s+%s", dims[d], name) : name;
        else if (partial && one_in(w, partial))
            *pending = FORMAT(w, "%s%s\"%s\"", *pending, **pending ? ", " : "", name);
    }
    for (int d = 0; d < ndims; d++)
        text = FORMAT(w, "%s%s\"%s\"", text, d ? ", " : "", dims[d] ? dims[d] : "-");
    return FORMAT(w, "[%s]", text);
}

static const char *axes(const struct writer *w, int ndims)
{
    return draw_uses(w, ndims, 0, NULL);
}

/* `out`, `partial`, or both. */
static const char *output_keys(const struct writer *w, int ndims)
{
    const char *pending = "";

    if (one_in(w, 3)) {
        draw_uses(w, 0, 2, &pending);
        return FORMAT(w, "partial = [%s];", pending);
    }

    const char *out = draw_uses(w, ndims, 4, &pending);
    return FORMAT(w, "out = %s; partial = [%s];", out, pending);
}

static const char *uneven_rows(const struct writer *w, int rows)
{
    const char *sizes = "";

    for (int rank = 0; rank < w->mp; rank++) {
        int size = rank == w->mp - 1 ? rows : draw_int(w->f, 0, rows);

        sizes = FORMAT(w, "%s%s%d", sizes, rank ? ", " : "", size);
        rows -= size;
    }
    return FORMAT(w, "weight = [\"mp\", \"%s\"]; sizes = [%s];",
                  w->further ? ONE_OF(w, "-", "x") : "-", sizes);
}

/* `shard` is what is particular to the op; any layer may also pin its input or output. */
static const char *add_layer(struct writer *w, const char *keys, const char *shard, int ndims)
{
    const char *name = FORMAT(w, "l%d", w->count++);

    if (one_in(w, 8))
        shard = FORMAT(w, "%s %s", shard, output_keys(w, ndims));
    if (ndims == 3 && !strstr(keys, "tokens") && one_in(w, 12))
        shard = FORMAT(w, "%s in = %s;", shard, axes(w, 3));
    if (!strstr(shard, "impl") && one_in(w, 20))
        shard = FORMAT(w, "%s impl = \"replicated\";", shard);
    w->layers =
        FORMAT(w, "%s\n{ name = \"%s\"; %s shard = { %s }; },", w->layers, name, keys, shard);
    w->bare_layers = FORMAT(w, "%s\n{ name = \"%s\"; %s },", w->bare_layers, name, keys);
    return name;
}

static struct drawn_value add_value(struct writer *w, const char *keys, const char *shard,
                                    int width)
{
    struct drawn_value value = {.name = add_layer(w, keys, shard, 3), .width = width};

    PUSH(&w->f->arena, w->values, value);
    return value;
}

static struct drawn_value linear(struct writer *w, struct drawn_value x, int size)
{
    bool has_bias = one_in(w, 2);
    const char *shard = "";

    if (one_in(w, 2))
        shard =
            w->mp && one_in(w, 4) ? uneven_rows(w, size) : FORMAT(w, "weight = %s;", axes(w, 2));
    if (one_in(w, 8))
        shard = FORMAT(w, "%s impl = \"%s\";", shard, ONE_OF(w, "column", "row"));
    if (has_bias && one_in(w, 6))
        shard = FORMAT(w, "%s bias = %s;", shard, axes(w, 1));

    struct drawn_value y = add_value(
        w,
        FORMAT(w, "op = \"linear\"; in = \"%s\"; size = %d; bias = %d; init = \"0.8 / sqrt(%d)\";",
               x.name, size, has_bias, x.width),
        shard, size);
    if (w->linears++ > 0 && one_in(w, 6))
        w->frozen = FORMAT(w, "%s\"net.%s\", ", w->frozen ? w->frozen : "", y.name);
    return y;
}

static struct drawn_value unary(struct writer *w, struct drawn_value x, const char *keys)
{
    return add_value(w, FORMAT(w, "in = \"%s\"; %s", x.name, keys), "", x.width);
}

static struct drawn_value earlier_value(struct writer *w, int width)
{
    struct drawn_value value = w->values.at[draw_int(w->f, 0, w->values.count - 1)];

    return value.width == width ? value : linear(w, value, width);
}

static struct drawn_value attention(struct writer *w, struct drawn_value x)
{
    int run = 2 * draw_int(w->f, 1, 2), key_heads = draw_int(w->f, 1, 2);
    struct drawn_value q = linear(w, x, run * key_heads * draw_int(w->f, 1, 3));
    struct drawn_value k = linear(w, x, run * key_heads), v = earlier_value(w, run * key_heads);

    if (one_in(w, 3))
        k = unary(w, k, FORMAT(w, "op = \"rms_norm\"; size = %d; eps = 0.1;", run));
    if (one_in(w, 2)) {
        q = unary(w, q, FORMAT(w, "op = \"rope\"; head_size = %d;", run));
        k = unary(w, k, FORMAT(w, "op = \"rope\"; head_size = %d;", run));
    }

    const char *mask = ONE_OF(w, "", "", ", \"tokens\"");
    const char *range = ONE_OF(w, "", "", "window = 2;", "causal = false;");
    const char *scores = ONE_OF(w, "", "", "scale = 0.4;", "softcap = 0.7;");
    return add_value(w,
                     FORMAT(w,
                            "op = \"attention\"; in = [\"%s\", \"%s\", \"%s\"%s]; head_size = %d; "
                            "%s %s dropout = %s;",
                            q.name, k.name, v.name, mask, run, range, scores,
                            ONE_OF(w, "0", "0.25")),
                     "", q.width);
}

/* Rounding would flip the slope of relu and abs. What exp and log read is bounded first. */
static struct drawn_value activation(struct writer *w, struct drawn_value x)
{
    const char *op = ONE_OF(w, "gelu", "silu", "softplus", "exp", "log",
                            w->is_half ? "tanh" : "relu", w->is_half ? "sigmoid" : "abs");

    if (same_text(op, "exp") || same_text(op, "log"))
        x = unary(w, x, "op = \"sigmoid\";");
    return unary(w, x, FORMAT(w, "op = \"%s\";", op));
}

/* A layer that is used twice, each time under its own annotations. */
static struct drawn_value tied_pair(struct writer *w, struct drawn_value x)
{
    bool is_norm = one_in(w, 2);
    const char *keys = is_norm ? "op = \"layer_norm\"; eps = 0.1;"
                               : FORMAT(w, "op = \"linear\"; size = %d;", x.width);
    struct drawn_value first = unary(w, x, FORMAT(w, "%s %s", keys, is_norm ? "" : "init = 0.35;"));
    const char *shard = one_in(w, 3) ? FORMAT(w, "weight = %s;", axes(w, is_norm ? 1 : 2)) : "";

    x = activation(w, first);
    return add_value(w, FORMAT(w, "%s tie = \"%s\";", keys, first.name), shard, x.width);
}

/* Repetitions that differ, and that may share their parameters. */
static struct drawn_value repeated_group(struct writer *w, struct drawn_value x)
{
    const char *name = FORMAT(w, "l%d", w->count++), *shard = FORMAT(w, "weight = %s;", axes(w, 2));
    const char *opening = FORMAT(
        w,
        "\n{ name = \"%s\"; in = \"%s\"; repeat = 3; shared = %d; residual = \"index == 1\"; "
        "layers = ({ op = \"rms_norm\"; eps = 0.1; when = \"index != 1\"; }, "
        "{ op = \"linear\"; size = %d; init = \"0.8 / sqrt(%d)\";",
        name, x.name, !one_in(w, 4), x.width, x.width);
    const char *closing = "}, { op = \"softcap\"; cap = \"2 + index\"; }); },";

    w->layers = FORMAT(w, "%s%s shard = { %s }; %s", w->layers, opening, shard, closing);
    w->bare_layers = FORMAT(w, "%s%s %s", w->bare_layers, opening, closing);
    x.name = name;
    PUSH(&w->f->arena, w->values, x);
    return x;
}

static struct drawn_value next_value(struct writer *w, struct drawn_value x)
{
    switch (draw_int(w->f, 0, 7)) {
    case 0:
        return attention(w, x);
    case 1:
    case 2:
        return linear(w, x, draw_int(w->f, 2, 9));
    case 3:
        return unary(w, x,
                     ONE_OF(w, "op = \"layer_norm\"; eps = 0.1;", "op = \"rms_norm\"; eps = 0.1;",
                            "op = \"position\"; rows = 7;"));
    case 4:
        return one_in(w, 2)   ? activation(w, x)
               : one_in(w, 2) ? tied_pair(w, x)
                              : repeated_group(w, x);
    case 5:
        return unary(w, x,
                     ONE_OF(w, "op = \"dropout\"; p = 0.3;", "op = \"scale\"; by = -0.7;",
                            "op = \"softcap\"; cap = 2;"));
    default: {
        struct drawn_value other = earlier_value(w, x.width);
        const char *op = ONE_OF(w, "add", "add", "mul");

        if (same_text(op, "mul"))
            other = unary(w, other, "op = \"tanh\";");
        x = add_value(w, FORMAT(w, "op = \"%s\"; in = [\"%s\", \"%s\"];", op, x.name, other.name),
                      "", x.width);
        return same_text(op, "add") ? unary(w, x, "op = \"scale\"; by = 0.6;") : x;
    }
    }
}

static const char *second_loss(struct writer *w, const char *first)
{
    const char *means[2];

    for (int i = 0; i < 2; i++)
        means[i] = add_layer(w,
                             FORMAT(w, "op = \"mean\"; in = \"%s\";",
                                    w->values.at[draw_int(w->f, 0, w->values.count - 1)].name),
                             "", 2);
    return FORMAT(w,
                  "{ op = \"mse\"; in = [\"%s\", \"%s\"]; }, { op = \"scale\"; by = 0.5; }, "
                  "{ op = \"add\"; in = [\"scale\", \"%s\"]; }",
                  means[0], means[1], first);
}

/* Gives the losses, which follow the writer's layers. */
static const char *draw_layers(struct writer *w)
{
    int width = draw_int(w->f, 3, 8);
    const char *table_shard = one_in(w, 2) ? FORMAT(w, "weight = %s;", axes(w, 2)) : "";
    struct drawn_value x =
        add_value(w,
                  FORMAT(w, "op = \"embedding\"; in = \"tokens\"; rows = %d; size = %d; init = 1;",
                         DRAWN_VOCAB, width),
                  table_shard, width);

    for (int left = draw_int(w->f, 6, 10); left > 0; left--)
        x = next_value(w, x);
    x = unary(w, linear(w, x, width), "op = \"tanh\";");
    if (one_in(w, 2))
        x = linear(w, x, DRAWN_VOCAB);
    else
        x = add_value(
            w, FORMAT(w, "op = \"linear\"; size = %d; tie = \"net.l0.weight\";", DRAWN_VOCAB),
            one_in(w, 3) ? FORMAT(w, "weight = %s;", axes(w, 2)) : "", DRAWN_VOCAB);

    const char *last = one_in(w, 3) ? second_loss(w, "ce") : "";
    const char *terms =
        ONE_OF(w, "", "smoothing = 0.2;", "z_loss = 0.1;", "smoothing = 0.1; z_loss = 0.05;");
    return FORMAT(w,
                  "{ name = \"ce\"; op = \"cross_entropy\"; in = [\"%s\", \"targets\"]; %s }, %s",
                  x.name, terms, last);
}

enum { ON_DP, ON_MP, ON_FURTHER, ON_PP = ON_FURTHER + COUNT(FURTHER_AXES), DEGREES };

/* Deals out the prime factors of `ranks`, at random, or in turn so that many axes are above 1. */
static void draw_degrees(const struct writer *w, int ranks, bool with_pp, int degrees[DEGREES])
{
    int turns = 1 + ON_FURTHER + w->further + with_pp, turn = draw_int(w->f, 0, turns - 1);
    bool in_turn = one_in(w, 2);

    for (int i = 0; i < DEGREES; i++)
        degrees[i] = 1;
    for (int factor = 2; ranks > 1; factor++)
        for (; ranks % factor == 0; ranks /= factor) {
            /* dp has two turns, for ZeRO's groups. */
            degrees[turn == 0                             ? ON_DP
                    : turn - 1 == ON_FURTHER + w->further ? ON_PP
                                                          : turn - 1] *= factor;
            turn = in_turn ? (turn + 1) % turns : draw_int(w->f, 0, turns - 1);
        }
}

static const char *draw_grid(struct writer *w, int ranks, int *pp)
{
    const char *further = "", *named = w->further ? ONE_OF(w, "", "\"x\",") : "";
    int degrees[DEGREES] = {0};

    draw_degrees(w, ranks, true, degrees);
    w->mp = degrees[ON_MP];
    *pp = degrees[ON_PP];
    for (int i = 0; i < w->further; i++)
        further =
            FORMAT(w, "%s parallel.axes.%s=%d", further, FURTHER_AXES[i], degrees[ON_FURTHER + i]);
    return FORMAT(w, "parallel.mp=%d parallel.pp=%d%s parallel.order=[%s%s]", w->mp, *pp, further,
                  named, ONE_OF(w, "\"pp\",\"dp\",\"mp\"", "\"mp\",\"pp\",\"dp\""));
}

static const char *declare_axes(const struct writer *w)
{
    const char *settings = "";

    assert(w->further <= COUNT(FURTHER_AXES));
    for (int i = 0; i < w->further; i++)
        settings = FORMAT(w, "%s parallel.axes.%s=1", settings, FURTHER_AXES[i]);
    return settings;
}

/* Gives the settings, and the number of meshes. */
static const char *draw_meshes(struct writer *w, int ranks, int *pp)
{
    const char *meshes = "";

    w->further = draw_int(w->f, 0, COUNT(FURTHER_AXES) + 1);
    w->further = MIN(w->further, COUNT(FURTHER_AXES));
    if (!one_in(w, 3))
        return draw_grid(w, ranks, pp);
    for (*pp = 0; ranks > 0; ++*pp) {
        int size = draw_int(w->f, *pp < 5 ? 1 : ranks, ranks), degrees[DEGREES];

        draw_degrees(w, size, false, degrees);
        meshes = FORMAT(w, "%s{mp=%d;dp=%d;", meshes, degrees[ON_MP], degrees[ON_DP]);
        for (int i = 0; i < w->further; i++)
            meshes = FORMAT(w, "%s%s=%d;", meshes, FURTHER_AXES[i], degrees[ON_FURTHER + i]);
        meshes = FORMAT(w, "%s},", meshes);
        ranks -= size;
    }
    return FORMAT(w, "%s parallel.meshes=(%s)", declare_axes(w), meshes);
}

static const char *draw_zero(const struct writer *w)
{
    int level = draw_int(w->f, 0, 3);

    if (level == 0 || one_in(w, 3))
        return FORMAT(w, "parallel.zero=%d", level);
    return FORMAT(w, "parallel.zero=%d parallel.zero_group=%s", level,
                  ONE_OF(w, "2", "2", "2", "3", "1"));
}

/* A group of the run file, or nothing. net.l0 is the embedding. */
static const char *draw_lora(const struct writer *w)
{
    if (!one_in(w, 4))
        return "";

    int rank = draw_int(w->f, 1, 3);
    const char *dropout = ONE_OF(w, "0", "0.2");
    const char *others = ONE_OF(w, "", "layers = \"net\";", "train = \"net.l0\";");
    return FORMAT(w, "lora = { rank = %d; alpha = 2; dropout = %s; %s };\n", rank, dropout, others);
}

/* The setting for the frozen layers; none where they are all heads, which cannot be quantized. */
static const char *draw_storage(const struct writer *w, const char *run_file)
{
    const char *setting = FORMAT(w, "model.storage=%s", ONE_OF(w, "auto", "bf16", "int8", "nf4"));

    return (w->frozen || strstr(run_file, "lora =")) && fixture_plan(w->f, run_file, setting, 1)
               ? setting
               : "";
}

struct drawn_run draw_run(struct fixture *f, int ranks, int least_batch)
{
    struct writer writer = {.f = f, .layers = "", .bare_layers = ""}, *w = &writer;
    int pp, batch = draw_int(f, least_batch, 9), seq_len = draw_int(f, 2, 6);
    const char *meshes = draw_meshes(w, ranks, &pp);
    int chunks = pp <= 4 ? draw_int(f, 1, 2) : 1;
    bool is_v = one_in(w, 3);
    struct drawn_run draw = {.amp = ""};

    w->is_half = one_in(w, 3);
    if (w->is_half) {
        const char *level = ONE_OF(w, "O1", "O2"), *type = ONE_OF(w, "bf16", "fp16");

        draw.amp = FORMAT(w, "amp.level=%s amp.dtype=%s", level, type);
        draw.unit_roundoff = same_text(type, "bf16") ? 0x1p-8 : 0x1p-11;
    }

    const char *opening = "model = { layers = ({ name = \"net\"; layers = (",
               *losses = draw_layers(w);
    const char *closing = FORMAT(
        w,
        "\n%s); }); };\ndata = { train = \"tokens.u16\"; seq_len = %d; };\n"
        "train = { batch = %d; threads = 1; freeze = [%s%s]; };\n",
        losses, seq_len, batch, w->frozen ? w->frozen : "", one_in(w, 6) ? "\"net.l0\"" : "");
    const char *shares = draw_zero(w);

    shares = FORMAT(w, "%s train.micro_batches=%d", shares, draw_int(f, 1, batch));
    draw.on_one_rank = declare_axes(w);
    draw.by_samples = FORMAT(w, "parallel.dp=%d %s", ranks, shares);
    draw.layout = FORMAT(w, "%s parallel.chunks=%d %s", meshes, chunks, shares);
    draw.layout = FORMAT(w, "%s parallel.sequence=%s", draw.layout, ONE_OF(w, "false", "true"));
    draw.plain_order = is_v ? "parallel.schedule=zb-v" : "parallel.schedule=1f1b";
    draw.other_order =
        is_v ? draw.plain_order : ONE_OF(w, "parallel.schedule=gpipe", "parallel.schedule=zb-h1");
    draw.other_order = FORMAT(w, "%s parallel.recompute=%s", draw.other_order,
                              ONE_OF(w, "[]", "[\"*\"]", "[\"net\"]", "[\"net.l*\"]"));
    closing = FORMAT(w, "%s%s", closing, draw_lora(w));
    draw.uses_muon = one_in(w, 3);
    closing =
        FORMAT(w, "%soptimizer = { type = \"%s\"; };\n", closing, draw.uses_muon ? "muon" : "sgd");
    draw.run_file = FORMAT(w, "%s%s%s", opening, w->layers, closing);
    draw.bare_run_file = FORMAT(w, "%s%s%s", opening, w->bare_layers, closing);
    draw.storage = draw_storage(w, draw.bare_run_file);
    return draw;
}
