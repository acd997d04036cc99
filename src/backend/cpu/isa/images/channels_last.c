/* channels_last.c: moves squares of LANES channels by LANES pixels. */
#include "backend/cpu/isa/images/channels_last.h"

#include "backend/cpu/isa/transpose.h"

/* A band covers whole rows, so its pixels are one run of each plane. Gives that, and fills in where
 * each of them lies in the band's data. */
static struct range find_places(const struct images *images, const struct band *band)
{
    int64_t top = MAX(band->rows.begin, 0), bottom = MIN(band->rows.end, images->height);
    int64_t pitch = pixel_pitch(images), *place = band->places;

    for (int64_t row = top; row < bottom; row++) {
        int64_t first = (row - band->rows.begin) * range_size(band->columns) - band->columns.begin;

        for (int64_t column = 0; column < images->width; column++)
            *place++ = (first + column) * pitch;
    }
    return (struct range){top * images->width, MAX(top, bottom) * images->width};
}

INLINE vector load_lanes(struct matrix m, int64_t row, int64_t count)
{
    const void *from = matrix_at(m, row, 0);
    float lanes[LANES] = {0};

    if (m.dtype == DTYPE_F32 && count == LANES)
        return *(const vector *)from;
    ISA(widen)(from, m.dtype, count, lanes);
    return *(const vector *)lanes;
}

INLINE void store_lanes(vector x, struct matrix m, int64_t row, int64_t count)
{
    void *to = matrix_at(m, row, 0);
    float lanes[LANES];

    if (m.dtype == DTYPE_F32 && count == LANES) {
        *(vector *)to = x;
        return;
    }
    *(vector *)lanes = x;
    ISA(narrow)(lanes, count, m.dtype, to);
}

void ISA(read_band)(const struct images *from, const struct band *band)
{
    struct range run = find_places(from, band);

    zero_floats(band->data, range_size(band->rows) * range_size(band->columns) * pixel_pitch(from));
    for (int64_t c = 0; c < from->channels; c += LANES)
        for (int64_t k = 0; k < range_size(run); k += LANES) {
            struct matrix corner = matrix_from(
                from->planes, band->sample * from->channels_in_sample + c, run.begin + k);
            int64_t pixels = MIN(LANES, range_size(run) - k);
            vector square[LANES];

#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = c + i < from->channels ? load_lanes(corner, i, pixels) : (vector){0};
            transpose(square);
            for (int i = 0; i < pixels; i++)
                *(vector *)(band->data + band->places[k + i] + c) = square[i];
        }
}

void ISA(write_band)(const struct band *band, struct matrix bias, const struct images *to)
{
    struct range run = find_places(to, band);

    for (int64_t c = 0; c < to->channels; c += LANES) {
        int64_t channels = MIN(LANES, to->channels - c);
        vector shift = bias.data ? load_lanes(matrix_from(bias, 0, c), 0, channels) : (vector){0};

        for (int64_t k = 0; k < range_size(run); k += LANES) {
            struct matrix corner =
                matrix_from(to->planes, band->sample * to->channels_in_sample + c, run.begin + k);
            int64_t pixels = MIN(LANES, range_size(run) - k);
            vector square[LANES];

            for (int i = 0; i < LANES; i++)
                square[i] = shift + *(const vector *)(band->data +
                                                      band->places[k + MIN(i, pixels - 1)] + c);
            transpose(square);
            for (int i = 0; i < channels; i++)
                store_lanes(square[i], corner, i, pixels);
        }
    }
}
