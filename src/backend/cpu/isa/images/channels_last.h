/* channels_last.h: a band of an image with each pixel's channels side by side, so that arithmetic
 * on pixels runs on whole vectors. */
#ifndef APT_BACKEND_CPU_ISA_IMAGES_CHANNELS_LAST_H
#define APT_BACKEND_CPU_ISA_IMAGES_CHANNELS_LAST_H

#include "backend/cpu/isa/isa.h"
#include "backend/images.h"

/* Some channels of each sample of a tensor. */
struct images {
    struct matrix planes; /* from the first of them */
    int64_t channels, channels_in_sample, height, width;
};

/* It may reach over the image's edges. */
struct band {
    int64_t sample;
    struct range rows, columns;
    float *data;     /* [rows][columns][pixel_pitch] */
    int64_t *places; /* room for one for each pixel */
};

INLINE int64_t pixel_pitch(const struct images *images)
{
    return round_up(images->channels, MOST_LANES);
}

/* What lies beyond the edges or the channels becomes zero. */
void ISA(read_band)(const struct images *from, const struct band *band);
/* `bias` has one for each channel, or is absent. */
void ISA(write_band)(const struct band *band, struct matrix bias, const struct images *to);

#endif
