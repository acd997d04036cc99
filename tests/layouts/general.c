/* general.c: runs of layers that leave [samples, positions, width] for other shapes, and return. */
#include "layouts/writer.h"

struct shaped {
    const char *name;
    int ndims;
};

static struct shaped start(struct drawn_value x)
{
    return (struct shaped){x.name, 3};
}

static struct drawn_value finish(struct writer *w, struct shaped x, int width)
{
    struct drawn_value value = {.name = x.name, .width = width};

    assert(x.ndims == 3);
    PUSH(&w->f->arena, w->values, value);
    return value;
}

static struct shaped apply(struct writer *w, struct shaped x, const char *keys, int ndims)
{
    return (struct shaped){
        add_layer(w, FORMAT(w, "in = \"%s\"; %s", x.name, keys), "", x.ndims, ndims), ndims};
}

static struct shaped combine(struct writer *w, struct shaped x, struct shaped y, const char *keys)
{
    int ndims = MAX(x.ndims, y.ndims);

    keys = FORMAT(w, "in = [\"%s\", \"%s\"]; %s", x.name, y.name, keys);
    return (struct shaped){add_layer(w, keys, "", x.ndims, ndims), ndims};
}

/* `sizes` are expressions, between commas. */
static const char *shape_key(const struct writer *w, const char *sizes, int *ndims)
{
    char *rest = arena_strdup(&w->f->arena, sizes);
    name_list quoted = {0};

    for (const char *size; (size = strsep(&rest, ","));)
        PUSH(&w->f->arena, quoted, FORMAT(w, "\"%s\"", size));
    *ndims = quoted.count;
    return FORMAT(w, "shape = [%s];", join_texts(&w->f->arena, quoted, ", "));
}

static struct shaped reshape(struct writer *w, struct shaped x, const char *sizes)
{
    int ndims;
    const char *shape = shape_key(w, sizes, &ndims);

    return apply(w, x, FORMAT(w, "op = \"reshape\"; %s", shape), 1 + ndims);
}

static struct shaped parameter(struct writer *w, const char *sizes, const char *keys)
{
    int ndims;
    const char *shape = shape_key(w, sizes, &ndims);
    const char *shard = one_in(w, 2) ? FORMAT(w, "weight = %s;", axes(w, ndims)) : "";

    keys = FORMAT(w, "op = \"parameter\"; %s %s", shape, keys);
    return (struct shaped){add_layer(w, keys, shard, 0, ndims), ndims};
}

/* To [samples, heads, positions, size]. */
static struct shaped split_heads(struct writer *w, struct drawn_value x, int heads)
{
    return apply(w, reshape(w, start(x), FORMAT(w, "seq_len,%d,-1", heads)),
                 "op = \"transpose\"; order = [0, 2, 1, 3];", 4);
}

static struct drawn_value merge_heads(struct writer *w, struct shaped x, int width)
{
    x = apply(w, x, "op = \"transpose\"; order = [0, 2, 1, 3];", 4);
    return finish(w, reshape(w, x, "seq_len,-1"), width);
}

/* A single key head is broadcast. */
static struct drawn_value attention_by_hand(struct writer *w, struct drawn_value x)
{
    int heads = draw_int(w->f, 1, 3), size = draw_int(w->f, 1, 3);
    int key_heads = one_in(w, 3) ? 1 : heads;
    struct shaped q = split_heads(w, linear(w, x, heads * size), heads);
    struct shaped k = split_heads(w, linear(w, x, key_heads * size), key_heads);
    struct shaped v = split_heads(w, earlier_value(w, heads * size), heads);
    struct shaped scores = combine(w, q, k, "op = \"matmul\"; transpose_b = true;");
    bool by_columns = one_in(w, 3);

    scores = apply(w, scores, "op = \"scale\"; by = 0.5;", 4);
    scores = apply(w, scores, FORMAT(w, "op = \"softmax\"; axis = %d;", by_columns ? 2 : -1), 4);
    return merge_heads(
        w, combine(w, scores, v, FORMAT(w, "op = \"matmul\"; transpose_a = %d;", by_columns)),
        heads * size);
}

static struct drawn_value with_parameter(struct writer *w, struct drawn_value x)
{
    const char *sizes = ONE_OF(w, "1", "seq_len,1", FORMAT(w, "%d", x.width),
                               FORMAT(w, "1,%d", x.width), FORMAT(w, "1,seq_len,%d", x.width));
    bool adds = one_in(w, 2);
    struct shaped p = parameter(w, sizes, adds ? "init = 0.3;" : "mean = 0.8; init = 0.2;");
    const char *op = adds ? "op = \"add\";" : "op = \"mul\";";

    return finish(w, one_in(w, 2) ? combine(w, p, start(x), op) : combine(w, start(x), p, op),
                  x.width);
}

static struct drawn_value times_matrix(struct writer *w, struct drawn_value x)
{
    int size = draw_int(w->f, 2, 7);
    bool transposes = one_in(w, 2);
    struct shaped matrix =
        parameter(w, FORMAT(w, "%d,%d", transposes ? size : x.width, transposes ? x.width : size),
                  FORMAT(w, "init = \"0.8 / sqrt(%d)\";", x.width));

    return finish(
        w,
        combine(w, start(x), matrix, FORMAT(w, "op = \"matmul\"; transpose_b = %d;", transposes)),
        size);
}

