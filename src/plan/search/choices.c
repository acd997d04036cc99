/* choices.c: the space that the search covers. */
#include "plan/search/choices.h"

#include "parallel/meshes.h"
#include "parallel/zero.h"
#include "plan/timing.h"

enum { MOST_CHOSEN_MP = 32 };

const char *choice_key(enum choice choice)
{
    static const char *const keys[CHOICES] = {
        "parallel.mp",        "parallel.dp",         "parallel.ep",       "parallel.cp",
        "parallel.pp",        "parallel.cuts",       "parallel.schedule", "parallel.chunks",
        "parallel.zero",      "parallel.zero_group", "parallel.sequence", "parallel.recompute",
        "train.micro_batches"};

    return keys[choice];
}

static bool is_open(const struct plan_request *request, enum choice choice)
{
    return choice_origin(request, choice) == ORIGIN_CHOSEN;
}

enum origin choice_origin(const struct plan_request *request, enum choice choice)
{
    const struct config *config = request->config;

    if (request->reopened >> choice & 1)
        return ORIGIN_CHOSEN;
    if (config_given(config, choice_key(choice)) ||
        (choice <= CHOICE_PP && config_given(config, "parallel.meshes")) ||
        (choice == CHOICE_MICRO_BATCHES && config->train.micro_batch_size))
        return ORIGIN_SET;

    bool says_auto = setting_find(config->root, choice_key(choice)) != NULL;
    bool has_default = choice == CHOICE_SCHEDULE || choice == CHOICE_SEQUENCE ||
                       choice == CHOICE_RECOMPUTE || choice == CHOICE_ZERO_GROUP ||
                       choice == CHOICE_CP || (choice == CHOICE_EP && !request->experts) ||
                       (choice == CHOICE_CHUNKS && !is_open(request, CHOICE_SCHEDULE));
    return has_default && !says_auto ? ORIGIN_DEFAULT : ORIGIN_CHOSEN;
}

static int most_ranks(const struct layout *layout, enum axis_role role)
{
    return layout_most_ranks(layout, axes_of_role(layout_axes(layout), role));
}

int choice_zero_group(const struct layout *layout)
{
    return layout->zero_group ? layout->zero_group : most_ranks(layout, SPLITS_SAMPLES);
}

const char *choice_format(struct arena *arena, const struct layout *layout, enum choice choice)
{
    const int numbers[CHOICES] = {
        [CHOICE_MP] = axes_degree(layout_axes(layout), "mp"),
        [CHOICE_DP] = axes_degree(layout_axes(layout), "dp"),
        [CHOICE_EP] = axes_degree(layout_axes(layout), "ep"),
        [CHOICE_CP] = axes_degree(layout_axes(layout), "cp"),
        [CHOICE_PP] = layout->pp,
        [CHOICE_CHUNKS] = layout->chunks,
        [CHOICE_ZERO] = layout->zero,
        [CHOICE_ZERO_GROUP] = choice_zero_group(layout),
        [CHOICE_MICRO_BATCHES] = layout->micro_batches,
    };

    switch (choice) {
    case CHOICE_CUTS:
        return "\"auto\"";
    case CHOICE_SCHEDULE:
        return arena_printf(arena, "\"%s\"", schedule_name(layout->schedule));
    case CHOICE_SEQUENCE:
        return layout->sequence ? "true" : "false";
    case CHOICE_RECOMPUTE:
        return setting_format(arena,
                              &(struct setting){.type = SETTING_LIST, .items = layout->recompute});
    default:
        return arena_printf(arena, "%d", numbers[choice]);
    }
}

const struct setting *choice_cuts(const struct plan_request *request)
{
    return is_open(request, CHOICE_CUTS) ? NULL : config_given(request->config, "parallel.cuts");
}

/* Meshes */

