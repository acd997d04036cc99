/* transpose.h: transposes a square of vectors in registers. */
#ifndef APT_BACKEND_CPU_ISA_TRANSPOSE_H
#define APT_BACKEND_CPU_ISA_TRANSPOSE_H

#include "backend/cpu/isa/tile.h"

/* Half of a's lanes from `i` on, taken in turn with b's. */
#define ZIP_4(a, b, i) (a)[i], (b)[i], (a)[(i) + 1], (b)[(i) + 1]
#define ZIP_8(a, b, i) ZIP_4(a, b, i), ZIP_4(a, b, (i) + 2)
#define ZIP_16(a, b, i) ZIP_8(a, b, i), ZIP_8(a, b, (i) + 4)
#if defined BUILD_AVX512
#define ZIP ZIP_16
#elif defined BUILD_AVX2
#define ZIP ZIP_8
#else
#define ZIP ZIP_4
#endif

/* Each round turns the bits of an element's index by one, until row and lane have swapped. */
INLINE void transpose(vector square[LANES])
{
#pragma GCC unroll 4
    for (int turned = 1; turned < LANES; turned *= 2) {
        vector old[LANES];

#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            old[i] = square[i];
#pragma GCC unroll 8
        for (int64_t i = 0; i < LANES / 2; i++) {
            square[2 * i] = (vector){ZIP(old[i], old[i + LANES / 2], 0)};
            square[2 * i + 1] = (vector){ZIP(old[i], old[i + LANES / 2], LANES / 2)};
        }
    }
}

#endif
