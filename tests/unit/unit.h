/* unit.h: cmocka, with a fresh fixture for each test, and checks that NaN cannot pass. */
#ifndef APT_TESTS_UNIT_UNIT_H
#define APT_TESTS_UNIT_UNIT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/fixture.h"

/* Called before main, by SUITE. */
void add_tests(const struct CMUnitTest *tests, int count);

int open_fixture(void **state);
int close_fixture(void **state);

/* The body that follows has `f`, the fixture. */
#define TEST(name)                              \
    static void name##_body(struct fixture *f); \
    static void name(void **state)              \
    {                                           \
        name##_body(*state);                    \
    }                                           \
    static void name##_body(struct fixture *f __attribute__((unused)))

#define CASE(name) cmocka_unit_test_setup_teardown(name, open_fixture, close_fixture)
#define SUITE(name, ...)                                      \
    static const struct CMUnitTest cases[] = {__VA_ARGS__};   \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        add_tests(cases, COUNT(cases));                       \
    }                                                         \
    enum { name##_is_a_suite }

/* Ends the test. cmocka's own fail_msg is not declared to. */
#define FAIL_TEST(...)         \
    do {                       \
        fail_msg(__VA_ARGS__); \
        __builtin_trap();      \
    } while (0)

#define assert_near(got, expected, tolerance)                           \
    do {                                                                \
        double got_ = (got), expected_ = (expected);                    \
        if (!(fabs(got_ - expected_) <= (tolerance)))                   \
            FAIL_TEST("%s is %.10g, not %.10g", #got, got_, expected_); \
    } while (0)

/* For what the fixture makes: fails with its error if that is NULL, and else gives it. */
#define MUST(made) ((__typeof__(made))must(f, made))
void *must(const struct fixture *f, void *made) __attribute__((returns_nonnull));

/* Requires failure, with a message that holds each of the |-separated texts. */
void assert_refused(struct fixture *f, bool failed, const char *texts);

/* Runs the predictor on its first text alone. */
struct predictor;
void predict(struct predictor *predictor, const int32_t *ids, int64_t length);
/* Between their first texts' logits, which must be finite. */
double largest_difference(const struct predictor *a, const struct predictor *b);
/* Of a run file, with weights drawn from the seed. */
struct job *drawn_generator(struct fixture *f, const char *text);

/* The settings for data.document_mask, with a tokenizer that has this end token. */
enum { END_TOKEN = 274 };
const char *with_documents(struct fixture *f);

/* A run file for a shipped model at a small, awkward size. It reads tokens.u16 with 13 ids. */
extern const char small_gpt2[], small_llama[], small_moe[];
/* Between them and small_moe, every op and every variant of each. They read the same file. */
extern const char every_op[], general_ops[];

#endif
