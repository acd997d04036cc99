/* conv2d.c: convolutions as products with the unfolded x, which exists only a block at a time, in
 * a thread's cache. A block is a slab of channels by a band of rows of windows. Blocks go by the
 * shapes alone, so the number of threads changes no bit. Most 3 x 3 ones go to winograd.c. */
#include "backend/cpu/isa/gemm/gemm.h"
#include "backend/cpu/isa/images/unfold.h"
#include "backend/cpu/isa/images/winograd.h"

enum {
    SLAB_DEPTH = 288, /* 32 channels of 3 x 3 */
    BAND_WINDOWS = 256,
    SKEW = 16,             /* added to row lengths, so that rows fall in different cache sets */
    WEIGHT_GRAD_TASKS = 32 /* at least, if there are enough samples */
};

struct blocks {
    const struct backend *backend;
    const struct call *call;
    struct convolution v;
    int64_t slabs, slab_channels, bands, band_rows, pitch;
};

static struct blocks blocks_of(const struct backend *backend, const struct call *c)
{
    struct blocks b = {.backend = backend, .call = c, .v = convolution_of(c)};
    const struct windows *w = &b.v.windows;

    b.slab_channels = ISA(winograd_suits)(c) ? WINOGRAD_SLAB_CHANNELS
                                             : MAX(MIN(SLAB_DEPTH / b.v.taps, b.v.channels), 1);
    b.slabs = ceil_div(b.v.channels, b.slab_channels);
    b.band_rows = MAX(MIN(BAND_WINDOWS / w->columns, w->rows), 1);
    b.bands = ceil_div(w->rows, b.band_rows);
    b.pitch = round_up(b.band_rows * w->columns, MOST_LANES) + SKEW;
    return b;
}

/* Where a thread's buffers start, in floats. gemm's come first. */
struct offsets {
    int64_t unfolded, pixels;
    int64_t planes, sums; /* a slab of x and a band of y, for tensors that are not fp32 */
    int64_t end;
};

static struct offsets offsets_of(const struct blocks *b)
{
    struct offsets at = {.unfolded =
                             ISA(gemm_workspace)(b->call).per_thread / (int64_t)sizeof(float)};

    at.pixels = at.unfolded + b->slab_channels * b->v.taps * b->pitch;
    at.sums = at.pixels + b->pitch;
    at.planes = at.sums + (b->v.y.dtype == DTYPE_F32 ? 0 : b->v.size * b->pitch);
    at.end = at.planes + (b->v.x.dtype == DTYPE_F32 ? 0 : b->slab_channels * b->v.x.stride);
    return at;
}

/* One block of one sample, in the calling thread's memory. */
struct block {
    struct unfolded_block unfolded;
    int64_t depth, windows;
    struct matrix matrix;       /* [depth, windows] */
    struct matrix x, weight, y; /* from the block's corner */
    float *planes;              /* x, or room for it as floats */
};

static struct block block_at(const struct blocks *b, int64_t sample, int64_t slab, int64_t band)
{
    const struct convolution *v = &b->v;
    struct offsets at = offsets_of(b);
    float *memory = own_workspace(b->call);
    int64_t channel = slab * b->slab_channels, row = band * b->band_rows;
    struct block k = {
        .unfolded = {.channels = MIN(b->slab_channels, v->channels - channel),
                     .band = {row, MIN(row + b->band_rows, v->windows.rows)},
                     .data = memory + at.unfolded,
                     .pitch = b->pitch,
                     .pixels = (int32_t *)(memory + at.pixels)},
        .matrix = {.data = memory + at.unfolded, .dtype = DTYPE_F32, .stride = b->pitch},
        .x = matrix_from(v->x, sample * v->channels + channel, 0),
        .weight = matrix_from(v->weight, 0, channel * v->taps),
        .y = matrix_from(v->y, sample * v->size, row * v->windows.columns),
    };

    k.depth = k.unfolded.channels * v->taps;
    k.windows = range_size(k.unfolded.band) * v->windows.columns;
    k.planes = v->x.dtype == DTYPE_F32 ? matrix_at(k.x, 0, 0) : memory + at.planes;
    return k;
}

