/* draw_shapes.c: writes the data of convnet.cfg and vit.cfg to the file that it is given: grey
 * images of one shape each, at any place, size and angle, in noise. */
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "store/safetensors.h"

enum { IMAGES = 4096, SIDE = 16, PIXELS = SIDE * SIDE };
enum figure { DISC, RING, TRIANGLE, CROSS, BAR, FIGURES };

/* How far a point lies inside the figure, which fits the unit circle. */
static float depth_in(enum figure figure, float x, float y)
{
    float across = fabsf(x), along = fabsf(y), rim = 1 - hypotf(x, y);

    switch (figure) {
    case RING:
        return fminf(rim, 0.45F - rim);
    case TRIANGLE:
        return 0.5F - fmaxf(-y, 0.866F * across + 0.5F * y);
    case CROSS:
        return fminf(rim, 0.25F - fminf(across, along));
    case BAR:
        return fminf(rim, 0.3F - across);
    default:
        return rim;
    }
}

static float between(uint32_t word, float low, float high)
{
    return low + (high - low) * (float)word * 0x1p-32F;
}

static enum figure draw(int64_t index, float image[PIXELS])
{
    uint32_t words[5];

    random_words(random_stream(1, "shapes", index), 0, COUNT(words), words);
    random_normals(random_stream(1, "noise", index), 0, PIXELS, 0.2, image);

    enum figure figure = words[0] % FIGURES;
    float radius = between(words[1], 4, 6.5F), angle = between(words[2], 0, 2 * (float)M_PI);
    float left = between(words[3], radius, SIDE - radius);
    float top = between(words[4], radius, SIDE - radius);
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) {
            float x = ((float)column + 0.5F - left) / radius,
                  y = ((float)row + 0.5F - top) / radius;
            float depth = depth_in(figure, x * cosf(angle) - y * sinf(angle),
                                   x * sinf(angle) + y * cosf(angle));

            image[row * SIDE + column] += fminf(fmaxf(0.5F + depth * radius, 0), 1);
        }
    return figure;
}

int main(int argc, char **argv)
{
    static float images[IMAGES * PIXELS];
    static int32_t labels[IMAGES];
    struct box image_box = {4, {{0, IMAGES}, {0, 1}, {0, SIDE}, {0, SIDE}}};
    struct box label_box = {1, {{0, IMAGES}}};
    const struct tensor_to_save tensors[] = {
        {.name = "image", .box = image_box, .array = image_box, .data = images},
        {.name = "label", .box = label_box, .array = label_box, .data = labels, .is_int32 = true}};
    struct error err = {.message = "usage: draw-shapes FILE"};
    struct file_digest digest;

    for (int64_t i = 0; i < IMAGES; i++)
        labels[i] = (int32_t)draw(i, images + i * PIXELS);
    if (argc == 2 && safetensors_write(argv[1], tensors, COUNT(tensors), &digest, &err) == 0)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
