/* winograd.c: with d a patch's 4 x 4 inputs and g a 3 x 3 kernel,
 *
 *     y = A^T [(B^T d B) * (G g G^T)] A          dg = G^T [(B^T d B) * (A dy A^T)] G
 *
 * where * is elementwise. Summed over channels or patches, each of its 16 points is a matrix
 * product. The input's gradient is a convolution of dy with the kernel turned round. */
#include "backend/cpu/isa/images/winograd.h"

#include "backend/cpu/isa/images/channels_last.h"
#include "backend/cpu/isa/tile.h"

enum {
    SIDE = 4,
    POINTS = SIDE * SIDE,
    TAPS = 9,
    LEAST_CHANNELS = 16, /* with fewer, the transforms cost more than they save */
    LEAST_PATCHES = 48,  /* in a batch, over which a pass through the weights is spread */
    BATCH_FLOATS = 8192, /* at each point, so that a batch stays in the second-level cache */
};

struct transform {
    int rows, columns;
    float at[SIDE][SIDE];
};

static const struct transform
    B_T = {4, 4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
    G = {4, 3, {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}}},
    G_T = {3, 4, {{1, 0.5F, 0.5F, 0}, {0, 0.5F, -0.5F, 0}, {0, 0.5F, 0.5F, 1}}},
    A = {4, 2, {{1, 0}, {1, 1}, {1, -1}, {0, -1}}}, A_T = {2, 4, {{1, 1, 1, 0}, {0, 1, -1, -1}}};

/* A small square whose elements are runs of channels. */
struct square {
    float *data;
    int64_t row, column; /* strides */
};

/* `t` is a constant, so this comes to a few additions. A sum starts at -0, which folds away. */
INLINE vector combine(const struct transform *t, int row, const vector x[SIDE])
{
    vector sum = -(vector){0};

#pragma GCC unroll 4
    for (int k = 0; k < t->columns; k++)
        if (t->at[row][k] != 0)
            sum += t->at[row][k] * x[k];
    return sum;
}

/* to = t from t^T */
INLINE void apply(const struct transform *t, struct square from, struct square to, int64_t channels)
{
    for (int64_t c = 0; c < channels; c += LANES) {
        vector half[SIDE][SIDE] = {0};

#pragma GCC unroll 4
        for (int j = 0; j < t->columns; j++) {
            vector column[SIDE] = {0};

#pragma GCC unroll 4
            for (int i = 0; i < t->columns; i++)
                column[i] = *(const vector *)(from.data + i * from.row + j * from.column + c);
#pragma GCC unroll 4
            for (int i = 0; i < t->rows; i++)
                half[i][j] = combine(t, i, column);
        }
#pragma GCC unroll 4
        for (int i = 0; i < t->rows; i++)
#pragma GCC unroll 4
            for (int j = 0; j < t->rows; j++)
                *(vector *)(to.data + i * to.row + j * to.column + c) = combine(t, j, half[i]);
    }
}

/* A matrix for each point. Its rows are filled up to whole tiles, and a line is added, so that the
 * points fall in different cache sets. */
struct points {
    float *data;
    int64_t pitch, size; /* of a row and of a matrix, in floats */
};

static struct points points_for(int64_t rows, int64_t pitch)
{
    return (struct points){.pitch = pitch, .size = round_up(rows, TILE_ROWS) * pitch + MOST_LANES};
}

INLINE struct square row_of_points(struct points p, int64_t row)
{
    return (struct square){.data = p.data + row * p.pitch, .row = SIDE * p.size, .column = p.size};
}

/* c = a b, or a^T b, at each point; c's first `rows` rows. */
static void multiply_points(struct points a, bool transposes, struct points b, struct points c,
                            int64_t rows, int64_t depth, bool adds)
{
    struct tile t = {.depth = depth,
                     .a_row = transposes ? 1 : a.pitch,
                     .a_step = transposes ? a.pitch : 1,
                     .b_step = b.pitch,
                     .c_row = c.pitch,
                     .start_row = c.pitch};

    for (int point = 0; point < POINTS; point++)
        for (int64_t j = 0, vectors; j < c.pitch; j += vectors * LANES) {
            vectors = (c.pitch - j) / LANES;
            vectors = vectors >= TILE_VECTORS ? TILE_VECTORS : MIN(vectors, 2);
            for (int64_t i = 0; i < rows; i += TILE_ROWS) {
                t.a = a.data + point * a.size + i * t.a_row;
                t.b = b.data + point * b.size + j;
                t.c = c.data + point * c.size + i * c.pitch + j;
                t.start = adds ? t.c : NULL;
                multiply_vectors(&t, vectors);
            }
        }
}

