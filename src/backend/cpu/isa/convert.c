/* convert.c: runs of 16-bit numbers to floats and back. */
#include "backend/cpu/isa/isa.h"

/* F16C converts eight times as fast as the integer formulas. It and NEON round as those do. */
#if defined __F16C__
#include <immintrin.h>
#elif defined BUILD_NEON
#include <arm_neon.h>
#endif

static void widen_f16(const uint16_t *from, int64_t count, float *to)
{
    int64_t i = 0;

#if defined __F16C__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
#elif defined BUILD_NEON
    for (; i + LANES <= count; i += LANES)
        vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
#endif
    for (; i < count; i++)
        to[i] = f16_widen(from[i]);
}

static void narrow_f16(const float *from, int64_t count, uint16_t *to)
{
    int64_t i = 0;

#if defined __F16C__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined BUILD_NEON
    for (; i + LANES <= count; i += LANES)
        vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
#endif
    for (; i < count; i++)
        to[i] = f16_round(from[i]);
}

void ISA(widen)(const void *from, enum dtype dtype, int64_t count, float *to)
{
    const uint16_t *halves = from;

    if (dtype == DTYPE_F32) {
        memcpy(to, from, (size_t)count * sizeof *to);
    } else if (dtype == DTYPE_F16) {
        widen_f16(halves, count, to);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = bf16_widen(halves[i]);
    }
}

void ISA(narrow)(const float *from, int64_t count, enum dtype dtype, void *to)
{
    uint16_t *halves = to;

    if (dtype == DTYPE_F32) {
        memcpy(to, from, (size_t)count * sizeof *from);
    } else if (dtype == DTYPE_F16) {
        narrow_f16(from, count, halves);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            halves[i] = bf16_round(from[i]);
    }
}