static void unfold_block(const struct blocks *b, const struct block *k)
{
    const struct windows *w = &b->v.windows;
    int64_t top = MAX(k->unfolded.band.begin * w->stride - w->padding, 0);
    int64_t bottom =
        MIN((k->unfolded.band.end - 1) * w->stride - w->padding + w->kernel, w->height);

    for (int64_t i = 0; k->x.dtype != DTYPE_F32 && top < bottom && i < k->unfolded.channels; i++) {
        int64_t at = i * k->x.stride + top * w->width, count = (bottom - top) * w->width;

        ISA(widen)(element_at(k->x.data, k->x.dtype, at), k->x.dtype, count, k->planes + at);
    }
    ISA(unfold)(w, k->planes, &k->unfolded);
}

static void multiply_here(const struct blocks *b, struct product p)
{
    struct rectangle all = {.rows = {0, p.m}, .columns = {0, p.n}};

    ISA(gemm_part)(b->backend->state, &p, all, own_workspace(b->call));
}

static int threads_of(const struct blocks *b)
{
    return threads_for(b->backend, b->v.samples * (b->v.depth + b->v.size) * b->v.y.stride);
}

static void convolve_band(const struct blocks *b, int64_t sample, int64_t band)
{
    const struct convolution *v = &b->v;
    const struct block first = block_at(b, sample, 0, band);
    struct matrix sums = first.y;

    if (sums.dtype != DTYPE_F32)
        sums = (struct matrix){.data = own_workspace(b->call) + offsets_of(b).sums,
                               .dtype = DTYPE_F32,
                               .stride = b->pitch};
    for (int64_t n = 0; n < v->size; n++) {
        float *row = matrix_at(sums, n, 0);
        float bias = v->bias.data ? element_get(v->bias.data, v->bias.dtype, n) : 0;

#pragma omp simd
        for (int64_t i = 0; i < first.windows; i++)
            row[i] = bias;
    }
    for (int64_t slab = 0; slab < b->slabs; slab++) {
        const struct block k = block_at(b, sample, slab, band);

        unfold_block(b, &k);
        multiply_here(b, (struct product){.m = v->size,
                                          .n = k.windows,
                                          .k = k.depth,
                                          .a = k.weight,
                                          .b = k.matrix,
                                          .c = sums,
                                          .addend = sums});
    }
    for (int64_t n = 0; first.y.dtype != DTYPE_F32 && n < v->size; n++) {
        const float *row = matrix_at(sums, n, 0);

        ISA(narrow)(row, first.windows, first.y.dtype, matrix_at(first.y, n, 0));
    }
}

static void conv2d(const struct backend *backend, const struct call *c)
{
    const struct blocks b = blocks_of(backend, c);

    if (ISA(winograd_suits)(c)) {
        ISA(winograd_convolve)(backend, c);
        return;
    }
#pragma omp parallel for num_threads(threads_of(&b)) schedule(guided)
    for (int64_t task = 0; task < b.v.samples * b.bands; task++)
        convolve_band(&b, task / b.bands, task % b.bands);
}

/* Neighbouring bands share pixels, so one thread takes them all. */
static void differentiate_slab(const struct blocks *b, int64_t sample, int64_t slab)
{
    const struct block first = block_at(b, sample, slab, 0);
    int64_t count = first.unfolded.channels * first.x.stride;

    zero_floats(first.planes, count);
    for (int64_t band = 0; band < b->bands; band++) {
        const struct block k = block_at(b, sample, slab, band);

        multiply_here(b, (struct product){.m = k.depth,
                                          .n = k.windows,
                                          .k = b->v.size,
                                          .a = matrix_transposed(k.weight),
                                          .b = k.y,
                                          .c = k.matrix});
        ISA(fold)(&b->v.windows, &k.unfolded, k.planes);
    }
    if (first.x.dtype != DTYPE_F32)
        ISA(narrow)(first.planes, count, first.x.dtype, first.x.data);
}

static void conv2d_input_grad(const struct backend *backend, const struct call *c)
{
    const struct blocks b = blocks_of(backend, c);

    if (ISA(winograd_suits)(c)) {
        ISA(winograd_convolve)(backend, c);
        return;
    }
#pragma omp parallel for num_threads(threads_of(&b)) schedule(guided)
    for (int64_t task = 0; task < b.v.samples * b.slabs; task++)
        differentiate_slab(&b, task / b.slabs, task % b.slabs);
}

/* Each group of samples has sums of its own. They are dweight^T, [depth, size], since that product
 * reads the unfolded block where it lies, and packs only dy. */
