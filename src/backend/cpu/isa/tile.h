/* tile.h: the innermost product, which keeps a tile of the result in registers, and the packing of
 * its right operand. Products and attention are both built from these. */
#ifndef APT_BACKEND_CPU_ISA_TILE_H
#define APT_BACKEND_CPU_ISA_TILE_H

#include "backend/cpu/isa/words.h"

enum {
    TILE_ROWS = 6,
    TILE_COLUMNS = TILE_VECTORS * LANES,
    DEPTH_UNROLLED = 8, /* a core shared by two threads is short of issue slots, not of FMAs */
    RUN_BYTES = 4 * CACHE_LINE,
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* c = a b + start + bias, over TILE_ROWS rows. a and b hold words, as words.h describes them. */
struct tile {
    bool in_pairs;
    int64_t depth;
    const float *a; /* (i, k) is at i * a_row + k * a_step */
    int64_t a_row, a_step;
    const float *b; /* (k, j) is at k * b_step + j */
    int64_t b_step;
    float *c;
    int64_t c_row;
    const float *start; /* may be NULL, or c */
    int64_t start_row;
    const float *bias; /* may be NULL */
    const char *const
        *ahead; /* runs of RUN_BYTES to fetch meanwhile, one for each DEPTH_UNROLLED */
    int64_t ahead_count;
};

/* Left to itself, gcc picks forms that overwrite a factor, and then moves the sums back. */
INLINE vector multiply_add(vector a, vector b, vector sum)
{
#if defined __FMA__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined BUILD_NEON
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    return a * b + sum;
#endif
}

/* Each lane adds the two products of its pairs. The instruction is named by hand, so that the
 * compiler may use it nowhere else. */
INLINE vector multiply_add_pairs(vector a, vector b, vector sum)
{
#ifdef BUILD_AVX512
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    (void)a, (void)b;
#endif
    return sum;
}

/* No arithmetic may touch it, since a pair may look like a subnormal float. With AVX2 the
 * instruction is named, as AMD's cores run the one for integers on a pipe that FMAs need. */
INLINE vector broadcast(const float *word)
{
#ifdef BUILD_AVX2
    vector all;

    __asm__("vbroadcastss %1, %0" : "=v"(all) : "m"(*word));
    return all;
#else
    typedef uint32_t integers __attribute__((vector_size(sizeof(vector))));

    return (vector)(float_bits(*word) | (integers){0});
#endif
}

#ifdef BUILD_NEON
/* In place of a broadcast, which would take a turn on a pipe that FMAs need. */
INLINE vector multiply_add_element(float a, vector b, vector sum)
{
    __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(b), "w"(a));
    return sum;
}
#endif

/* Adds the products of column k of a and row k of b. UBSan's checks here would double the time of a
 * sanitized run; ASan still sees each access. */
__attribute__((no_sanitize("undefined"))) INLINE void
add_outer_product(const struct tile *t, int64_t k, int vectors, bool in_pairs,
                  vector sums[TILE_ROWS][TILE_VECTORS])
{
    const float *a = t->a + k * t->a_step, *b = t->b + k * t->b_step;
    vector right[TILE_VECTORS];

#pragma GCC unroll 4
    for (int j = 0; j < vectors; j++)
        right[j] = ((const vector *)b)[j];
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
#ifdef BUILD_NEON
        (void)in_pairs;
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++)
            sums[i][j] = multiply_add_element(a[i * t->a_row], right[j], sums[i][j]);
#else
        vector left = broadcast(&a[i * t->a_row]);

#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++)
            sums[i][j] = in_pairs ? multiply_add_pairs(left, right[j], sums[i][j])
                                  : multiply_add(left, right[j], sums[i][j]);
#endif
    }
}

INLINE void fetch_run(const char *run)
{
#pragma GCC unroll 4
    for (int byte = 0; byte < RUN_BYTES; byte += CACHE_LINE)
        __builtin_prefetch(run + byte, 0, 2); /* as far as the second level */
}

INLINE void multiply_words(const struct tile *t, int vectors, bool in_pairs)
{
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    int64_t k = 0;

    for (int64_t run = 0; k + DEPTH_UNROLLED <= t->depth; k += DEPTH_UNROLLED, run++) {
        if (run < t->ahead_count)
            fetch_run(t->ahead[run]);
#pragma GCC unroll 8
        for (int step = 0; step < DEPTH_UNROLLED; step++)
            add_outer_product(t, k + step, vectors, in_pairs, sums);
    }
    for (; k < t->depth; k++)
        add_outer_product(t, k, vectors, in_pairs, sums);
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) {
            if (t->bias)
                sums[i][j] += ((const vector *)t->bias)[j];
            if (t->start)
                sums[i][j] += ((const vector *)(t->start + i * t->start_row))[j];
            ((vector *)(t->c + i * t->c_row))[j] = sums[i][j];
        }
}

/* `vectors` is a constant, so that every loop but those over k unrolls away. */
INLINE void multiply_tile(const struct tile *t, int vectors)
{
    if (HAS_PAIRS && t->in_pairs)
        multiply_words(t, vectors, true);
    else
        multiply_words(t, vectors, false);
}

/* The same for 1, 2 or TILE_VECTORS, which need not be a constant. */
INLINE void multiply_vectors(const struct tile *t, int64_t vectors)
{
    if (vectors == 1)
        multiply_tile(t, 1);
    else if (vectors == 2)
        multiply_tile(t, 2);
    else
        multiply_tile(t, TILE_VECTORS);
}

/* Copies b[depth, columns] into panels of [words][TILE_COLUMNS], padded with zeros. */
void ISA(pack_panels)(struct matrix b, int64_t depth, int64_t columns, bool in_pairs,
                      float *panels);

#endif
