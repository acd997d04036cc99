/* ref.c: the table, and the sums of the gradient's norm and of reshards. */
#include "backend/ref/ref.h"

#include <math.h>

#include "backend/ref/element.h"

static double sum_squares(const struct backend *backend, const float *x, int64_t count)
{
    double sum = 0;

    (void)backend;
    for (int64_t i = 0; i < count; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

static void combine(void *out, const void *const *terms, int term_count, int64_t count,
                    enum dtype dtype, enum pending reduction)
{
    for (int64_t i = 0; i < count; i++) {
        double total = element_get(terms[0], dtype, i);

        for (int t = 1; t < term_count; t++) {
            double term = element_get(terms[t], dtype, i);

            total = reduction == PENDING_MAX ? fmax(total, term) : total + term;
        }
        element_set(out, dtype, i, (float)total);
    }
}

struct kernel reference_kernel(const struct op *op)
{
    static const struct kernel *const tables[] = {
        ref_pointwise, ref_layers, ref_attention, ref_losses,  ref_head,    ref_dpo,
        ref_general,   ref_images, ref_recurrent, ref_experts, ref_updates, NULL};

    return kernel_find(tables, op);
}

static struct kernel find(const struct backend *backend, const struct op *op)
{
    (void)backend;
    return reference_kernel(op);
}

struct backend backend_reference(void)
{
    return (struct backend){
        .description = "reference kernels",
        .threads = 1,
        .kernel = find,
        .sum_squares = sum_squares,
        .combine = combine,
    };
}