/* In 16 bits, rounding would move a maximum to another element. */
static struct drawn_value gated_by_reduction(struct writer *w, struct drawn_value x)
{
    const char *how = ONE_OF(w, "sum", "mean", "logsumexp", w->is_half ? "mean" : "max");
    int axis = draw_int(w->f, 1, 2);
    bool keeps = one_in(w, 2);
    struct shaped gate =
        apply(w, start(x),
              FORMAT(w, "op = \"reduce\"; how = \"%s\"; axis = %d; keep = %d;", how, axis, keeps),
              2 + keeps);

    if (!keeps)
        gate = reshape(w, gate, axis == 1 ? "1,-1" : "-1,1");
    gate = apply(w, gate, "op = \"sigmoid\";", 3);
    return finish(w, combine(w, start(x), gate, "op = \"mul\";"), x.width);
}

static struct drawn_value joined_and_cut(struct writer *w, struct drawn_value x)
{
    if (!w->is_exact && one_in(w, 2)) {
        struct shaped token = parameter(w, FORMAT(w, "1,%d", x.width), "init = 1;");
        struct shaped longer = combine(w, token, start(x), "op = \"concat\"; axis = 1;");

        return finish(w, apply(w, longer, "op = \"slice\"; axis = 1; end = -1;", 3), x.width);
    }

    struct drawn_value other = w->values.at[draw_int(w->f, 0, w->values.count - 1)];
    struct shaped wider = combine(w, start(x), start(other), "op = \"concat\";");
    int begin = draw_int(w->f, 0, x.width - 1);
    int end = x.width + draw_int(w->f, 1, other.width);
    return finish(
        w, apply(w, wider, FORMAT(w, "op = \"slice\"; begin = %d; end = %d;", begin, end), 3),
        end - begin);
}

/* Through shapes whose dimensions do not line up with the first's. */
static struct drawn_value regrouped(struct writer *w, struct drawn_value x)
{
    struct shaped y = reshape(w, start(x), ONE_OF(w, "-1", "-1,seq_len", "1,seq_len,1,-1"));

    if (y.ndims == 3)
        return finish(w, apply(w, y, "op = \"transpose\"; order = [0, 2, 1];", 3), x.width);
    y = apply(w, y, ONE_OF(w, "op = \"tanh\";", "op = \"scale\"; by = 0.9;"), y.ndims);
    return finish(w, reshape(w, y, "seq_len,-1"), x.width);
}

/* Adds to each position what is made of their mean, as an image whose sides stay 3 and 2. */
static struct drawn_value convolved(struct writer *w, struct drawn_value x)
{
    int channels = draw_int(w->f, 1, 4);
    struct shaped image = apply(w, start(linear(w, x, 6 * channels)),
                                "op = \"reduce\"; how = \"mean\"; axis = 1;", 2);

    image = reshape(w, image, "-1,3,2");
    for (int left = draw_int(w->f, 1, 2); left > 0; left--) {
        int size = draw_int(w->f, 1, 4);
        bool pools = !w->is_half && one_in(w, 2);
        const char *shard = ONE_OF(w, "", FORMAT(w, "weight = %s;", axes(w, 4)), "impl = \"row\";",
                                   "impl = \"column\";");
        const char *keys =
            FORMAT(w,
                   "op = \"conv2d\"; in = \"%s\"; size = %d; kernel = %d; padding = 1; "
                   "bias = %d; init = \"0.4 / sqrt(%d)\";",
                   image.name, size, pools ? 2 : 3, one_in(w, 2), channels);

        image.name = add_layer(w, keys, shard, 4, 4);
        if (pools)
            image = apply(w, image, "op = \"max_pool\"; kernel = 2; stride = 1;", 4);
        channels = size;
    }
    image = reshape(w, image, "1,-1");
    x = linear(w, x, 6 * channels);
    return finish(w, combine(w, start(x), image, "op = \"add\";"), x.width);
}

static struct drawn_value shares_along_an_axis(struct writer *w, struct drawn_value x)
{
    return unary(w, x, FORMAT(w, "op = \"softmax\"; axis = %d;", draw_int(w->f, 1, 2)));
}

struct drawn_value general_ops(struct writer *w, struct drawn_value x)
{
    static struct drawn_value (*const runs[])(struct writer *, struct drawn_value) = {
        attention_by_hand, with_parameter, times_matrix, gated_by_reduction,
        joined_and_cut,    regrouped,      convolved};
    static struct drawn_value (*const exact_runs[])(struct writer *, struct drawn_value) = {
        gated_by_reduction, joined_and_cut, regrouped, shares_along_an_axis};

    if (w->is_exact)
        return exact_runs[draw_int(w->f, 0, COUNT(exact_runs) - 1)](w, x);
    return runs[draw_int(w->f, 0, COUNT(runs) - 1)](w, x);
}

const char *average_loss(struct writer *w)
{
    struct shaped x = !w->is_exact && one_in(w, 3)
                          ? parameter(w, "3,2", "init = 0.5;")
                          : start(w->values.at[draw_int(w->f, 0, w->values.count - 1)]);

    return add_layer(
        w, FORMAT(w, "op = \"average\"; in = \"%s\";", combine(w, x, x, "op = \"mul\";").name), "",
        x.ndims, 0);
}