static int wrong_rank_count(const struct plan_request *request, const struct axes *axes,
                            struct arena *arena, struct error *err)
{
    const struct parallel_config *given = &request->config->parallel;
    const int64_t degrees[] = {given->mp, given->cp, given->ep, given->dp, given->pp};
    const char *const names[] = {"mp", "cp", "ep", "dp", "pp"}, *terms = "", *key = "parallel.axes";
    double product = axes_size(axes, ALL_AXES);

    for (const struct axis *axis = axes->at; axis < axes->at + axes->count; axis++)
        if (axis->degree > 1)
            terms = arena_printf(arena, "%s%s%s %d", terms, *terms ? " x " : "", axis->name,
                                 axis->degree);
    for (int i = 0; i < COUNT(degrees); i++)
        if (degrees[i]) {
            terms = arena_printf(arena, "%s%s%s %" PRId64, terms, *terms ? " x " : "", names[i],
                                 degrees[i]);
            key = arena_printf(arena, "parallel.%s", names[i]);
            product *= (double)degrees[i];
        }
    return FAIL(
        err, config_loc(request->config, key),
        "%s needs %s%.0f ranks, but the job has %d; change a degree or mpirun's -n%s", terms,
        given->mp && given->dp && given->pp ? "" : "a multiple of ", product, request->ranks,
        given->ep > 1 && given->dp > 1 ? ". Megatron's data-parallel size is ep x dp here" : "");
}

static bool allows(const struct plan_request *request, enum choice choice, int64_t given,
                   int64_t value)
{
    return given == value || is_open(request, choice);
}

typedef LIST(struct grid) grid_list;

/* Adds the grids that have this one's ep and cp, with `ranks` for the other three degrees. */
static void add_grids(struct arena *arena, const struct plan_request *request, struct grid grid,
                      int ranks, grid_list *grids)
{
    const struct parallel_config *given = &request->config->parallel;

    for (grid.dp = ranks; grid.dp >= 1; grid.dp--) {
        int rest = ranks / grid.dp;

        for (grid.mp = 1; ranks % grid.dp == 0 && grid.mp <= rest; grid.mp++) {
            grid.pp = rest / grid.mp;
            if (rest % grid.mp == 0 && allows(request, CHOICE_DP, given->dp, grid.dp) &&
                allows(request, CHOICE_MP, given->mp, grid.mp) &&
                allows(request, CHOICE_PP, given->pp, grid.pp) &&
                !(grid.mp > MOST_CHOSEN_MP && is_open(request, CHOICE_MP) &&
                  is_open(request, CHOICE_DP) && grids->count))
                PUSH(arena, *grids, grid);
        }
    }
}

/* Of ep or cp, which are 1 unless they are given or open. */
static struct range degrees_of(const struct plan_request *request, enum choice choice,
                               int64_t given, int64_t most)
{
    if (is_open(request, choice))
        return (struct range){1, MIN(MAX(most, 1), request->ranks) + 1};
    return (struct range){MAX(given, 1), MAX(given, 1) + 1};
}

static grid_list choices_of_grid(struct arena *arena, const struct plan_request *request, int ranks)
{
    const struct parallel_config *given = &request->config->parallel;
    struct range eps = degrees_of(request, CHOICE_EP, given->ep, request->experts);
    struct range cps =
        degrees_of(request, CHOICE_CP, given->cp, data_spec_positions(request->data));
    grid_list grids = {0};

    for (int cp = (int)cps.begin; cp < cps.end; cp++)
        for (int ep = (int)eps.begin; ranks % cp == 0 && ep < eps.end; ep++)
            if (ranks / cp % ep == 0)
                add_grids(arena, request, (struct grid){.ep = ep, .cp = cp}, ranks / cp / ep,
                          &grids);
    return grids;
}

/* A rank keeps enough positions for fast products, or the batch has too few samples for the ranks.
 */
static bool is_likely_cp(const struct plan_request *request, struct grid grid)
{
    int64_t least = request->machine->device == DEVICE_CUDA ? 8192 : 1024;
    int64_t batch = request->config->train.batch, replicas = (int64_t)grid.dp * grid.ep;

    return grid.cp == 1 ||
           (replicas <= batch && (data_spec_positions(request->data) >= least * grid.cp ||
                                  replicas * grid.cp * grid.pp > batch));
}

