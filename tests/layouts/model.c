/* model.c: writes a model in which each layer reads any earlier value of a fitting width.
 * Activations are kept near 1: where they grow, softmax saturates and magnifies rounding. */
#include "layouts/draw.h"
#include "layouts/writer.h"

static struct drawn_value attention(struct writer *w, struct drawn_value x)
{
    int run = 2 * draw_int(w->f, 1, 2), key_heads = draw_int(w->f, 1, 2);
    struct drawn_value q = linear(w, x, run * key_heads * draw_int(w->f, 1, 3));
    struct drawn_value k = linear(w, x, run * key_heads), v = earlier_value(w, run * key_heads);

    if (one_in(w, 3))
        k = unary(w, k, FORMAT(w, "op = \"rms_norm\"; size = %d; eps = 0.1;", run));
    if (one_in(w, 2)) {
        q = unary(w, q, FORMAT(w, "op = \"rope\"; head_size = %d;", run));
        k = unary(w, k, FORMAT(w, "op = \"rope\"; head_size = %d; rotary_size = 2;", run));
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
                     "", *mask ? 0 : 3, q.width);
}

static struct drawn_value causal_conv(struct writer *w, struct drawn_value x)
{
    int kernel = draw_int(w->f, 1, 4), silu = one_in(w, 2);
    const char *shard = one_in(w, 3) ? FORMAT(w, "weight = %s;", axes(w, 2)) : "";

    return add_value(
        w,
        FORMAT(w, "op = \"causal_conv\"; in = \"%s\"; kernel = %d; silu = %d; init = 0.5;", x.name,
               kernel, silu),
        shard, 3, x.width);
}

/* Short keys would magnify rounding, as they are scaled to length 1, so a sigmoid bounds them. */
static struct drawn_value delta_rule(struct writer *w, struct drawn_value x)
{
    int key_size = draw_int(w->f, 2, 3), key_heads = draw_int(w->f, 1, 2);
    int heads = key_heads * draw_int(w->f, 1, 3);
    struct drawn_value q = unary(w, linear(w, x, key_heads * key_size), "op = \"sigmoid\";");
    struct drawn_value k = unary(w, causal_conv(w, earlier_value(w, q.width)), "op = \"sigmoid\";");
    struct drawn_value v = linear(w, x, heads * draw_int(w->f, 1, 2));
    struct drawn_value a = linear(w, x, heads), b = earlier_value(w, heads);

    return add_value(w,
                     FORMAT(w,
                            "op = \"delta_rule\"; in = [\"%s\", \"%s\", \"%s\", \"%s\", \"%s\"]; "
                            "head_size = %d;",
                            q.name, k.name, v.name, a.name, b.name, key_size),
                     one_in(w, 3) ? FORMAT(w, "A_log = %s;", axes(w, 1)) : "", 3, v.width);
}

/* In 16 bits rounding would flip a pick, so there the scores are looked up and not computed. Scores
 * that hardly depend on the token give some experts all of them, and others none. */
static struct drawn_value experts(struct writer *w, struct drawn_value x)
{
    int count = draw_int(w->f, 1, 7), top = draw_int(w->f, 1, MIN(count, 3));
    int size = draw_int(w->f, 1, 7), renormalize = top > 1 && one_in(w, 2);
    const char *table =
        FORMAT(w, "op = \"embedding\"; in = \"tokens\"; rows = %d; size = %d; init = %s;",
               DRAWN_VOCAB, count, ONE_OF(w, "1", "1", "0"));
    struct drawn_value scores =
        w->is_half || one_in(w, 2) ? add_value(w, table, "", 0, count) : linear(w, x, count);
    const char *shard = ONE_OF(w, "", "gate = [\"-\", \"mp\", \"-\"];", "impl = \"hidden\";",
                               "impl = \"experts\";");

