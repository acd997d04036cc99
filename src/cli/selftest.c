/* selftest.c: apt-train selftest. */
#include "selftest/selftest.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/file.h"
#include "report/say.h"
#include "selftest/measure.h"

static int prepare(struct invocation *call, struct config *config, struct selftest *test)
{
    static const struct setting no_settings = {.type = SETTING_GROUP};
    int choice = DEVICE_AUTO;

    TRY(argument_choice("device for --device", call->arguments.device, DEVICE_CHOICES, &choice,
                        &call->err));
    *config = (struct config){.train = {.device = (enum device)choice, .deterministic = true},
                              .root = &no_settings};
    *test = (struct selftest){.arena = call->arena, .comm = call->comm, .config = config};
    return resources_find(call->arena, call->comm, config, &test->resources, &call->err);
}

/* Makes rank 0's table that of the worst rank in each cell, and gives the first rank that failed.
 */
static int gather_findings(struct selftest *test, finding_list findings)
{
    int ranks = comm_size(test->comm), failed = ranks;
    struct finding *all = NEW_ARRAY(test->arena, struct finding, ranks);

    for (struct finding *own = findings.at; own && own < findings.at + findings.count; own++) {
        comm_gather(test->comm, own, sizeof *own, all, "report");
        for (int rank = 0; rank < ranks; rank++)
            for (int t = 0; t < PRECISIONS; t++) {
                struct verdict *verdict = &own->by_type[t], theirs = all[rank].by_type[t];

                if (!theirs.ran)
                    continue;
                verdict_add(verdict, theirs.error, theirs.failed ? -1 : INFINITY);
                verdict->rate = fmin(verdict->rate, theirs.rate);
                failed = theirs.failed ? MIN(failed, rank) : failed;
            }
    }
    return failed;
}

static void print_table(const char *title, finding_list findings)
{
    printf("%-24s", title);
    for (int t = 0; t < PRECISIONS; t++)
        printf("%6s error %14s", dtype_name((enum dtype)t), "rate");
    putchar('\n');
    EACH (finding, findings) {
        bool failed = false;

        printf("%-24s", finding.name);
        for (const struct verdict *v = finding.by_type; v < finding.by_type + PRECISIONS; v++) {
            printf(v->ran ? "%12.1e" : "           -", v->error);
            if (v->rate > 0)
                printf("%7.*f %-7s", v->rate < 1e11, v->rate / 1e9,
                       finding.counts_flops ? "GFLOP/s" : "GB/s");
            else
                printf("%15s", "");
            failed |= v->failed;
        }
        puts(failed ? "  FAILED" : "  ok");
    }
}

/* Collective. A wrong result is noted in *failed_rank, and does not end the tests. */
static int run_part(struct selftest *test, const char *title,
                    int (*part)(struct selftest *, finding_list *, struct error *),
                    int *failed_rank, struct error *err)
{
    finding_list findings = {0};

    TRY(comm_agree(test->comm, part(test, &findings, err), err, "finish the tests"));

    int failed = gather_findings(test, findings);
    *failed_rank = MIN(*failed_rank, failed);
    if (comm_rank(test->comm) == 0) {
        printf("%s\n", test->description);
        print_table(title, findings);
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}

static int run_tests(struct selftest *test, struct error *err)
{
    int ranks = comm_size(test->comm), failed_rank = ranks;

    TRY(run_part(test, "kernel", selftest_kernels, &failed_rank, err));
    if (ranks > 1)
        TRY(run_part(test, "transfer", selftest_transfers, &failed_rank, err));
    if (failed_rank < ranks)
        return FAIL(err, NOWHERE, "some results are wrong, first on rank %d; do not train here",
                    failed_rank);
    say(test->comm, "all results are right%s",
        ranks > 1 ? "" : "; under mpirun, transfers are tested too");
    return 0;
}

/* Before the tests, and again after them, as another command may have taken the name. */
static int check_destination(struct arena *arena, const struct comm *comm, const char *path,
                             struct error *err)
{
    if (!path || comm_rank(comm) != 0)
        return 0;

    const char *folder = path_folder(arena, path);
    if (path_has_entry(path))
        return FAIL(err, IN_FILE(path), "this exists already; remove it, or give another --to");
    if (!*path || !path_is_folder(folder))
        return FAIL(err, IN_FILE(path),
                    "its folder does not exist; create it, or give another --to");
    return access(folder, W_OK) == 0 ? 0 : FAIL_SYSTEM(err, "create", path);
}

static int describe_machine(struct selftest *test, const char *path, struct error *err)
{
    struct machine machine;

    TRY(measure_machine(test->arena, test->comm, test->resources.device, &machine, err));

    int status = check_destination(test->arena, test->comm, path, err);
    if (status == 0 && comm_rank(test->comm) == 0) {
        const char *text = machine_format(test->arena, &machine);

        status = file_replace(path, text, (int64_t)strlen(text), err);
    }
    TRY(comm_agree(test->comm, status, err, "write the description"));
    say(test->comm, "wrote %s; to plan with it, set parallel.cluster to that path", path);
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    struct error *err = &call->err;
    struct config config;
    struct selftest test;

    if (comm_agree(call->comm, check_destination(call->arena, call->comm, call->arguments.to, err),
                   err, "start") != 0 ||
        prepare(call, &config, &test) != 0)
        return EXIT_REFUSED;
    if (run_tests(&test, err) != 0 ||
        (call->arguments.to && describe_machine(&test, call->arguments.to, err) != 0))
        return EXIT_FAILED;
    return EXIT_DONE;
}

const struct command command_selftest = {
    .name = "selftest",
    .options = " device to ",
    .path = PATH_NONE,
    .uses_ranks = true,
    .run = run,
};
