/* fma_peak.c: prints the fp32 operations per second that all cores reach on registers alone.
 * It is built for the machine that it runs on. */
#include <stdio.h>

#include "base/clock.h"

/* Enough chains to cover an FMA's latency on every pipe. */
#if defined __AVX512F__
enum { LANES = 16, CHAINS = 12 };
#elif defined __aarch64__
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 8, CHAINS = 12 };
#endif
enum { ROUNDS = 20000000, TRIES = 5 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static double operations_per_second(void)
{
    volatile float opaque = 1e-9F;
    vector tiny = (vector){0} + opaque, chains[CHAINS];
    double began = clock_seconds();

    for (int c = 0; c < CHAINS; c++)
        chains[c] = tiny + (float)c;
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 24
        for (int c = 0; c < CHAINS; c++)
            chains[c] += chains[c] * tiny; /* Arm's FMA can only overwrite its addend */
    for (int c = 0; c < CHAINS; c++)
        for (int lane = 0; lane < LANES; lane++)
            opaque = opaque + chains[c][lane];
    return 2.0 * LANES * CHAINS * ROUNDS / (clock_seconds() - began);
}

int main(void)
{
    double best = 0;

    for (int try = 0; try < TRIES; try++) {
        double total = 0;

#pragma omp parallel reduction(+ : total)
        total += operations_per_second();
        best = total > best ? total : best;
    }
    printf("%.0f\n", best);
    return 0;
}