    if (one_in(w, 4))
        shard = FORMAT(w, "%s %s = %s;", shard, ONE_OF(w, "up", "down"), axes(w, 3));
    w->has_experts = true;
    return add_value(w,
                     FORMAT(w,
                            "op = \"experts\"; in = [\"%s\", \"%s\"]; size = %d; top = %d; "
                            "renormalize = %d; balance = %s; init = 0.4;",
                            x.name, scores.name, size, top, renormalize, ONE_OF(w, "0", "0.3")),
                     shard, 3, x.width);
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
    return add_value(w, FORMAT(w, "%s tie = \"%s\";", keys, first.name), shard, 3, x.width);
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
    /* Only one seed in five has these, and none of those that draws.bats names for their models. */
    if ((w->f->draws >> SEED_SHIFT) % 5 == 2 && one_in(w, 3))
        return one_in(w, 3) ? causal_conv(w, x) : delta_rule(w, x);
    if (w->has_ep_and_cp && (w->f->draws >> SEED_SHIFT) % 2 == 1 && one_in(w, 4))
        return experts(w, x);
    switch (draw_int(w->f, 0, 10)) {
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
    case 6:
    case 7:
    case 8:
        return general_ops(w, x);
    default: {
        struct drawn_value other = earlier_value(w, x.width);
        const char *op = ONE_OF(w, "add", "add", "mul");

        if (same_text(op, "mul"))
            other = unary(w, other, "op = \"tanh\";");
        x = add_value(w, FORMAT(w, "op = \"%s\"; in = [\"%s\", \"%s\"];", op, x.name, other.name),
                      "", 3, x.width);
        return same_text(op, "add") ? unary(w, x, "op = \"scale\"; by = 0.6;") : x;
    }
    }
}

static const char *second_loss(struct writer *w, const char *first)
{
    const char *means[2];

    if (one_in(w, 2))
        return FORMAT(w, "{ op = \"add\"; in = [\"%s\", \"%s\"]; }", average_loss(w), first);
    for (int i = 0; i < 2; i++)
        means[i] = add_layer(w,
                             FORMAT(w, "op = \"mean\"; in = \"%s\";",
                                    w->values.at[draw_int(w->f, 0, w->values.count - 1)].name),
                             "", 3, 2);
    return FORMAT(w,
                  "{ op = \"mse\"; in = [\"%s\", \"%s\"]; }, { op = \"scale\"; by = 0.5; }, "
                  "{ op = \"add\"; in = [\"scale\", \"%s\"]; }",
                  means[0], means[1], first);
}

const char *draw_layers(struct writer *w)
{
    int width = draw_int(w->f, 3, 8);
    const char *table_shard = one_in(w, 2) ? FORMAT(w, "weight = %s;", axes(w, 2)) : "";
    struct drawn_value x =
        add_value(w,
                  FORMAT(w, "op = \"embedding\"; in = \"tokens\"; rows = %d; size = %d; init = 1;",
                         DRAWN_VOCAB, width),
                  table_shard, 0, width);

    for (int left = draw_int(w->f, 6, 10); left > 0; left--)
        x = next_value(w, x);
    x = unary(w, linear(w, x, width), "op = \"tanh\";");
    if (one_in(w, 2))
        x = linear(w, x, DRAWN_VOCAB);
    else
        x = add_value(
            w, FORMAT(w, "op = \"linear\"; size = %d; tie = \"net.l0.weight\";", DRAWN_VOCAB),
            one_in(w, 3) ? FORMAT(w, "weight = %s;", axes(w, 2)) : "", 3, DRAWN_VOCAB);

    if (one_in(w, 5))
        x = unary(w, x, "op = \"softcap\"; cap = 2;");

    const char *last = one_in(w, 3) ? second_loss(w, "ce") : "";
    const char *terms =
        ONE_OF(w, "", "smoothing = 0.2;", "z_loss = 0.1;", "smoothing = 0.1; z_loss = 0.05;");
    return FORMAT(w,
                  "{ name = \"ce\"; op = \"cross_entropy\"; in = [\"%s\", \"targets\"]; %s }, %s",
                  x.name, terms, last);
}