/* Rows of patches are numbered through all samples, and are worked on in batches. */
struct winograd {
    struct images in, out;
    int64_t padding, rows, columns; /* the last two count one sample's patches */
    int64_t batch_rows;
    struct points inputs, outputs; /* [patches, channels], of a batch */
    struct points kernels;         /* [in.channels, out.channels] */
    float *pixels, *taps;          /* a band; [TAPS, out.channels] */
    int64_t *places;
    int64_t floats; /* of a thread's memory */
};

static float *take(struct winograd *w, float *memory, int64_t floats)
{
    int64_t at = w->floats;

    w->floats += round_up(floats, MOST_LANES);
    return memory ? memory + at : NULL;
}

/* The weight's gradient takes a slab of x's channels, and the first is the widest. Without a
 * thread's memory, this only finds the sizes. */
static struct winograd winograd_of(const struct call *c, int64_t first_channel, float *memory)
{
    const struct convolution v = convolution_of(c);
    bool in_slabs = c->node->op == &op_conv2d_weight_grad;
    int64_t widest = in_slabs ? MIN(v.channels, WINOGRAD_SLAB_CHANNELS) : v.channels;
    const struct images x = {.planes = memory ? matrix_from(v.x, first_channel, 0) : v.x,
                             .channels = MIN(widest, v.channels - first_channel),
                             .channels_in_sample = v.channels,
                             .height = v.windows.height,
                             .width = v.windows.width};
    const struct images y = {.planes = v.y,
                             .channels = v.size,
                             .channels_in_sample = v.size,
                             .height = v.windows.rows,
                             .width = v.windows.columns};
    bool turns = c->node->op == &op_conv2d_input_grad;
    struct winograd w = {.in = turns ? y : x,
                         .out = turns ? x : y,
                         .padding = turns ? 2 - v.windows.padding : v.windows.padding};
    int64_t in_pitch = pixel_pitch(&w.in), out_pitch = pixel_pitch(&w.out);

    w.rows = ceil_div(w.out.height, 2);
    w.columns = ceil_div(w.out.width, 2);
    w.batch_rows = ceil_div(
        MAX(BATCH_FLOATS / MAX(widest + v.size, 2L * LEAST_CHANNELS), LEAST_PATCHES), w.columns);
    w.inputs = points_for(w.batch_rows * w.columns, in_pitch);
    w.outputs = points_for(w.batch_rows * w.columns, out_pitch);
    w.kernels = points_for(w.in.channels, out_pitch);

    int64_t band_pixels = (2 * w.batch_rows + 2) * (2 * w.columns + 2);
    w.inputs.data = take(&w, memory, POINTS * w.inputs.size);
    w.outputs.data = take(&w, memory, POINTS * w.outputs.size);
    w.pixels = take(&w, memory, band_pixels * MAX(in_pitch, out_pitch));
    w.places = (int64_t *)take(&w, memory, 2 * band_pixels);
    w.taps = take(&w, memory, TAPS * out_pitch);
    w.kernels.data = in_slabs ? take(&w, memory, POINTS * w.kernels.size) : c->workspace;
    return w;
}

/* In this thread's memory. */
static struct winograd own_winograd(const struct call *c, int64_t first_channel)
{
    float *memory = own_workspace(c);

    assert(memory);
    return winograd_of(c, first_channel, memory);
}

enum step { READ_INPUTS, READ_OUTPUTS, WRITE_OUTPUTS };

/* Between a batch's pixels and its points, one sample's band at a time. */
INLINE void transform_batch(const struct winograd *w, struct range batch, enum step step,
                            struct matrix bias)
{
    const struct points points = step == READ_INPUTS ? w->inputs : w->outputs;
    int64_t margin = step == READ_INPUTS ? 2 : 0, padding = step == READ_INPUTS ? w->padding : 0;
    int64_t pixel_row = (2 * w->columns + margin) * points.pitch, patch = 0;

