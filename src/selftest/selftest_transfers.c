/* selftest_transfers.c: each kind of reshard over all the ranks, on small whole numbers, so that
 * the right result is exact in every type. */
#include <math.h>

#include "backend/host_view.h"
#include "base/clock.h"
#include "host/device_open.h"
#include "selftest/selftest.h"
#include "transfer/transfer.h"

struct trial {
    const char *name;
    struct bucket bucket;
};

typedef LIST(struct trial) trial_list;

struct bench {
    struct selftest *test;
    struct backend backend;
    struct trace trace;
    struct transfers transfers;
};

/* Odd, so that pieces are uneven. The second is for timing. */
static const struct shape shapes[] = {{.ndims = 2, .dim = {37, 101}},
                                      {.ndims = 2, .dim = {1031, 1021}}};

static const struct mesh *line_of(struct arena *arena, int first, int size)
{
    struct mesh *mesh = NEW(arena, struct mesh);
    struct axes *axes = NEW(arena, struct axes);

    axes_append(axes, (struct axis){.name = "mp", .role = SPLITS_WEIGHTS, .degree = size});
    *mesh = (struct mesh){.axes = axes, .ranks = NEW_ARRAY(arena, int, size), .size = size};
    for (int i = 0; i < size; i++)
        mesh->ranks[i] = first + i;
    return mesh;
}

static struct placement placed(const struct mesh *mesh, struct axis_placement on_mp)
{
    return placement_adapt((struct placement){.on = {on_mp}}, mesh->axes);
}

static trial_list list_trials(struct arena *arena, int ranks)
{
    const struct mesh *all = line_of(arena, 0, ranks), *lower = line_of(arena, 0, ranks / 2);
    const struct mesh *upper = line_of(arena, ranks / 2, ranks - ranks / 2);
    const struct axis_placement rows = {.split = true, .dim = 0},
                                columns = {.split = true, .dim = 1}, whole = {0};
    const struct axis_placement sum = {.pending = PENDING_SUM}, max = {.pending = PENDING_MAX};
    const struct {
        const char *name;
        const struct mesh *from_mesh, *to_mesh;
        struct axis_placement from, to;
    } kinds[] = {
        {"all-reduce", all, all, sum, whole},
        {"all-reduce, maximum", all, all, max, whole},
        {"reduce-scatter", all, all, sum, rows},
        {"reduce-scatter, strided", all, all, sum, columns},
        {"all-gather", all, all, rows, whole},
        {"all-gather, strided", all, all, columns, whole},
        {"all-to-all", all, all, rows, columns},
        {"to the next stage", lower, upper, rows, columns},
        {"to the stage before", upper, lower, rows, rows},
    };
    trial_list trials = {0};

    for (int k = 0; k < COUNT(kinds); k++)
        for (enum dtype dtype = DTYPE_F32; dtype < DTYPE_I32; dtype++)
            for (int s = 0; s < COUNT(shapes); s++) {
                struct move move = {.shape = &shapes[s],
                                    .dtype = dtype,
                                    .from_mesh = kinds[k].from_mesh,
                                    .to_mesh = kinds[k].to_mesh,
                                    .from = placed(kinds[k].from_mesh, kinds[k].from),
                                    .to = placed(kinds[k].to_mesh, kinds[k].to)};

                PUSH(arena, trials,
                     (struct trial){.name = kinds[k].name,
                                    .bucket = bucket_of_move(arena, &move, (struct binding){0})});
            }
    return trials;
}

/* An element's value comes from one rank; in a pending sum or maximum the others hold zero. */
static float element_at(const struct move *move, const struct box *piece, int64_t index, int holder)
{
    int64_t width = MAX(range_size(piece->at[1]), 1);
    int64_t place = (piece->at[0].begin + index / width) * move->shape->dim[1] +
                    piece->at[1].begin + index % width;

    return holder < 0 || place % move->from_mesh->size == holder ? (float)(1 + place % 251) : 0;
}

static struct box piece_of(const struct move *move, const struct mesh *mesh,
                           const struct placement *placement, int rank)
{
    int index = mesh_index_of(mesh, rank);

    return index < 0 ? (struct box){.ndims = 2}
                     : placement_box(placement, move->shape, (struct binding){0}, mesh->axes,
                                     mesh_coordinates(mesh, index));
}

