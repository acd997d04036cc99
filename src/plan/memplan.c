/*
 * memplan.c: buffers, then frames, then instances.
 *
 * Take the first of two stages under 1F1B, with three micro-batches. Its forward program F makes h
 * by way of a temporary t, and sends y on. Its backward program B reads h and adds to the gradient
 * g, which the update U reads.
 *
 *     buffer  touched by    frame  instances
 *     t       F             1      one for each micro-batch; F's other temporaries reuse its bytes
 *     h       F, B          2      one for each micro-batch
 *     y       F, the link   3      one for each micro-batch
 *     g       B, U          4      one for the step
 *
 * An instance lives from the first event that touches it to the last:
 *
 *     timeline   F0  F1  B0  F2  B1  B2  U
 *     frame 2    0---------0 2---------2      instances 0 and 2 never meet, and share an offset
 *                    1-----------1
 *     frame 4            0---------------0
 *
 * So what is packed along the timeline is a few frames for each micro-batch, not every tensor.
 */
#include "plan/memplan.h"

#include <limits.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "ops/ops.h"
#include "plan/pack.h"

enum { PERSISTENT_FRAME = 0 };

typedef LIST(int) unit_list; /* programs, then links, in rising order */
typedef LIST(int) frame_list;

/* A value's storage, a transfer's staging, or a kernel's workspace. */
struct buffer {
    struct buffer *outer; /* the buffer that this one lies in, or NULL */
    int64_t offset;       /* in that one, or else in its frame */
    int64_t size;
    enum lifetime lifetime;
    bool lasts; /* keeps its contents from one micro-batch to the next */
    bool accumulates, holds_weights;
    unit_list units;
    int first, last; /* instructions, if one program alone touches it */
    int frame;
};

struct frame_draft {
    const struct buffer *like; /* all its buffers have the same units and lifetime */
    block_list blocks;
};

struct planner {
    struct arena *arena, scratch;
    const struct plan *plan;
    const struct residents *here;
    struct memplan *out;
    struct buffer *buffers; /* by value id, again for staging, and then by node id for workspaces */
    int value_count, buffer_count;
    LIST(struct frame_draft) drafts;
    frame_list *ending_with; /* by unit: the frames that have it for their last */
};

static struct box piece_of(const struct planner *p, const struct value *value)
{
    return plan_piece(p->plan, p->out->coords, value, layout_binding(&p->plan->layout));
}

static bool is_here(const struct planner *p, const struct value *value)
{
    return plan_holds(p->plan, p->out->coords, value);
}

static struct buffer *root_of(struct buffer *buffer)
{
    while (buffer->outer)
        buffer = buffer->outer;
    return buffer;
}

static bool is_weight(const struct value *value)
{
    return value->parameter || (value->lifetime == LIVES_STEP && !value->is_gradient);
}

static void size_buffers(struct planner *p)
{
    EACH (value, p->here->values) {
        struct box piece = piece_of(p, value);

        p->buffers[value->id] = (struct buffer){
            .size = value_storage(value, &piece),
            .lifetime = value->lifetime,
            .lasts = value->is_accumulator,
            .accumulates = value->is_accumulator,
            .holds_weights = is_weight(value),
        };
    }
    EACH (bucket, p->here->buckets) {
        const struct value *first = bucket->reshards.at[0]->out[0];

        p->buffers[p->value_count + first->id] = (struct buffer){
            .size = planned_staging(p->plan, p->out->coords, bucket), .lifetime = first->lifetime};
    }
}

int64_t planned_staging(const struct plan *plan, struct rank_coords coords,
                        const struct bucket *bucket)
{
    if (!plan_holds(plan, coords, bucket->reshards.at[0]->out[0]))
        return 0;
    return bucket_staging_bytes(bucket, medium_of(plan_device(plan, coords.mesh)),
                                layout_binding(&plan->layout), coords.at);
}

struct call planned_call(const struct plan *plan, struct rank_coords coords,
                         const struct node *node)
{
    struct call call = {.node = node};

    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);

        *call_operand(&call, i) =
            tensor_at(NULL, value, plan_piece(plan, coords, value, layout_binding(&plan->layout)));
    }
    return call;
}

struct workspace_size planned_workspace(const struct plan *plan, struct rank_coords coords,
                                        const struct node *node)
{
    if (node->op->has_no_kernel || !plan_holds(plan, coords, node->out[0]))
        return (struct workspace_size){0};

    struct kernel kernel = plan_device(plan, coords.mesh) == DEVICE_CUDA
                               ? cuda_planned_kernel(node->op)
                               : cpu_planned_kernel(node->op);
    if (!kernel.workspace)
        return (struct workspace_size){0};

    struct call call = planned_call(plan, coords, node);
    return kernel_workspace(kernel, &call);
}

