/* main.c: runs every suite as one group. An argument is a pattern of the tests to run. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "generate/predictor.h"
#include "job/job_inputs.h"
#include "support/amx_emulator.h"
#include "support/trial_ops.h"
#include "unit/unit.h"
#include "weights/weights.h"

#define SMALL_DATA "data = { train = \"tokens.u16\"; seq_len = 7; }; train = { batch = 6; };"

const char small_gpt2[] = "model = { use = \"gpt2\"; vars = { vocab = 13; context = 9; width = 24;"
                          "  depth = 4; heads = 6; }; };" SMALL_DATA;
const char small_llama[] = "model = { use = \"llama\"; vars = { vocab = 13; width = 24; depth = 4;"
                           "  heads = 6; kv_heads = 2; ffn = 22; }; };" SMALL_DATA;
const char small_moe[] =
    "model = { use = \"moe\"; vars = { vocab = 13; width = 10; depth = 1; heads = 1;"
    "  ffn = 7; experts = 5; top = 3; balance = 0.5; }; };" SMALL_DATA;
const char every_op[] = "model = { use = \"every_op\"; };" SMALL_DATA;
const char general_ops[] = "model = { use = \"general_ops\"; };" SMALL_DATA;

int open_fixture(void **state)
{
    struct fixture *f = malloc(sizeof *f);

    if (!f)
        return -1;
    trial_ops_are_listed = amx_is_emulated = false;
    fixture_open(f);
    fixture_write_tokens(f, 1000, 13);
    *state = f;
    return 0;
}

int close_fixture(void **state)
{
    fixture_close(*state);
    free(*state);
    return 0;
}

void *must(const struct fixture *f, void *made)
{
    if (!made)
        FAIL_TEST("%s", f->err.message);
    return made;
}

void assert_refused(struct fixture *f, bool failed, const char *texts)
{
    char *rest = arena_strdup(&f->arena, texts);

    if (!failed)
        FAIL_TEST("accepted, where \"%s\" was expected", texts);
    for (const char *text; (text = strsep(&rest, "|"));)
        if (!strstr(f->err.message, text))
            FAIL_TEST("\"%s\" is not in: %s", text, f->err.message);
}

void predict(struct predictor *predictor, const int32_t *ids, int64_t length)
{
    predictor->texts->ids = ids;
    predictor->texts->length = length;
    predictor_run(predictor);
}

struct job *drawn_generator(struct fixture *f, const char *text)
{
    struct job *job = NEW(&f->arena, struct job);

    *job = (struct job){.arena = &f->arena,
                        .comm = comm_alone(&f->arena),
                        .config = MUST(fixture_config(f, text, ""))};
    PUSH(&f->arena, f->jobs, job);
    if (job_read_from(job, NULL, &f->err) || job_compile(job, PURPOSE_GENERATE, &f->err) ||
        job_start(job, &f->err) ||
        weights_initialise(&job->executor, 1, 1, &job->originals, &f->err))
        FAIL_TEST("%s", f->err.message);
    return job;
}

double largest_difference(const struct predictor *a, const struct predictor *b)
{
    double largest = 0;

    for (int64_t id = 0; id < a->choices; id++) {
        assert_true(isfinite(a->texts->next[id].score) && isfinite(b->texts->next[id].score));
        largest = fmax(largest, fabs(a->texts->next[id].score - b->texts->next[id].score));
    }
    return largest;
}

const char *with_documents(struct fixture *f)
{
    const char *source = getenv("SOURCE");

    return arena_printf(&f->arena,
                        "data.document_mask=true data.tokenizer=%s/tests/cases/tokenizer",
                        source ? source : ".");
}

static struct arena arena;
static LIST(struct CMUnitTest) all;

void add_tests(const struct CMUnitTest *tests, int count)
{
    for (int i = 0; i < count; i++)
        PUSH(&arena, all, tests[i]);
}

int main(int argc, char **argv)
{
    const char *pattern = argc > 1 ? argv[1] : "*";
    size_t count = 0;

    EACH (test, all) /* cmocka's own filter knows no brackets */
        if (fnmatch(pattern, test.name, 0) == 0)
            all.at[count++] = test;
    if (count == 0) {
        fprintf(stderr, "no test's name matches %s\n", pattern);
        return 2;
    }

    int failed = _cmocka_run_group_tests("apt-train", all.at, count, NULL, NULL);
    arena_free(&arena);
    return failed != 0;
}