static double largest_error(const struct bench *b, const struct move *move, const struct box *piece,
                            const void *memory)
{
    struct host_view view =
        view_for_reading(&b->backend, memory, box_count(piece) * dtype_size(move->dtype));
    double worst = 0;

    for (int64_t i = box_count(piece) - 1; i >= 0 && !isnan(worst); i--) {
        double error =
            fabsf(element_get(view.data, move->dtype, i) / element_at(move, piece, i, -1) - 1);

        worst = error <= worst ? worst : error;
    }
    view_close(&view);
    return worst;
}

static double run_once(struct bench *b, const struct transfer_request *request)
{
    int rank = comm_rank(b->test->comm);

    comm_min(b->test->comm, rank, "start a transfer");

    double began = clock_seconds();
    transfer_wait(&b->transfers, transfer_start(&b->transfers, request));
    transfers_finish(&b->transfers);
    return clock_seconds() - began;
}

static int run_trial(struct bench *b, const struct trial *trial, struct verdict *verdict,
                     struct error *err)
{
    const struct move *move = trial->bucket.moves.at;
    int rank = comm_rank(b->test->comm), target = mesh_index_of(move->to_mesh, rank);
    struct box from = piece_of(move, move->from_mesh, &move->from, rank);
    struct box to = piece_of(move, move->to_mesh, &move->to, rank);
    int64_t size = dtype_size(move->dtype), source_bytes = round_up(box_count(&from) * size, 256);
    int64_t target_bytes = round_up(box_count(&to) * size, 256),
            bytes = source_bytes + target_bytes;
    char *memory;

    if (target >= 0)
        bytes += bucket_staging_bytes(&trial->bucket, medium_of(b->test->resources.device),
                                      (struct binding){0}, mesh_coordinates(move->to_mesh, target));
    TRY(comm_agree(b->test->comm, backend_reserve(&b->backend, bytes, (void **)&memory, err), err,
                   "reserve memory"));

    struct host_view view = view_for_writing(&b->backend, memory, source_bytes);
    int holder = placement_is_pending(&move->from) ? rank : -1;
    for (int64_t i = box_count(&from) - 1; i >= 0; i--)
        element_set(view.data, move->dtype, i, element_at(move, &from, i, holder));
    view_close(&view);

    struct tensor_buffers buffers = {{[ROUTE_SOURCE] = memory,
                                      [ROUTE_TARGET] = memory + source_bytes,
                                      [ROUTE_STAGING] = memory + source_bytes + target_bytes}};
    struct transfer_request request = {
        .bucket = &trial->bucket,
        .memo = &(struct bucket_memo){0},
        .buffers = &buffers,
        .subject = trial->name,
    };
    run_once(b, &request);
    verdict_add(verdict, largest_error(b, move, &to, buffers.at[ROUTE_TARGET]), 0);
    verdict->rate = (double)shape_count(move->shape) * (double)size / run_once(b, &request);
    backend_release(&b->backend, memory, bytes);
    return 0;
}

static int run_trials(struct bench *b, finding_list *findings, struct error *err)
{
    struct selftest *test = b->test;
    trial_list trials = list_trials(test->arena, comm_size(test->comm));
    bucket_list buckets = {0};

    TRY(comm_agree(test->comm,
                   backend_open(test->arena, test->config, &test->resources, &(struct graph){0},
                                &b->backend, err),
                   err, "start the device"));
    for (int i = 0; i < trials.count; i++)
        PUSH(test->arena, buckets, &trials.at[i].bucket);
    TRY(transfers_open(&b->transfers, &test->resources.devices, buckets, (struct binding){0}, err));
    test->description = transfers_library(&b->transfers);
    if (b->transfers.why_no_nccl)
        test->description =
            arena_printf(test->arena, "%s (%s)", test->description, b->transfers.why_no_nccl);
    EACH (trial, trials)
        TRY(run_trial(b, &trial,
                      &finding_named(test->arena, findings, trial.name)
                           ->by_type[trial.bucket.moves.at->dtype],
                      err));
    return comm_agree(test->comm, 0, err, "finish the transfers"); /* before any rank hangs up */
}

int selftest_transfers(struct selftest *test, finding_list *findings, struct error *err)
{
    struct bench b = {.test = test};

    b.transfers = (struct transfers){
        .arena = test->arena, .comm = test->comm, .backend = &b.backend, .trace = &b.trace};

    int status = run_trials(&b, findings, err);
    transfers_close(&b.transfers);
    if (b.backend.close)
        b.backend.close(&b.backend);
    return status;
}
