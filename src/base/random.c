/* random.c: streams on Random123's Philox. */
#include "base/random.h"

#include <Random123/philox.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

struct random_stream random_stream(int64_t seed, const char *name, int64_t round)
{
    return (struct random_stream){.key = XXH64(name, strlen(name), (uint64_t)seed),
                                  .round = (uint64_t)round};
}

static philox4x32_ctr_t block(struct random_stream stream, uint64_t index)
{
    philox4x32_key_t key = {{(uint32_t)stream.key, (uint32_t)(stream.key >> 32)}};
    philox4x32_ctr_t counter = {{(uint32_t)index, (uint32_t)(index >> 32), (uint32_t)stream.round,
                                 (uint32_t)(stream.round >> 32)}};

    return philox4x32(counter, key);
}

void random_words(struct random_stream stream, int64_t first, int64_t count, uint32_t *words)
{
    for (int64_t i = first, end = first + count; i < end;) {
        philox4x32_ctr_t bits = block(stream, (uint64_t)i / 4);

        do
            *words++ = bits.v[i % 4];
        while (++i < end && i % 4 != 0);
    }
}

/* Box and Muller: words 2j and 2j + 1 give deviates 2j and 2j + 1. */
void random_normals(struct random_stream stream, int64_t first, int64_t count, double deviation,
                    float *out)
{
    for (int64_t pair = first / 2 * 2, end = first + count; pair < end; pair += 2) {
        uint32_t words[2] = {0};

        random_words(stream, pair, 2, words);

        double radius = deviation * sqrt(-2 * log((words[0] + 0.5) * 0x1p-32));
        double angle = 2 * M_PI * 0x1p-32 * words[1];
        double deviates[2] = {radius * cos(angle), radius * sin(angle)};
        for (int64_t i = MAX(pair, first); i < MIN(pair + 2, end); i++)
            out[i - first] = (float)deviates[i - pair];
    }
}

/* A Feistel network permutes the next power of four; walking on until the result falls inside
 * [0, count) restricts it to a permutation of that range. */
int64_t random_permute(struct random_stream stream, int64_t count, int64_t index)
{
    enum { ROUNDS = 8 };
    int half_bits = 2;

    assert(index >= 0 && index < count);
    while (((int64_t)1 << 2 * half_bits) < count)
        half_bits++;

    uint64_t mask = ((uint64_t)1 << half_bits) - 1, x = (uint64_t)index;
    do {
        uint64_t left = x >> half_bits, right = x & mask;

        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (block(stream, round << 32 | right).v[0] & mask);

            left = right;
            right = mixed;
        }
        x = left << half_bits | right;
    } while (x >= (uint64_t)count);
    return (int64_t)x;
}
