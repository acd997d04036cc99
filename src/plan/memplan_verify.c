/* memplan_verify.c: plays a step on a map of who last wrote each byte, and requires every read to
 * find the tensor that it expects. It knows nothing of buffers, frames or packing. */
#include <search.h>
#include <stdlib.h>

#include "ops/ops.h"
#include "plan/memplan.h"
#include "plan/pack.h"

/* Bytes of the mapping, and what they hold. */
struct holding {
    struct range bytes;
    const struct value *value; /* that in-place nodes, if any, started from */
    int micro;
    bool is_scratch; /* of the node that makes the value */
    const char *name;
};

struct verifier {
    const struct memplan *memplan;
    const struct plan *plan;
    enum pass pass;
    int micro;
    void *written; /* a tsearch tree of holdings that do not overlap */
    struct error *err;
};

/* Holdings that overlap compare equal, so a search finds one that is in the way. */
static int compare_holdings(const void *left, const void *right)
{
    const struct holding *a = left, *b = right;

    return (a->bytes.begin >= b->bytes.end) - (a->bytes.end <= b->bytes.begin);
}

static struct holding *find_overlap(const struct verifier *v, struct range bytes)
{
    struct holding **found =
        tfind(&(struct holding){.bytes = bytes}, &v->written, compare_holdings);

    return found ? *found : NULL;
}

static void insert(struct verifier *v, struct holding holding, struct range bytes)
{
    if (range_size(bytes) <= 0)
        return;

    struct holding *copy = malloc(sizeof *copy);
    if (!copy)
        abort();
    *copy = holding;
    copy->bytes = bytes;
    if (!tsearch(copy, &v->written, compare_holdings))
        abort();
}

static int check_write(struct verifier *v, struct holding holding)
{
    bool on_gpu = plan_device(v->plan, v->memplan->coords.mesh) == DEVICE_CUDA;
    struct range bytes = holding.bytes;

    if (range_size(bytes) == 0)
        return 0;
    if (bytes.begin < 0 || bytes.end > v->memplan->total_bytes ||
        (on_gpu && bytes.begin % BLOCK_ALIGNMENT != 0))
        return FAIL(v->err, NOWHERE, "internal error: the memory plan misplaces %s", holding.name);
    for (struct holding *old; (old = find_overlap(v, bytes)); free(old)) {
        tdelete(old, &v->written, compare_holdings);
        insert(v, *old, (struct range){old->bytes.begin, bytes.begin});
        insert(v, *old, (struct range){bytes.end, old->bytes.end});
    }
    insert(v, holding, bytes);
    return 0;
}

static int check_read(struct verifier *v, struct holding holding)
{
    for (int64_t at = holding.bytes.begin; at < holding.bytes.end;) {
        const struct holding *found = find_overlap(v, (struct range){at, at + 1});

        if (!found || found->value != holding.value || found->micro != holding.micro ||
            found->is_scratch != holding.is_scratch)
            return FAIL(v->err, NOWHERE,
                        "internal error: in the memory plan of rank %d, %s of micro-batch %d is "
                        "lost under %s",
                        v->memplan->coords.rank, holding.name, v->micro,
                        found ? found->name : "nothing");
        at = found->bytes.end;
    }
    return 0;
}

static struct range bytes_at(const struct verifier *v, struct location location, int64_t size)
{
    int64_t offset = size ? memplan_offset(v->memplan, location, v->pass, v->micro) : 0;

    return (struct range){offset, offset + size};
}

/* Empty if the value is absent, or on another mesh. */
static struct holding value_holding(const struct verifier *v, const struct value *value)
{
    if (!value || !plan_holds(v->plan, v->memplan->coords, value))
        return (struct holding){0};
    if (value->stack) /* their rows interleave, so they count as one */
        value = value->stack->at[0];

