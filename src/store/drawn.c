/* drawn.c: a tensor's name is its random stream. */
#include "store/drawn.h"

#include "base/math/portable.h"
#include "base/random.h"

enum { CHUNK = 1024, QUARTER_TURN = 1 << 30 };

static void draw_uniform(struct random_stream stream, int64_t first, int64_t count, double bound,
                         float *out)
{
    uint32_t words[CHUNK];

    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t length = MIN(CHUNK, count - done);

        random_words(stream, first + done, length, words);
        for (int64_t i = 0; i < length; i++)
            out[done + i] = (float)(bound * ((words[i] + 0.5) * 0x1p-31 - 1));
    }
}

/* A whole turn is 2^32. */
static double sine_of(uint32_t angle)
{
    uint32_t from_trough = angle + QUARTER_TURN;
    int64_t folded = (int64_t)MIN(from_trough, 0 - from_trough) - QUARTER_TURN;

    return portable_sin(2 * M_PI * 0x1p-32 * (double)folded);
}

/* As random_normals, from arithmetic alone. */
static void draw_portable_normals(struct random_stream stream, int64_t first, int64_t count,
                                  double deviation, float *out)
{
    uint32_t words[2] = {0};
    double radius = 0;

    for (int64_t i = first; i < first + count; i++) {
        if (i == first || i % 2 == 0) {
            random_words(stream, i - i % 2, 2, words);
            radius = deviation * sqrt(-2 * portable_log((words[0] + 0.5) * 0x1p-32));
        }
        *out++ = (float)(radius * sine_of(words[1] + (i % 2 ? 0 : QUARTER_TURN)));
    }
}

void drawn_elements(const struct distribution *from, const char *name, int64_t first, int64_t count,
                    float *out)
{
    struct random_stream stream = random_stream(from->seed, name, 0);

    if (from->bound != 0)
        draw_uniform(stream, first, count, from->bound, out);
    else if (from->is_portable)
        draw_portable_normals(stream, first, count, from->deviation, out);
    else
        random_normals(stream, first, count, from->deviation, out);
    for (int64_t i = 0; i < count; i++)
        out[i] += (float)from->mean;
}
