/* unfold.h: between planes of floats and a block of their unfolded matrix (backend/images.h). */
#ifndef APT_BACKEND_CPU_ISA_IMAGES_UNFOLD_H
#define APT_BACKEND_CPU_ISA_IMAGES_UNFOLD_H

#include "backend/cpu/isa/isa.h"
#include "backend/images.h"

struct unfolded_block {
    int64_t channels;
    struct range band; /* some rows of windows */
    float *data;       /* [channels * taps][pitch] */
    int64_t pitch;
    int32_t *pixels; /* room for one for each window of the band */
};

/* `planes` is [channels][height * width]. Only the rows under the band are touched. */
void ISA(unfold)(const struct windows *w, const float *planes, const struct unfolded_block *block);
/* Adds to the planes. */
void ISA(fold)(const struct windows *w, const struct unfolded_block *block, float *planes);

#endif
