/* draw.c: writes a model layer by layer, each reading any earlier value of a fitting width.
 * Activations are kept near 1: where they grow, softmax saturates and magnifies rounding. */
#include "layouts/draw.h"

struct drawn_value {
    const char *name;
    int width;
};

struct writer {
    struct fixture *f;
    const char *layers, *bare_layers; /* with and without the annotations */
    int count;
    int mp; /* 0 if the meshes differ in it */
    bool is_half;
    LIST(struct drawn_value) values; /* each [samples, positions, width] */
};

#define FORMAT(w, ...) arena_printf(&(w)->f->arena, __VA_ARGS__)
#define ONE_OF(w, ...) \
    ((const char *[]){__VA_ARGS__}[draw_int((w)->f, 0, COUNT(((const char *[]){__VA_ARGS__})) - 1)])

static bool one_in(const struct writer *w, int n)
{
    return draw_int(w->f, 1, n) == 1;
}

static const char *axes(const struct writer *w, int ndims)
{
    int mp = draw_int(w->f, -1, ndims - 1), dp = one_in(w, 3) ? draw_int(w->f, 0, ndims - 1) : -1;
    const char *text = "";

    for (int d = 0; d < ndims; d++)
        text = FORMAT(w, "%s%s\"%s\"", text, d ? ", " : "", d == mp ? "mp" : d == dp ? "dp" : "-");
    return FORMAT(w, "[%s]", text);
}

static const char *uneven_rows(const struct writer *w, int rows)
{
    const char *sizes = "";

    for (int rank = 0; rank < w->mp; rank++) {
        int size = rank == w->mp - 1 ? rows : draw_int(w->f, 0, rows);

        sizes = FORMAT(w, "%s%s%d", sizes, rank ? ", " : "", size);
        rows -= size;
    }
    return FORMAT(w, "weight = [\"mp\", \"-\"]; sizes = [%s];", sizes);
}

/* `shard` is what is particular to the op; any layer may also pin its input or output. */
static const char *add_layer(struct writer *w, const char *keys, const char *shard, int ndims)
{
    const char *name = FORMAT(w, "l%d", w->count++);

    if (one_in(w, 10))
        shard = FORMAT(w, "%s out = %s;", shard, axes(w, ndims));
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
    struct drawn_value value = {add_layer(w, keys, shard, 3), width};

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
    return add_value(
        w,
        FORMAT(w, "op = \"linear\"; in = \"%s\"; size = %d; bias = %d; init = \"0.8 / sqrt(%d)\";",
               x.name, size, has_bias, x.width),
        shard, size);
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
    return add_value(w,
                     FORMAT(w,
                            "op = \"attention\"; in = [\"%s\", \"%s\", \"%s\"]; head_size = %d; "
                            "causal = %d; dropout = %s;",
                            q.name, k.name, v.name, run, !one_in(w, 4), ONE_OF(w, "0", "0.25")),
                     "", q.width);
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
    case 4: /* rounding would flip relu's gate */
        return unary(
            w, x,
            FORMAT(w, "op = \"%s\";", ONE_OF(w, "gelu", "silu", w->is_half ? "tanh" : "relu")));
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
    return FORMAT(w, "{ name = \"ce\"; op = \"cross_entropy\"; in = [\"%s\", \"targets\"]; }, %s",
                  x.name, last);
}

static int draw_divisor(const struct writer *w, int n)
{
    int divisor = draw_int(w->f, 1, n);

    while (n % divisor != 0)
        divisor--;
    return divisor;
}

/* Gives the settings, and the number of meshes. */
static const char *draw_meshes(struct writer *w, int ranks, int *pp)
{
    const char *meshes = "";

    if (!one_in(w, 3)) {
        w->mp = draw_divisor(w, ranks);
        *pp = draw_divisor(w, ranks / w->mp);
        return FORMAT(w, "parallel.mp=%d parallel.pp=%d parallel.order=%s", w->mp, *pp,
                      ONE_OF(w, "[\"pp\",\"dp\",\"mp\"]", "[\"mp\",\"pp\",\"dp\"]"));
    }
    for (*pp = 0; ranks > 0; ++*pp) {
        int size = draw_int(w->f, 1, ranks), mp = draw_divisor(w, size);

        meshes = FORMAT(w, "%s{mp=%d;dp=%d;},", meshes, mp, size / mp);
        ranks -= size;
    }
    return FORMAT(w, "parallel.meshes=(%s)", meshes);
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
    const char *closing =
        FORMAT(w,
               "\n%s); }); };\ndata = { train = \"tokens.u16\"; seq_len = %d; };\n"
               "train = { batch = %d; threads = 1; freeze = [%s]; };\n",
               losses, seq_len, batch, one_in(w, 6) ? "\"net.l0\"" : "");
    const char *shares = FORMAT(w, "parallel.zero=%d", draw_int(f, 0, 3));

    shares = FORMAT(w, "%s train.micro_batches=%d", shares, draw_int(f, 1, batch));
    draw.run_file = FORMAT(w, "%s%s%s", opening, w->layers, closing);
    draw.bare_run_file = FORMAT(w, "%s%s%s", opening, w->bare_layers, closing);
    draw.by_samples = FORMAT(w, "parallel.dp=%d %s", ranks, shares);
    draw.layout = FORMAT(w, "%s parallel.chunks=%d %s", meshes, chunks, shares);
    draw.layout = FORMAT(w, "%s parallel.sequence=%s", draw.layout, ONE_OF(w, "false", "true"));
    draw.plain_order = is_v ? "parallel.schedule=zb-v" : "parallel.schedule=1f1b";
    draw.other_order =
        is_v ? draw.plain_order : ONE_OF(w, "parallel.schedule=gpipe", "parallel.schedule=zb-h1");
    draw.other_order = FORMAT(w, "%s parallel.recompute=%s", draw.other_order,
                              ONE_OF(w, "[]", "[\"*\"]", "[\"net\"]", "[\"net.l*\"]"));
    return draw;
}
