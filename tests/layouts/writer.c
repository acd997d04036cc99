/* writer.c: draws annotations, and adds layers. */
#include "layouts/writer.h"

const char *const FURTHER_AXES[MOST_FURTHER] = {"x", "y"};

/* With a chance of one in `partial`, unless that is 0, each axis that splits nothing is pending. */
static const char *draw_uses(const struct writer *w, int ndims, int partial, const char **pending)
{
    static const char *const usual[] = {"ep", "cp", "dp", "mp"}; /* the last is named most often */
    const char *dims[MAX_DIMS] = {0}, *text = "";

    for (int axis = w->has_ep_and_cp ? -COUNT(usual) : -2; axis < w->further; axis++) {
        const char *name = axis < 0 ? usual[axis + COUNT(usual)] : FURTHER_AXES[axis];
        int d = ndims == 0 || (axis < -1 && !one_in(w, 3)) ? -1 : draw_int(w->f, -1, ndims - 1);

        if (d >= 0)
            dims[d] = dims[d] ? FORMAT(w, "%s+%s", dims[d], name) : name;
        else if (partial && one_in(w, partial))
            *pending = FORMAT(w, "%s%s\"%s\"", *pending, **pending ? ", " : "", name);
    }
    for (int d = 0; d < ndims; d++)
        text = FORMAT(w, "%s%s\"%s\"", text, d ? ", " : "", dims[d] ? dims[d] : "-");
    return FORMAT(w, "[%s]", text);
}

const char *axes(const struct writer *w, int ndims)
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

const char *add_layer(struct writer *w, const char *keys, const char *shard, int in_ndims,
                      int ndims)
{
    const char *name = FORMAT(w, "l%d", w->count++);

    if (one_in(w, 8))
        shard = FORMAT(w, "%s %s", shard, output_keys(w, ndims));
    if (in_ndims && one_in(w, 12))
        shard = FORMAT(w, "%s in = %s;", shard, axes(w, in_ndims));
    if (!strstr(shard, "impl") && one_in(w, 20))
        shard = FORMAT(w, "%s impl = \"replicated\";", shard);
    w->layers =
        FORMAT(w, "%s\n{ name = \"%s\"; %s shard = { %s }; },", w->layers, name, keys, shard);
    w->bare_layers = FORMAT(w, "%s\n{ name = \"%s\"; %s },", w->bare_layers, name, keys);
    return name;
}

struct drawn_value add_value(struct writer *w, const char *keys, const char *shard, int in_ndims,
                             int width)
{
    struct drawn_value value = {.name = add_layer(w, keys, shard, in_ndims, 3), .width = width};

    PUSH(&w->f->arena, w->values, value);
    return value;
}

struct drawn_value linear(struct writer *w, struct drawn_value x, int size)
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
        shard, 3, size);
    if (w->linears++ > 0 && one_in(w, 6))
        w->frozen = FORMAT(w, "%s\"net.%s\", ", w->frozen ? w->frozen : "", y.name);
    return y;
}

struct drawn_value unary(struct writer *w, struct drawn_value x, const char *keys)
{
    return add_value(w, FORMAT(w, "in = \"%s\"; %s", x.name, keys), "", 3, x.width);
}

struct drawn_value earlier_value(struct writer *w, int width)
{
    struct drawn_value value = w->values.at[draw_int(w->f, 0, w->values.count - 1)];

    return value.width == width ? value : linear(w, value, width);
}