static int workspace_index(const struct planner *p, const struct node *node)
{
    return 2 * p->value_count + node->id;
}

static void size_workspaces(struct planner *p)
{
    EACH (node, p->here->nodes) {
        struct workspace_size size = planned_workspace(p->plan, p->out->coords, node);

        p->buffers[workspace_index(p, node)].size = size.bytes;
        p->out->thread_bytes = MAX(p->out->thread_bytes, size.per_thread);
    }
}

static void place_within(struct buffer *inner, struct buffer *outer, int64_t offset)
{
    struct buffer *root = root_of(outer);

    inner->outer = outer;
    inner->offset = offset;
    root->lifetime = MAX(root->lifetime, inner->lifetime);
    root->lasts |= inner->lasts;
    root->accumulates |= inner->accumulates;
}

/* Whether a piece may lie within another, which is the same for every rank of the mesh: on a GPU
 * all must start at aligned offsets, so each row must. */
static bool can_hold(const struct planner *p, const struct box *outer, const struct box *inner,
                     int64_t element)
{
    if (!box_contains(outer, inner) || !box_is_run(outer, inner))
        return false;
    if (plan_device(p->plan, p->out->coords.mesh) == DEVICE_CPU || box_equal(outer, inner))
        return true;

    int last = outer->ndims - 1;
    int64_t width = range_size(outer->at[last]);
    return range_size(inner->at[last]) == width && width * element % BLOCK_ALIGNMENT == 0;
}

/* Where one of an in-place node's pieces is a run of the other, the two share storage. */
static void share_storage(struct planner *p, const struct node *node)
{
    struct buffer *in = &p->buffers[node->in[0]->id], *out = &p->buffers[node->out[0]->id];
    struct box from = piece_of(p, node->in[0]), to = piece_of(p, node->out[0]);
    int64_t element = dtype_size(node->out[0]->dtype);

    if (node->op->is_view)
        place_within(out, in, 0);
    else if (can_hold(p, &from, &to, element))
        place_within(out, in, out->size ? box_offset(&from, &to) * element : 0);
    else if (can_hold(p, &to, &from, element) && !in->outer && in->size)
        place_within(in, out, box_offset(&to, &from) * element);
}

/* The first one's buffer holds all the rows, and one more for kernels that take rows whole. */
static void lay_side_by_side(struct planner *p, const struct stack *stack)
{
    struct buffer *first = &p->buffers[stack->at[0]->id];
    int64_t row_bytes = 0;

    for (int i = 0; i < stack->count; i++) {
        struct box piece = piece_of(p, stack->at[i]);

        if (i > 0)
            place_within(&p->buffers[stack->at[i]->id], first, row_bytes);
        row_bytes += range_size(piece.at[piece.ndims - 1]) * dtype_size(stack->at[i]->dtype);
    }
    first->size += row_bytes;
}

/* If each has a buffer to itself, the first one's grows to hold the others. */
static void lay_in_a_run(struct planner *p, const struct stack *stack)
{
    bool on_gpu = plan_device(p->plan, p->out->coords.mesh) == DEVICE_CUDA;
    struct buffer *roots[MOST_STACKED];

    for (int i = 0; i < stack->count; i++) {
        struct buffer *own = &p->buffers[stack->at[i]->id];

        roots[i] = root_of(own);
        if (!own->size || roots[i]->size != own->size || roots[i]->lifetime != roots[0]->lifetime ||
            (on_gpu && own->size % BLOCK_ALIGNMENT != 0))
            return;
        for (int j = 0; j < i; j++)
            if (roots[j] == roots[i])
                return;
    }
    for (int i = 1; i < stack->count; i++) {
        place_within(roots[i], roots[0], roots[0]->size);
        roots[0]->size += roots[i]->size;
    }
}

static void touch(struct planner *p, int index, int unit, int instruction)
{
    struct buffer *buffer = root_of(&p->buffers[index]);

    if (buffer->units.count == 0)
        buffer->first = instruction;
    buffer->last = instruction;
    if (buffer->units.count == 0 || buffer->units.at[buffer->units.count - 1] != unit)
        PUSH(&p->scratch, buffer->units, unit);
}

