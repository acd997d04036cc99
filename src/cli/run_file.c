/* run_file.c: gets what the command line names, on every rank: the run file, and models. */
#include "cli/cli.h"

/* All that ranks must agree on in order to make the same collective calls. */
static const char *shared_text(const struct invocation *call, const struct config *config)
{
    const struct arguments *a = &call->arguments;

    return arena_printf(call->arena, PACKAGE_VERSION " %s %s %s %" PRId64 " %d %d %d",
                        setting_format(call->arena, config->root), a->out ? a->out : "",
                        a->from ? a->from : "", a->stop_at, a->amend, a->fresh, a->rows);
}

int invocation_config(struct invocation *call, struct config *config)
{
    const struct arguments *a = &call->arguments;
    int status =
        a->config ? config_load(call->arena, a->config, a->overrides, config, &call->err)
                  : FAIL(&call->err, NOWHERE, "there is no run file; give -c FILE, or see --help");

    return invocation_agree_on_config(call, status, config);
}

int invocation_agree_on_config(struct invocation *call, int status, const struct config *config)
{
    TRY(comm_agree(call->comm, status, &call->err, "read the run file"));
    comm_set_timeout(call->comm, config->train.timeout);

    int other = comm_first_differing(call->comm, shared_text(call, config), "compare settings");
    if (other)
        return FAIL(&call->err, NOWHERE,
                    "rank %d has other settings than rank 0, or another version of apt-train; "
                    "give every node the same",
                    other);
    return 0;
}

int invocation_fetch(struct invocation *call, enum need need)
{
    struct arguments *a = &call->arguments;

    TRY(fetch_path(&call->fetcher, NEED_TOKENIZER, "--tokenizer", &a->tokenizer, &call->err));
    return fetch_weights(&call->fetcher, need, &a->path, &a->base, &call->err);
}
