/* winograd.h: 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3), as in Lavin and Gray, "Fast
 * Algorithms for Convolutional Neural Networks". A patch of 2 x 2 outputs takes 16 products for
 * each pair of channels, and not 36. */
#ifndef APT_BACKEND_CPU_ISA_IMAGES_WINOGRAD_H
#define APT_BACKEND_CPU_ISA_IMAGES_WINOGRAD_H

#include "backend/cpu/isa/isa.h"
#include "backend/images.h"

enum { WINOGRAD_SLAB_CHANNELS = 64 };

/* It goes by the whole weight and not by a rank's piece, so that all layouts round alike. */
bool ISA(winograd_suits)(const struct call *call);
struct workspace_size ISA(winograd_workspace)(const struct call *call);

/* For conv2d and its input's gradient. */
void ISA(winograd_convolve)(const struct backend *backend, const struct call *call);
/* In the calling thread: what those samples give to dweight^T, for a slab of channels.
 * `sums` is [channels * 9, size]. */
void ISA(winograd_weight_grad)(const struct call *call, struct range samples, int64_t first_channel,
                               float *sums);

#endif