static void touch_operands(struct planner *p, const struct node *node, int unit, int instruction)
{
    EACH_OPERAND (i, node)
        if (is_here(p, node_operand(node, i)))
            touch(p, node_operand(node, i)->id, unit, instruction);
    if (node->op == &op_reshard && is_here(p, node->out[0]))
        touch(p, p->value_count + node->out[0]->id, unit, instruction);
    if (p->buffers[workspace_index(p, node)].size)
        touch(p, workspace_index(p, node), unit, instruction);
}

static void touch_program(struct planner *p, const struct program *program, int unit)
{
    EACH (instruction, program->instructions) {
        const_node_list nodes = instruction_nodes(&instruction);

        EACH (node, nodes) {
            touch_operands(p, node, unit, instruction_index);
            if (node->phase == PHASE_PROLOGUE && program->kind != ACTION_PROLOGUE)
                root_of(&p->buffers[node->out[0]->id])->lasts = true;
        }
    }
}

static void find_touches(struct planner *p)
{
    const struct programs *programs = &p->plan->programs;

    for (int unit = 0; unit < programs->count; unit++)
        if (layout_mesh_index(&p->plan->layout, programs->at[unit].stage) == p->out->coords.mesh)
            touch_program(p, &programs->at[unit], unit);
    for (int l = 0; l < programs->links.count; l++)
        touch_operands(p, programs->links.at[l].node, programs->count + l, 0);
}

static bool is_temporary(const struct buffer *buffer)
{
    return buffer->units.count == 1 && buffer->lifetime != LIVES_RUN && !buffer->lasts;
}

static bool is_per_step(const struct buffer *buffer)
{
    return buffer->lifetime != LIVES_MICRO_BATCH && !is_temporary(buffer);
}

static bool share_a_frame(const struct buffer *a, const struct buffer *b)
{
    return is_per_step(a) == is_per_step(b) && a->units.count == b->units.count &&
           memcmp(a->units.at, b->units.at, (size_t)a->units.count * sizeof(int)) == 0;
}

static int frame_for(struct planner *p, const struct buffer *buffer)
{
    frame_list *candidates = &p->ending_with[buffer->units.at[buffer->units.count - 1]];

    EACH (frame, *candidates)
        if (share_a_frame(p->drafts.at[frame].like, buffer))
            return frame;
    PUSH(&p->scratch, *candidates, p->drafts.count);
    PUSH(&p->scratch, p->drafts, (struct frame_draft){.like = buffer});
    return p->drafts.count - 1;
}

static void join_frame(struct planner *p, struct buffer *buffer)
{
    struct block block = {
        .size = buffer->size, .first = 0, .last = INT_MAX, .offset = &buffer->offset};

    if (buffer->lifetime != LIVES_RUN) {
        buffer->frame = frame_for(p, buffer);
        if (is_temporary(buffer))
            block = (struct block){.size = buffer->size,
                                   .first = buffer->first,
                                   .last = buffer->last,
                                   .offset = &buffer->offset};
    }
    PUSH(&p->scratch, p->drafts.at[buffer->frame].blocks, block);
}

static void make_frames(struct planner *p)
{
    const struct programs *programs = &p->plan->programs;

    p->ending_with = NEW_ARRAY(&p->scratch, frame_list, programs->count + programs->links.count);
    PUSH(&p->scratch, p->drafts, (struct frame_draft){0});
    for (int i = 0; i < p->buffer_count; i++) {
        struct buffer *buffer = &p->buffers[i];

        if (buffer->outer || !buffer->size ||
            (!buffer->units.count && buffer->lifetime != LIVES_RUN))
            continue;
        join_frame(p, buffer);
        if (buffer->holds_weights && is_per_step(buffer))
            p->out->parameter_bytes += buffer->size;
        if (buffer->accumulates)
            p->out->gradient_bytes += buffer->size;
    }
    EACH (parameter, p->plan->graph->parameters)
        EACH (state, parameter->state)
            p->out->state_bytes += p->buffers[state->id].size;
    EACH (draft, p->drafts)
        PUSH(p->arena, p->out->frames,
             (struct frame){.size = pack_blocks(draft.blocks),
                            .per_step = !draft.like || is_per_step(draft.like)});
}

/* The events, by index, between which something is in use. Empty while last < first. */
struct stretch {
    int first, last;
};

static struct stretch widen(struct stretch a, struct stretch b)
{
    return (struct stretch){MIN(a.first, b.first), MAX(a.last, b.last)};
}

static const struct stretch NEVER = {INT_MAX, -1};