static int64_t sample_groups(const struct blocks *b)
{
    return MAX(MIN(ceil_div(WEIGHT_GRAD_TASKS, MAX(b->slabs, 1)), b->v.samples), 1);
}

static float *group_sums(const struct blocks *b, int64_t group, int64_t k)
{
    return (float *)b->call->workspace + (group * b->v.depth + k) * b->v.size;
}

static void sum_slab(const struct blocks *b, int64_t group, int64_t slab)
{
    struct range channels = {slab * b->slab_channels,
                             MIN((slab + 1) * b->slab_channels, b->v.channels)};
    struct range samples = even_piece(b->v.samples, sample_groups(b), group);
    struct matrix sums = {.data = group_sums(b, group, channels.begin * b->v.taps),
                          .dtype = DTYPE_F32,
                          .stride = b->v.size};

    if (ISA(winograd_suits)(b->call)) {
        ISA(winograd_weight_grad)(b->call, samples, channels.begin, sums.data);
        return;
    }
    zero_floats(sums.data, range_size(channels) * b->v.taps * b->v.size);
    for (int64_t sample = samples.begin; sample < samples.end; sample++)
        for (int64_t band = 0; band < b->bands; band++) {
            const struct block k = block_at(b, sample, slab, band);

            unfold_block(b, &k);
            multiply_here(b, (struct product){.m = k.depth,
                                              .n = b->v.size,
                                              .k = k.windows,
                                              .a = k.matrix,
                                              .b = matrix_transposed(k.y),
                                              .c = sums,
                                              .addend = sums});
        }
}

static void conv2d_weight_grad(const struct backend *backend, const struct call *c)
{
    const struct blocks b = blocks_of(backend, c);
    int64_t groups = sample_groups(&b), size = b.v.size, depth = b.v.depth;
    float *out = c->out[0].data;

    if (size == 0)
        return;
#pragma omp parallel num_threads(threads_of(&b))
    {
#pragma omp for schedule(dynamic)
        for (int64_t task = 0; task < groups * b.slabs; task++)
            sum_slab(&b, task / b.slabs, task % b.slabs);
#pragma omp for schedule(static) nowait
        for (int64_t k = 0; k < depth; k++) {
            float *total = group_sums(&b, 0, k);

            for (int64_t group = 1; group < groups; group++)
                add_floats(total, group_sums(&b, group, k), size);
            for (int64_t n = 0; n < size; n++)
                out[n * depth + k] = total[n] + (c->accumulate ? out[n * depth + k] : 0);
        }
    }
}

static struct workspace_size workspace(const struct call *c)
{
    const struct blocks b = blocks_of(NULL, c);
    struct workspace_size size =
        ISA(winograd_suits)(c) ? ISA(winograd_workspace)(c) : floats_per_thread(offsets_of(&b).end);

    if (c->node->op == &op_conv2d_weight_grad)
        size.bytes = sample_groups(&b) * b.v.depth * b.v.size * (int64_t)sizeof(float);
    return size;
}

static void conv2d_bias_grad(const struct backend *backend, const struct call *c)
{
    const struct tensor *dy = &c->in[0];
    int64_t size = tensor_count(&c->out[0]), windows = matrix_of_planes(dy).stride;
    float *out = c->out[0].data;

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(dy))) schedule(static)
    for (int64_t n = 0; n < size; n++) {
        float sums[CHUNK] = {0}, spare[CHUNK];
        double total = c->accumulate ? out[n] : 0;

        for (int64_t plane = n, planes = tensor_planes(dy); plane < planes; plane += size)
            for (int64_t at = 0; at < windows; at += CHUNK) {
                int64_t count = MIN(CHUNK, windows - at);

                add_floats(sums, read_floats(dy, plane * windows + at, count, spare), count);
            }
        for (int64_t i = 0; i < MIN(CHUNK, windows); i++)
            total += sums[i];
        out[n] = (float)total;
    }
}

const struct kernel ISA(conv2d)[] = {
    {.op = &op_conv2d, .run = conv2d, .workspace = workspace},
    {.op = &op_conv2d_input_grad, .run = conv2d_input_grad, .workspace = workspace},
    {.op = &op_conv2d_weight_grad, .run = conv2d_weight_grad, .workspace = workspace},
    {.op = &op_conv2d_bias_grad, .run = conv2d_bias_grad},
    {0},
};