/* 1; the most that splits the experts evenly, within a node and at all; and any far beyond that. */
static bool is_likely_ep(const struct plan_request *request, struct grid grid)
{
    int64_t even = gcd((int64_t)grid.dp * grid.ep, MAX(request->experts, 1));
    int64_t in_node = MAX(request->machine->ranks_per_node / grid.mp / grid.cp, 1);

    return grid.ep == 1 || grid.ep == gcd(even, in_node) || grid.ep == even || grid.ep >= 2 * even;
}

/* Where dp is set, it cannot take the ranks in their place. */
static bool is_likely(const struct plan_request *request, struct grid grid)
{
    return !is_open(request, CHOICE_DP) ||
           ((!is_open(request, CHOICE_CP) || is_likely_cp(request, grid)) &&
            (!is_open(request, CHOICE_EP) || is_likely_ep(request, grid)));
}

static struct layout bare_layout(const struct plan_request *request)
{
    return (struct layout){.ranks = request->ranks, .batch = request->config->train.batch};
}

int choices_of_meshes(struct arena *arena, const struct plan_request *request, bool unlikely,
                      layout_list *layouts, struct error *err)
{
    const struct config *config = request->config;
    struct layout layout = bare_layout(request);
    struct axes axes;

    *layouts = (layout_list){0};
    if (config_given(config, "parallel.meshes") && !is_open(request, CHOICE_PP)) {
        TRY(layout_set_meshes(arena, &layout, config, err));
        if (!unlikely)
            PUSH(arena, *layouts, layout);
        return 0;
    }
    TRY(axes_read(arena, config, &axes, err));

    int further = axes_size(&axes, ALL_AXES);
    grid_list grids = choices_of_grid(arena, request,
                                      request->ranks % further == 0 ? request->ranks / further : 0);
    EACH (grid, grids)
        if (is_likely(request, grid) != unlikely) {
            TRY(layout_set_grid(arena, &layout, config, axes, grid, err));
            PUSH(arena, *layouts, layout);
        }
    return grids.count ? 0 : wrong_rank_count(request, &axes, arena, err);
}

layout_list choices_of_cp(struct arena *arena, const struct plan_request *request,
                          const struct layout *layout)
{
    const struct axes *own = layout_axes(layout);
    const struct grid grid = {.mp = axes_degree(own, "mp"),
                              .dp = axes_degree(own, "dp"),
                              .pp = layout->pp,
                              .ep = axes_degree(own, "ep")};
    struct layout variant = bare_layout(request);
    layout_list layouts = {0};
    struct error checked_before;
    struct axes axes;

    axes_read(arena, request->config, &axes, &checked_before);
    for (int cp = 2; cp <= MAX(MAX(grid.mp, grid.dp), grid.pp); cp++)
        for (int giver = 0; giver < 3; giver++) {
            struct grid other = grid;
            int *degree = (int *[]){&other.mp, &other.dp, &other.pp}[giver];

            if (*degree % cp != 0)
                continue;
            *degree /= cp;
            other.cp = cp;
            if (is_likely_cp(request, other) && layout_set_grid(arena, &variant, request->config,
                                                                axes, other, &checked_before) == 0)
                PUSH(arena, layouts, variant);
        }
    return layouts;
}

static int fewest_replicas(const struct layout *layout)
{
    int least = layout->ranks;

    for (int m = 0; m < layout->pp; m++)
        least = MIN(least, axes_replicas(layout->meshes[m].axes));
    return least;
}

/* What saves memory */

