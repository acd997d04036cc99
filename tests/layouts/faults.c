/* faults.c: swaps the back end's sum, or scales a finished gradient. */
#include "layouts/faults.h"

#include "backend/ref/ref.h"

static bool is_planted(const struct job *job, const char *fault)
{
    const char *planted = environment_value("LAYOUTS_FAULT");

    return planted && same_text(planted, fault) && comm_size(job->comm) > 1 &&
           job->config->amp.level != AMP_O0;
}

static void drop_addend(void *out, const void *const *terms, int term_count, int64_t count,
                        enum dtype dtype, enum pending reduction)
{
    bool drops = dtype != DTYPE_F32 && reduction == PENDING_SUM;

    backend_reference().combine(out, terms, term_count - drops, count, dtype, reduction);
}

static void narrow_sum(void *out, const void *const *terms, int term_count, int64_t count,
                       enum dtype dtype, enum pending reduction)
{
    enum { SPARE_BITS = 13 }; /* that fp32 has beyond fp16's */
    float *sums = out;

    backend_reference().combine(out, terms, term_count, count, dtype, reduction);
    for (int64_t i = 0; dtype == DTYPE_F32 && reduction == PENDING_SUM && i < count; i++)
        sums[i] = bits_float((float_bits(sums[i]) + (1U << (SPARE_BITS - 1))) & ~0U << SPARE_BITS);
}

void fault_before_steps(struct job *job)
{
    if (is_planted(job, "dropped-addend"))
        job->backend.combine = drop_addend;
    if (is_planted(job, "narrow-sum"))
        job->backend.combine = narrow_sum;
}

void fault_after_steps(const struct job *job)
{
    const struct value *smallest = NULL;

    if (!is_planted(job, "scaled-gradient") ||
        axes_degree(layout_axes(&job->plan->layout), "mp") == 1)
        return;
    EACH (parameter, job->plan->graph->parameters)
        if (parameter->gradient &&
            (!smallest || shape_count(&parameter->gradient->shape) < shape_count(&smallest->shape)))
            smallest = parameter->gradient;

    struct tensor gradient = executor_tensor(&job->executor, smallest);
    for (int64_t i = 0; i < tensor_count(&gradient); i++)
        ((float *)gradient.data)[i] *= 1.03F;
}
