/* drawn.c: a tensor's name is its random stream. */
#include "store/drawn.h"

#include "base/random.h"

enum { CHUNK = 1024 };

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

void drawn_elements(const struct distribution *from, const char *name, int64_t first, int64_t count,
                    float *out)
{
    struct random_stream stream = random_stream(from->seed, name, 0);

    if (from->bound != 0)
        draw_uniform(stream, first, count, from->bound, out);
    else
        random_normals(stream, first, count, from->deviation, out);
    for (int64_t i = 0; i < count; i++)
        out[i] += (float)from->mean;
}