    for (int64_t first = batch.begin, rows; first < batch.end; first += rows) {
        int64_t top = 2 * (first % w->rows) - padding;

        rows = MIN(batch.end - first, w->rows - first % w->rows);

        const struct band band = {.sample = first / w->rows,
                                  .rows = {top, top + 2 * rows + margin},
                                  .columns = {-padding, 2 * w->columns + margin - padding},
                                  .data = w->pixels,
                                  .places = w->places};
        if (step != WRITE_OUTPUTS)
            ISA(read_band)(step == READ_INPUTS ? &w->in : &w->out, &band);
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < w->columns; j++, patch++) {
                struct square pixels = {.data = w->pixels + 2 * (i * pixel_row + j * points.pitch),
                                        .row = pixel_row,
                                        .column = points.pitch};

                if (step == WRITE_OUTPUTS)
                    apply(&A_T, row_of_points(points, patch), pixels, points.pitch);
                else
                    apply(step == READ_INPUTS ? &B_T : &A, pixels, row_of_points(points, patch),
                          points.pitch);
            }
        if (step == WRITE_OUTPUTS)
            ISA(write_band)(&band, bias, &w->out);
    }
}

INLINE struct square taps_of(const struct winograd *w)
{
    return (struct square){
        .data = w->taps, .row = 3 * w->kernels.pitch, .column = w->kernels.pitch};
}

/* Those that read one channel. */
static void transform_kernels(const struct winograd *w, struct matrix weight, bool turns,
                              int64_t from)
{
    zero_floats(w->taps, TAPS * w->kernels.pitch);
    for (int64_t to = 0; to < w->out.channels; to++) {
        const void *g = matrix_at(weight, turns ? from : to, (turns ? to : from) * TAPS);

        for (int tap = 0; tap < TAPS; tap++)
            w->taps[tap * w->kernels.pitch + to] =
                element_get(g, weight.dtype, turns ? TAPS - 1 - tap : tap);
    }
    apply(&G, taps_of(w), row_of_points(w->kernels, from), w->kernels.pitch);
}

void ISA(winograd_convolve)(const struct backend *backend, const struct call *c)
{
    const struct convolution v = convolution_of(c);
    bool turns = c->node->op == &op_conv2d_input_grad;

#pragma omp parallel num_threads(threads_for(backend, tensor_count(&c->out[0])))
    {
        const struct winograd w = own_winograd(c, 0);
        int64_t rows = v.samples * w.rows;

#pragma omp for schedule(static)
        for (int64_t channel = 0; channel < w.in.channels; channel++)
            transform_kernels(&w, v.weight, turns, channel);
#pragma omp for schedule(dynamic) nowait
        for (int64_t first = 0; first < rows; first += w.batch_rows) {
            struct range batch = {first, MIN(first + w.batch_rows, rows)};

            transform_batch(&w, batch, READ_INPUTS, (struct matrix){0});
            multiply_points(w.inputs, false, w.kernels, w.outputs, range_size(batch) * w.columns,
                            w.in.channels, false);
            transform_batch(&w, batch, WRITE_OUTPUTS, turns ? (struct matrix){0} : v.bias);
        }
    }
}

void ISA(winograd_weight_grad)(const struct call *c, struct range samples, int64_t first_channel,
                               float *sums)
{
    const struct winograd w = own_winograd(c, first_channel);
    int64_t end = samples.end * w.rows;

    zero_floats(w.kernels.data, POINTS * w.kernels.size);
    for (int64_t first = samples.begin * w.rows; first < end; first += w.batch_rows) {
        struct range batch = {first, MIN(first + w.batch_rows, end)};

        transform_batch(&w, batch, READ_INPUTS, (struct matrix){0});
        transform_batch(&w, batch, READ_OUTPUTS, (struct matrix){0});
        multiply_points(w.inputs, true, w.outputs, w.kernels, w.in.channels,
                        range_size(batch) * w.columns, true);
    }
    for (int64_t channel = 0; channel < w.in.channels; channel++) {
        apply(&G_T, row_of_points(w.kernels, channel), taps_of(&w), w.kernels.pitch);
        for (int tap = 0; tap < TAPS; tap++, sums += w.out.channels)
            memcpy(sums, w.taps + tap * w.kernels.pitch, (size_t)w.out.channels * sizeof *sums);
    }
}

bool ISA(winograd_suits)(const struct call *c)
{
    const struct window_settings *s = SETTINGS(c->node, window);
    const struct shape *weight = &node_operand(c->node, conv2d_operands_of(c->node).weight)->shape;

    return s->kernel == 3 && s->stride == 1 && s->padding <= 2 &&
           MIN(weight->dim[0], weight->dim[1]) >= LEAST_CHANNELS;
}

struct workspace_size ISA(winograd_workspace)(const struct call *c)
{
    const struct winograd w = winograd_of(c, 0, NULL);
    struct workspace_size size = floats_per_thread(w.floats);

    size.bytes = POINTS * w.kernels.size * (int64_t)sizeof(float);
    return size;
}