/* If open: all replicas; and those that share a node, or else 2, with 4, 16... times as many. */
static layout_list choices_of_group(struct arena *arena, const struct plan_request *request,
                                    struct layout layout)
{
    const struct mesh *mesh = layout_widest_mesh(&layout, axes_named(layout_axes(&layout), "dp"));
    int given = (int)request->config->parallel.zero_group, replicas = zero_group_size(mesh);
    bool open = is_open(request, CHOICE_ZERO_GROUP);
    layout_list layouts = {0};

    if (given && !open)
        zero_form_groups(arena, &layout, given);
    PUSH(arena, layouts, layout);
    if (!open)
        return layouts;

    int near = site_of(mesh, request->machine).near[__builtin_ctz(axes_named(mesh->axes, "dp"))];
    for (int size = near > 1 && near < replicas ? near : 2; size < replicas; size *= 4) {
        struct layout grouped = layout;

        while (replicas % size != 0)
            size++;
        zero_form_groups(arena, &grouped, size);
        if (size < replicas)
            PUSH(arena, layouts, grouped);
    }
    return layouts;
}

layout_list choices_of_placement(struct arena *arena, const struct plan_request *request,
                                 struct layout layout)
{
    const struct parallel_config *given = &request->config->parallel;
    struct range zeros = {given->zero, given->zero + 1};
    struct range sequences = {given->sequence, given->sequence + 1};
    layout_list groups = choices_of_group(arena, request, layout), layouts = {0};
    layout_list ungrouped = {.at = &layout, .count = 1};

    /* Whoever sets the size of the groups wants some level of ZeRO. */
    if (is_open(request, CHOICE_ZERO))
        zeros = layout_most_ranks(&layout, ~axes_of_role(layout_axes(&layout), SPLITS_WEIGHTS)) > 1
                    ? (struct range){given->zero_group > 0, 4}
                    : (struct range){0, 1};
    if (is_open(request, CHOICE_SEQUENCE) && most_ranks(&layout, SPLITS_WEIGHTS) > 1)
        sequences = (struct range){0, 2};
    for (int64_t zero = zeros.begin; zero < zeros.end; zero++) {
        layout_list variants = zero ? groups : ungrouped;

        EACH (variant, variants)
            for (int64_t sequence = sequences.begin; sequence < sequences.end; sequence++) {
                variant.zero = (int)zero;
                variant.sequence = sequence;
                PUSH(arena, layouts, variant);
            }
    }
    return layouts;
}

static void add_pattern(struct arena *arena, setting_list *patterns, const char *text)
{
    struct setting pattern = {.name = "recompute", .type = SETTING_TEXT, .text = text};

    PUSH(arena, *patterns, (struct setting *)arena_copy(arena, &pattern, 1, sizeof pattern));
}

/* Nothing; one of the groups within a repeated block; and then every repeated block, or in a model
 * that has none every group. */
layout_list choices_of_recompute(struct arena *arena, const struct plan_request *request,
                                 struct layout layout)
{
    setting_list blocks = {0}, groups = {0};
    layout_list layouts = {0};
    bool open = is_open(request, CHOICE_RECOMPUTE);

    layout.recompute = open ? (setting_list){0} : request->config->parallel.recompute;
    PUSH(arena, layouts, layout);
    if (!open || request->purpose != PURPOSE_TRAIN)
        return layouts;
    EACH (group, request->model->layers->items) {
        const struct setting *inside = setting_find(group, "layers");
        const char *name = inside ? setting_find(group, "name")->text : NULL;

        if (inside && !setting_find(group, "repeat"))
            add_pattern(arena, &groups, name);
        if (!inside || !setting_find(group, "repeat"))
            continue;
        add_pattern(arena, &blocks, arena_printf(arena, "%s.*", name));
        EACH (part, inside->items)
            if (setting_find(part, "layers") && setting_find(part, "name")) {
                layout.recompute = (setting_list){0};
                add_pattern(arena, &layout.recompute,
                            arena_printf(arena, "%s.*.%s", name, setting_find(part, "name")->text));
                PUSH(arena, layouts, layout);
            }
    }
    layout.recompute = blocks.count ? blocks : groups;
    if (layout.recompute.count)
        PUSH(arena, layouts, layout);
    return layouts;
}

