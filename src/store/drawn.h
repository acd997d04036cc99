/* drawn.h: tensors whose elements follow from a seed, so that no file need hold them. */
#ifndef APT_STORE_DRAWN_H
#define APT_STORE_DRAWN_H

#include "base/box.h"

/* Normal; or, if the bound is not 0, uniform within that of the mean. */
struct distribution {
    int64_t seed;
    double mean, deviation, bound;
    bool is_portable; /* drawn without the C library, which moves a rare element's last bit */
};

/* Elements `first` to `first + count - 1`, in row-major order, of the tensor of that name. */
void drawn_elements(const struct distribution *from, const char *name, int64_t first, int64_t count,
                    float *out);

#endif