/* [unit][micro] */
static struct stretch *unit_stretches(struct planner *p, enum pass pass)
{
    int mesh = p->out->coords.mesh;
    event_list events = p->plan->timelines[pass].events[mesh];
    const struct programs *programs = &p->plan->programs;
    int64_t micros = p->plan->layout.micro_batches;
    int64_t count = (programs->count + programs->links.count) * micros;
    struct stretch *stretches = NEW_ARRAY(&p->scratch, struct stretch, count);

    for (int64_t i = 0; i < count; i++)
        stretches[i] = NEVER;
    for (int e = 0; e < events.count; e++) {
        const struct event *event = &events.at[e];
        int unit = event->unit + (event->kind == EVENT_RUN ? 0 : programs->count);
        struct stretch *stretch = &stretches[unit * micros + event->micro];

        *stretch = widen(*stretch, (struct stretch){e, e});
    }
    for (int chunk = 0; pass == PASS_TRAIN && chunk < p->plan->layout.chunks; chunk++)
        stretches[plan_update_program(p->plan, mesh, chunk) * micros] =
            (struct stretch){events.count + chunk, events.count + chunk};
    return stretches;
}

static int64_t place_instances(struct planner *p, enum pass pass)
{
    const struct stretch *stretches = unit_stretches(p, pass);
    int64_t micros = p->plan->layout.micro_batches;
    int64_t base = p->out->frames.at[PERSISTENT_FRAME].size;
    block_list blocks = {0};

    for (int f = 0; f < p->drafts.count; f++) {
        struct frame *frame = &p->out->frames.at[f];
        const struct buffer *like = p->drafts.at[f].like;
        struct stretch live = NEVER;

        frame->instance[pass] = NEW_ARRAY(p->arena, int64_t, frame->per_step ? 1 : micros);
        for (int micro = 0; like && micro < micros; micro++) {
            EACH (unit, like->units)
                live = widen(live, stretches[unit * micros + micro]);
            if (live.last < 0 || (frame->per_step && micro + 1 < micros))
                continue;
            PUSH(&p->scratch, blocks,
                 (struct block){.size = frame->size,
                                .first = live.first,
                                .last = live.last,
                                .offset = &frame->instance[pass][frame->per_step ? 0 : micro]});
            live = NEVER;
        }
    }

    int64_t total = base + pack_blocks(blocks);
    EACH (block, blocks)
        *block.offset += base;
    return total;
}

static struct location locate(const struct buffer *buffer)
{
    struct location location = {0};

    for (; buffer; buffer = buffer->outer)
        location = (struct location){buffer->frame, location.offset + buffer->offset};
    return location;
}

struct memplan *memplan_build(struct arena *arena, const struct plan *plan,
                              struct rank_coords coords)
{
    struct memplan *out = NEW(arena, struct memplan);
    struct planner p = {
        .arena = arena, .plan = plan, .here = &plan->residents[coords.mesh], .out = out};

    out->plan = plan;
    out->coords = coords;
    p.value_count = plan->graph->values.count;
    p.buffer_count = 2 * p.value_count + plan->graph->node_ids;
    p.buffers = NEW_ARRAY(&p.scratch, struct buffer, p.buffer_count);
    size_buffers(&p);
    size_workspaces(&p);
    EACH (node, p.here->nodes)
        if (node->in_place)
            share_storage(&p, node);
    EACH (stack, plan->graph->stacks)
        if (is_here(&p, stack.at[0]))
            (stack.at[0]->stack ? lay_side_by_side : lay_in_a_run)(&p, &stack);
    find_touches(&p);
    make_frames(&p);
    for (int pass = 0; pass < plan_pass_count(plan); pass++) {
        int64_t bytes = place_instances(&p, (enum pass)pass);

        out->total_bytes = MAX(out->total_bytes, bytes);
    }
    out->activation_bytes =
        MAX(out->total_bytes - out->parameter_bytes - out->gradient_bytes - out->state_bytes, 0);

    out->values = NEW_ARRAY(arena, struct location, p.buffer_count);
    out->staging = out->values + p.value_count;
    out->workspaces = out->staging + p.value_count;
    for (int i = 0; i < p.buffer_count; i++)
        out->values[i] = locate(&p.buffers[i]);
    for (int id = 0; id < plan->graph->node_ids; id++)
        if (!p.buffers[2 * p.value_count + id].size)
            out->workspaces[id].frame = NO_FRAME;
    arena_free(&p.scratch);
    return out;
}
