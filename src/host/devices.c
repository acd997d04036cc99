/* devices.c: settles the job's device, then each rank's, then its card. */
#include "host/devices.h"

#include <stdlib.h>
#include <xxhash.h>

#include "backend/cuda/cuda.h"
#include "parallel/meshes.h"

/* What shows that this rank was meant to have a GPU, or NULL. */
static const char *sign_of_gpus(const struct config *config)
{
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS",
                                            "SLURM_JOB_GPUS"};

    if (config->parallel.devices.count)
        return "parallel.devices";
    for (int i = 0; i < COUNT(variables); i++) {
        const char *value = getenv(variables[i]);

        if (value)
            return *value && *value != '-' && !same_text(value, "NoDevFiles") ? variables[i] : NULL;
    }
    return NULL;
}

static int choose_for_job(struct arena *arena, struct comm *comm, const struct config *config,
                          struct devices *devices, struct error *err)
{
    const char *sign = sign_of_gpus(config);
    struct error absence;
    int count = 0, status = 0;

    devices->of_job = config->train.device;
    if (devices->of_job != DEVICE_AUTO)
        return 0;
    if (cuda_count_cards(&count, &absence) != 0 && sign)
        status = FAIL(err, config_loc(config, "train.device"),
                      "%s gives rank %d GPUs, but %s; mend that, or set train.device = \"cpu\"",
                      sign, comm_rank(comm), absence.message);
    TRY(comm_agree(comm, status, err, "look for GPUs"));
    devices->of_job = comm_min(comm, count == 0, "look for GPUs") ? DEVICE_CPU : DEVICE_CUDA;
    devices->reason =
        devices->of_job == DEVICE_CPU ? arena_strdup(arena, absence.message) : "a GPU is visible";
    return 0;
}

static int place_ranks(struct arena *arena, int ranks, const struct config *config,
                       struct devices *devices, struct error *err)
{
    struct layout layout = {.ranks = ranks};
    bool *on_gpu = NEW_ARRAY(arena, bool, ranks), any = false;

    if (config->parallel.meshes.count)
        TRY(layout_set_meshes(arena, &layout, config, err));
    for (int rank = 0; rank < ranks; rank++)
        on_gpu[rank] = devices->of_job == DEVICE_CUDA;
    for (const struct mesh *mesh = layout.meshes; mesh && mesh < layout.meshes + layout.pp; mesh++)
        for (int i = 0; i < mesh->size && mesh->device != DEVICE_AUTO; i++)
            on_gpu[mesh->ranks[i]] = mesh->device == DEVICE_CUDA;
    for (int rank = 0; rank < ranks; rank++)
        any |= on_gpu[rank];
    devices->on_gpu = on_gpu;
    if (!any && config->parallel.devices.count)
        return FAIL(err, config_loc(config, "parallel.devices"),
                    "parallel.devices has no effect, as no rank runs on a GPU; remove it");
    return 0;
}

/* Among the ranks of this node that use a GPU. */
static int own_place(struct arena *arena, struct comm *comm, const bool *on_gpu)
{
    int *users = NEW_ARRAY(arena, int, comm_node_size(comm)), place = 0;

    users[comm_node_rank(comm)] = on_gpu[comm_rank(comm)];
    comm_node_sum(comm, users, comm_node_size(comm), "share the GPUs");
    for (int i = 0; i < comm_node_rank(comm); i++)
        place += users[i];
    return place;
}

static int read_listed_card(const struct config *config, int place, int count, int *index,
                            struct error *err)
{
    setting_list listed = config->parallel.devices;
    int64_t given;

    if (place >= listed.count)
        return FAIL(err, config_loc(config, "parallel.devices"),
                    "parallel.devices has %d entries, but a node has more ranks on GPUs; give one "
                    "for each",
                    listed.count);
    TRY(setting_int(listed.at[place], &given, err));
    if (given < 0 || given >= count)
        return FAIL(err, listed.at[place]->loc,
                    "parallel.devices names GPU %" PRId64 "; the visible ones go from 0 to %d",
                    given, count - 1);
    *index = (int)given;
    return 0;
}

static int take_card(const struct config *config, int rank, int place, int *index,
                     struct card *card, struct error *err)
{
    struct error cause;
    int count;

    if (cuda_count_cards(&count, &cause) == 0) {
        *index = place % count;
        if (config->parallel.devices.count)
            TRY(read_listed_card(config, place, count, index, err));
        if (cuda_describe_card(*index, card, &cause) == 0)
            return 0;
    }
    return FAIL(err, config_loc(config, "train.device"),
                "rank %d cannot use a GPU: %s; mend that, or set the device to \"cpu\"", rank,
                cause.message);
}

/* Collective. NCCL refuses two ranks on one card, unless NCCL_HOSTID says that they are on
 * different hosts. That lets one card try NCCL's network path. */
static bool nccl_sees_a_shared_card(struct arena *arena, struct comm *comm, const bool *shares)
{
    const char *host = getenv("NCCL_HOSTID");
    uint64_t own = host ? XXH3_64bits(host, strlen(host)) : 0;
    uint64_t *all = NEW_ARRAY(arena, uint64_t, comm_size(comm));
    int alike = 0;

    comm_gather(comm, &own, sizeof own, all, "share the GPUs");
    for (int other = 0; other < comm_size(comm); other++)
        alike += shares[other] && all[other] == own;
    return !comm_min(comm, alike <= 1, "share the GPUs");
}

int devices_find(struct arena *arena, struct comm *comm, const struct config *config,
                 struct devices *devices, struct error *err)
{
    int rank = comm_rank(comm), ranks = comm_size(comm), sharers = 0;
    struct card own = {0}, *all = NEW_ARRAY(arena, struct card, ranks);
    bool *shares = NEW_ARRAY(arena, bool, ranks);

    *devices = (struct devices){.card = NO_CARD, .deterministic = config->train.deterministic};
    TRY(choose_for_job(arena, comm, config, devices, err));
    TRY(place_ranks(arena, ranks, config, devices, err));

    int place = own_place(arena, comm, devices->on_gpu);
    int status =
        devices->on_gpu[rank] ? take_card(config, rank, place, &devices->card, &own, err) : 0;
    TRY(comm_agree(comm, status, err, "share the GPUs"));
    comm_gather(comm, &own, sizeof own, all, "share the GPUs");
    for (int other = 0; other < ranks; other++) {
        shares[other] =
            devices->on_gpu[other] && memcmp(all[other].uuid, own.uuid, sizeof own.uuid) == 0;
        sharers += shares[other];
    }
    devices->card_memory = own.memory / MAX(sharers, 1);
    devices->cards_shared = nccl_sees_a_shared_card(arena, comm, shares);
    return 0;
}
