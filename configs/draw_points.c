/* draw_points.c: writes the data of mlp.cfg to the file that it is given. */
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "store/safetensors.h"

enum { POINTS = 4096 };

int main(int argc, char **argv)
{
    static float x[POINTS][2], y[POINTS];
    struct box x_box = {2, {{0, POINTS}, {0, 2}}}, y_box = {2, {{0, POINTS}, {0, 1}}};
    const struct tensor_to_save tensors[] = {
        {.name = "x", .box = x_box, .array = x_box, .data = x[0]},
        {.name = "y", .box = y_box, .array = y_box, .data = y}};
    struct error err = {.message = "usage: draw-points FILE"};
    struct file_digest digest;

    for (int64_t i = 0; i < POINTS; i++) {
        random_normals(random_stream(1, "points", 0), 2 * i, 2, 0.7, x[i]);
        y[i] = sinf(3 * x[i][0]) * x[i][1];
    }
    if (argc == 2 && safetensors_write(argv[1], tensors, COUNT(tensors), &digest, &err) == 0)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
