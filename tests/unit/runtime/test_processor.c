/* test_processor.c: what each architecture does with instructions of its own. */
#include <float.h>

#include "backend/cpu/cpu.h"
#include "unit/unit.h"

static struct backend open_cpu(struct fixture *f, enum isa isa, int threads)
{
    return backend_cpu(&f->arena, MUST(fixture_plan(f, small_gpt2, "", 1))->graph,
                       (struct cpu_options){.threads = threads, .isa = isa});
}

TEST(subnormal_results_are_zeros_on_every_thread)
{
    enum { THREADS = 3 };
    static volatile float least = FLT_MIN;
    int zeros = 0;

    if (cpu_best_isa() == ISA_BASELINE)
        skip(); /* as on the architectures that flush nothing */
    open_cpu(f, cpu_best_isa(), THREADS);
#pragma omp parallel for num_threads(THREADS) schedule(static) reduction(+ : zeros)
    for (int thread = 0; thread < THREADS; thread++)
        zeros += float_bits(least / 2) == 0;
    assert_int_equal(zeros, THREADS);
}

/* Flushing must spare fp16's own subnormal numbers. */
TEST(every_fp16_number_converts_as_the_integer_formulas_do)
{
    enum { HALVES = 1 << 16 };
    uint16_t *a = NEW_ARRAY(&f->arena, uint16_t, HALVES),
             *b = NEW_ARRAY(&f->arena, uint16_t, HALVES);
    uint16_t *sums = NEW_ARRAY(&f->arena, uint16_t, HALVES);

    for (int i = 0; i < HALVES; i++) {
        a[i] = (uint16_t)i;
        b[i] = (uint16_t)(i ^ draw_int(f, 0, 0xfff)); /* near enough for ties */
    }
    for (enum isa isa = 0; isa <= cpu_best_isa(); isa++) {
        open_cpu(f, isa, 1).combine(sums, (const void *[]){a, b}, 2, HALVES, DTYPE_F16,
                                    PENDING_SUM);
        for (int i = 0; i < HALVES; i++) {
            float sum = f16_widen(a[i]) + f16_widen(b[i]);

            if (isnan(sum) ? !isnan(f16_widen(sums[i])) : sums[i] != f16_round(sum))
                FAIL_TEST("%s gives %#x + %#x = %#x", cpu_isa_name(isa), a[i], b[i], sums[i]);
        }
    }
}

SUITE(processor, CASE(subnormal_results_are_zeros_on_every_thread),
      CASE(every_fp16_number_converts_as_the_integer_formulas_do));