    struct box piece =
        plan_piece(v->plan, v->memplan->coords, value, layout_binding(&v->plan->layout));
    const struct value *origin = value;
    while (origin->producer && origin->producer->in_place)
        origin = origin->producer->in[0];
    return (struct holding){
        .bytes = bytes_at(v, v->memplan->values[value->id], value_storage(value, &piece)),
        .value = origin,
        .micro = origin->lifetime == LIVES_MICRO_BATCH ? v->micro : 0,
        .name = value->name,
    };
}

/* A transfer's staging, or a kernel's workspace. */
static struct holding scratch_holding(const struct verifier *v, struct instruction step)
{
    const struct memplan *m = v->memplan;
    const struct node *node = step.node;

    return (struct holding){
        .bytes = step.bucket ? bytes_at(v, m->staging[node->out[0]->id],
                                        planned_staging(v->plan, m->coords, step.bucket))
                             : bytes_at(v, m->workspaces[node->id],
                                        planned_workspace(v->plan, m->coords, node).bytes),
        .value = node->out[0],
        .micro = v->micro,
        .is_scratch = true,
        .name = "a node's scratch",
    };
}

/* Until a step ends, nothing may disturb any of its operands: not even another of them. */
static int end_step(struct verifier *v, struct instruction step)
{
    const_node_list nodes = instruction_nodes(&step);

    EACH (node, nodes)
        EACH_OPERAND (i, node)
            TRY(check_read(v, value_holding(v, node_operand(node, i))));
    return check_read(v, scratch_holding(v, step));
}

static int start_step(struct verifier *v, struct instruction step)
{
    const_node_list nodes = instruction_nodes(&step);

    EACH (node, nodes) {
        int added_to = node->opens_accumulator && v->micro == 0 ? 0 : accumulated_outputs(node);

        EACH_INPUT (i, node)
            TRY(check_read(v, value_holding(v, node->in[i])));
        for (int i = 0; i < node->noutputs; i++)
            TRY((i < added_to ? check_read : check_write)(v, value_holding(v, node->out[i])));
    }
    return check_write(v, scratch_holding(v, step));
}

static int play_program(struct verifier *v, const struct program *program)
{
    EACH (instruction, program->instructions) {
        if (!runs_in_micro_batch(instruction.node, v->micro, v->plan->layout.micro_batches))
            continue;
        if (instruction.kind != INSTRUCTION_WAIT)
            TRY(start_step(v, instruction));
        if (instruction.kind != INSTRUCTION_START)
            TRY(end_step(v, instruction));
    }
    return 0;
}

static int play_link(struct verifier *v, struct event event)
{
    const struct link *link = &v->plan->programs.links.at[event.unit];
    struct instruction step = {.node = link->node, .bucket = link->bucket};

    return (event.kind == EVENT_START ? start_step : end_step)(v, step);
}

static int play_pass(struct verifier *v)
{
    const struct programs *programs = &v->plan->programs;
    int mesh = v->memplan->coords.mesh;

    EACH (kept, v->plan->graph->persistent)
        TRY(check_write(v, value_holding(v, persistent_bytes(kept))));
    EACH (event, v->plan->timelines[v->pass].events[mesh]) {
        v->micro = event.micro;
        TRY(event.kind == EVENT_RUN ? play_program(v, &programs->at[event.unit])
                                    : play_link(v, event));
    }
    v->micro = 0;
    for (int chunk = 0; v->pass == PASS_TRAIN && chunk < v->plan->layout.chunks; chunk++)
        TRY(play_program(v, &programs->at[plan_update_program(v->plan, mesh, chunk)]));
    EACH (kept, v->plan->graph->persistent)
        TRY(check_read(v, value_holding(v, persistent_bytes(kept))));
    return 0;
}

int memplan_verify(const struct memplan *memplan, struct error *err)
{
    for (int pass = 0; pass < plan_pass_count(memplan->plan); pass++) {
        struct verifier v = {
            .memplan = memplan, .plan = memplan->plan, .pass = (enum pass)pass, .err = err};
        int status = play_pass(&v);

        tdestroy(v.written, free);
        TRY(status);
    }
    return 0;
}