/* The pipeline */

layout_list choices_of_schedule(struct arena *arena, const struct plan_request *request,
                                struct layout layout)
{
    static const struct {
        enum schedule_kind kind;
        int chunks[4]; /* the first is its default */
    } schedules[] = {{SCHEDULE_1F1B, {1}},
                     {SCHEDULE_ZB_H1, {1}},
                     {SCHEDULE_INTERLEAVED, {2, 3, 4, 8}},
                     {SCHEDULE_ZB_V, {2}},
                     {SCHEDULE_GPIPE, {1}}};
    const struct parallel_config *given = &request->config->parallel;
    const struct setting *cuts = choice_cuts(request);
    enum origin chunks = choice_origin(request, CHOICE_CHUNKS);
    int only_chunks = chunks == ORIGIN_SET ? (int)given->chunks : 0;
    layout_list layouts = {0};

    if (chunks == ORIGIN_CHOSEN && cuts)
        only_chunks = MAX((setting_items(arena, cuts).count + 1) / layout.pp, 1);
    for (int s = 0; s < COUNT(schedules); s++)
        for (int c = 0; c < COUNT(schedules[s].chunks) && schedules[s].chunks[c]; c++) {
            if (!allows(request, CHOICE_SCHEDULE, given->schedule, schedules[s].kind) ||
                (c > 0 && (chunks == ORIGIN_DEFAULT || only_chunks)) ||
                (layout.pp == 1 && layouts.count))
                continue;
            layout.schedule = schedules[s].kind;
            layout.chunks = only_chunks ? only_chunks : schedules[s].chunks[c];
            PUSH(arena, layouts, layout);
        }
    return layouts;
}

/* Rows on one rank beyond which no product gets faster, and only the memory grows. */
static int64_t most_samples(const struct plan_request *request, const struct layout *layout)
{
    int64_t most_rows = request->machine->device == DEVICE_CUDA ? 32768 : 2048, rows = 1;

    EACH (input, request->data->inputs)
        if (input.shape.ndims > 1 && input.shape.kind[1] == EXTENT_POSITIONS)
            rows = MAX(rows, input.shape.dim[1]);
    if (request->data->mean_length > 0)
        rows = (int64_t)request->data->mean_length + 1;
    return MAX(most_rows * most_ranks(layout, SPLITS_POSITIONS) / rows, 1);
}

/* If open: the fewest, and the counts that give a rank 1, 2, 3, 4, 6, 8, 12... samples at once. */
int choices_of_micro_batches(struct arena *arena, const struct plan_request *request,
                             struct layout layout, layout_list *layouts, struct error *err)
{
    const struct config *config = request->config;
    int64_t per_rank = ceil_div(layout.batch, layout_replicas(&layout));
    int64_t size = config->train.micro_batch_size;

    *layouts = (layout_list){0};
    if (!is_open(request, CHOICE_MICRO_BATCHES)) {
        int64_t count = size ? ceil_div(layout.batch, size * fewest_replicas(&layout))
                             : config->train.micro_batches;

        if (count > MOST_MICRO_BATCHES)
            return FAIL(err, config_loc(config, "train.micro_batch_size"),
                        "train.micro_batch_size makes %" PRId64
                        " micro-batches; at most %d are allowed",
                        count, MOST_MICRO_BATCHES);
        layout.micro_batches = (int)count;
        PUSH(arena, *layouts, layout);
        return 0;
    }
    for (size = MIN(per_rank, most_samples(request, &layout)); size >= 1; size--) {
        int64_t odd_part = size >> __builtin_ctzll((uint64_t)size);
        int count = (int)MIN(ceil_div(per_rank, size), MOST_MICRO_BATCHES);

        if (layouts->count && (odd_part > 3 || count == layout.micro_batches))
            continue;
        layout.micro_batches = count;
        PUSH(arena, *layouts, layout);
    }
    return 0;
}
