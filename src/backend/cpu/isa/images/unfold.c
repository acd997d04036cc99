/* unfold.c: one tap at a time. Its pixels are listed once, and the list serves every channel. */
#include "backend/cpu/isa/images/unfold.h"

struct tap {
    int64_t windows;
    const int32_t *pixels; /* by window; -1 in the padding */
    /* With a stride of 1 and padding that keeps the width, window i has pixel i + shift, so whole
     * vectors move at once. */
    bool is_shift;
    int64_t shift;
};

static struct tap find_tap(const struct windows *w, const struct unfolded_block *block, int64_t tap)
{
    int64_t down = tap / w->kernel - w->padding;
    int32_t across = (int32_t)(tap % w->kernel - w->padding), stride = (int32_t)w->stride;
    int32_t columns = (int32_t)w->columns, *pixels = block->pixels;

    for (int64_t r = block->band.begin; r < block->band.end; r++, pixels += columns) {
        int64_t row = r * stride + down;
        bool is_inside = row >= 0 && row < w->height;
        int32_t width = is_inside ? (int32_t)w->width : 0, first = (int32_t)row * width;

#pragma omp simd
        for (int32_t c = 0; c < columns; c++) {
            int32_t column = c * stride + across;

            pixels[c] = column >= 0 && column < width ? first + column : -1;
        }
    }
    return (struct tap){.windows = range_size(block->band) * columns,
                        .pixels = block->pixels,
                        .is_shift = stride == 1 && columns == w->width,
                        .shift = (block->band.begin + down) * w->width + across};
}

INLINE void read_tap(struct tap t, const float *plane, float *row)
{
    if (t.is_shift) {
#pragma omp simd
        for (int64_t i = 0; i < t.windows; i++)
            row[i] = t.pixels[i] >= 0 ? plane[i + t.shift] : 0;
    } else {
        for (int64_t i = 0; i < t.windows; i++)
            row[i] = t.pixels[i] >= 0 ? plane[t.pixels[i]] : 0;
    }
}

INLINE void add_tap(struct tap t, const float *row, float *plane)
{
    if (t.is_shift) {
#pragma omp simd
        for (int64_t i = 0; i < t.windows; i++)
            if (t.pixels[i] >= 0)
                plane[i + t.shift] += row[i];
    } else {
        for (int64_t i = 0; i < t.windows; i++)
            if (t.pixels[i] >= 0)
                plane[t.pixels[i]] += row[i];
    }
}

void ISA(unfold)(const struct windows *w, const float *planes, const struct unfolded_block *block)
{
    for (int64_t tap = 0, taps = w->kernel * w->kernel; tap < taps; tap++) {
        struct tap t = find_tap(w, block, tap);

        for (int64_t k = 0; k < block->channels; k++)
            read_tap(t, planes + k * w->height * w->width,
                     block->data + (k * taps + tap) * block->pitch);
    }
}

void ISA(fold)(const struct windows *w, const struct unfolded_block *block, float *planes)
{
    for (int64_t tap = 0, taps = w->kernel * w->kernel; tap < taps; tap++) {
        struct tap t = find_tap(w, block, tap);

        for (int64_t k = 0; k < block->channels; k++)
            add_tap(t, block->data + (k * taps + tap) * block->pitch,
                    planes + k * w->height * w->width);
    }
}
