/* machine_file.c: a machine description as libconfig text. */
#include <math.h>
#include <strings.h>

#include "cost/machine.h"
#include "os/file.h"

static const char *const work_names[WORKS] = {"products", "attention", "elementwise"};
static const char *const type_names[] = {
    [DTYPE_F32] = "f32", [DTYPE_BF16] = "bf16", [DTYPE_F16] = "f16"};

/* They keep every time finite. */
static const double LEAST_RATE = 1, MOST_RATE = 1e24, MOST_SECONDS = 60;

static int find_file(struct arena *arena, const struct setting *cluster, const char **path,
                     struct error *err)
{
    const char *folder = path_shipped(arena, "configs/clusters");
    name_list files = folder_list(arena, folder), shipped = {0};
    const char *name;

    TRY(setting_text(cluster, &name, err));
    TRY(setting_path(arena, cluster, path, err));
    if (strpbrk(name, "/."))
        return 0;
    EACH (file, files) {
        if (strcasecmp(file, arena_printf(arena, "%s.cfg", name)) == 0) {
            *path = path_join(arena, folder, file);
            return 0;
        }
        PUSH(arena, shipped, arena_strndup(arena, file, strcspn(file, ".")));
    }
    if (path_exists(*path) && !path_is_folder(*path))
        return 0;
    return FAIL(err, cluster->loc, "parallel.cluster: no machine \"%s\" is described in %s; %s",
                name, folder, suggest(arena, name, shipped));
}

static int require(const struct setting *group, const char *key, const struct setting **found,
                   struct error *err)
{
    *found = setting_find(group, key);
    if (!*found)
        return FAIL(err, group->loc, "%s is missing; apt-train-planner(7) lists a machine's keys",
                    key);
    return 0;
}

static int check_real(const struct setting *setting, double least, double most, double *value,
                      struct error *err)
{
    TRY(setting_real(setting, value, err));
    if (*value < least || *value > most)
        return FAIL(err, setting->loc, "%s is %g; it must be from %g to %g", setting->name, *value,
                    least, most);
    return 0;
}

static int read_real(const struct setting *group, const char *key, double least, double most,
                     double *value, struct error *err)
{
    const struct setting *setting;

    TRY(require(group, key, &setting, err));
    return check_real(setting, least, most, value, err);
}

static int read_count(const struct setting *setting, int64_t *count, struct error *err)
{
    double real;

    TRY(check_real(setting, 1, MOST_RANKS, &real, err));
    return setting_int(setting, count, err);
}

/* One rate for every size, or a list of [size, rate]. */
static int read_curve(const struct setting *setting, struct curve *curve, struct error *err)
{
    if (setting->type != SETTING_LIST) {
        *curve = (struct curve){1, {{.size = 1}}};
        return check_real(setting, LEAST_RATE, MOST_RATE, &curve->at[0].rate, err);
    }
    if (setting->items.count < 1 || setting->items.count > MOST_POINTS)
        return FAIL(err, setting->loc, "%s has %d sizes; give from 1 to %d", setting->name,
                    setting->items.count, MOST_POINTS);
    EACH (pair, setting->items) {
        struct point *point = &curve->at[curve->count++];

        if (pair->type != SETTING_LIST || pair->items.count != 2)
            return FAIL(err, pair->loc, "%s must be a rate, or a list: ([SIZE, RATE], ...)",
                        setting->name);
        TRY(check_real(pair->items.at[0], 1, MOST_RATE, &point->size, err));
        TRY(check_real(pair->items.at[1], LEAST_RATE, MOST_RATE, &point->rate, err));
        if (curve->count > 1 && point->size <= point[-1].size)
            return FAIL(err, pair->loc, "%s has size %g after %g; sizes must rise", setting->name,
                        point->size, point[-1].size);
    }
    return 0;
}

static int read_rates(const struct setting *root, enum work work, struct curve *curves,
                      struct error *err)
{
    const struct setting *group, *curve;

    if (work == WORK_ELEMENTWISE && !setting_find(root, work_names[work]))
        return 0;
    TRY(require(root, work_names[work], &group, err));
    TRY(setting_check_keys(group, "f32 bf16 f16", err));
    TRY(require(group, "f32", &curve, err));
    for (int type = 0; type < COUNT(type_names); type++)
        if ((curve = setting_find(group, type_names[type])))
            TRY(read_curve(curve, &curves[type], err));
    return 0;
}

static int read_wire(const struct setting *group, struct wire *wire, struct error *err)
{
    TRY(setting_check_keys(group, "latency bandwidth", err));
    TRY(read_real(group, "latency", 0, MOST_SECONDS, &wire->latency, err));
    return read_real(group, "bandwidth", LEAST_RATE, MOST_RATE, &wire->bandwidth, err);
}

static int read_capability(const struct setting *key, struct machine *machine, struct error *err)
{
    double version;

    if (machine->device != DEVICE_CUDA)
        return FAIL(err, key->loc, "capability has no effect with device = \"cpu\"; remove it");
    TRY(check_real(key, 8, 50, &version, err));
    machine->capability = (int)lround(10 * version);
    return 0;
}

static int read_rank(const struct setting *root, struct machine *machine, struct error *err)
{
    const struct setting *key;
    int device;

    TRY(require(root, "device", &key, err));
    TRY(setting_choice(key, "cpu cuda", &device, err));
    machine->device = device ? DEVICE_CUDA : DEVICE_CPU;
    if ((key = setting_find(root, "threads"))) {
        if (machine->device != DEVICE_CPU)
            return FAIL(err, key->loc, "threads has no effect with device = \"cuda\"; remove it");
        TRY(read_count(key, &machine->threads, err));
    }
    if ((key = setting_find(root, "capability")))
        TRY(read_capability(key, machine, err));
    if ((key = setting_find(root, "memory")) &&
        (key->type != SETTING_TEXT || !parse_bytes(key->text, &machine->memory)))
        return FAIL(err, key->loc, "memory must be a size with its unit, such as \"80GiB\"");
    TRY(read_real(root, "launch", 0, MOST_SECONDS, &machine->launch, err));
    TRY(read_real(root, "memory_bandwidth", LEAST_RATE, MOST_RATE, &machine->memory_bandwidth,
                  err));
    for (int work = 0; work < WORKS; work++)
        TRY(read_rates(root, (enum work)work, machine->rates[work], err));
    return 0;
}

int machine_read(struct arena *arena, const struct setting *cluster, struct machine *machine,
                 struct error *err)
{
    const struct setting *key;
    struct setting *root;
    const char *path;

    TRY(find_file(arena, cluster, &path, err));
    TRY(setting_read(arena, path, cluster->loc, &root, err));
    TRY(setting_check_keys(root,
                           "name measured device capability threads memory launch memory_bandwidth "
                           "products attention elementwise ranks_per_node node network",
                           err));
    *machine = (struct machine){.name = cluster->text};
    if ((key = setting_find(root, "name")))
        TRY(setting_text(key, &machine->name, err));
    if ((key = setting_find(root, "measured")))
        TRY(setting_bool(key, &machine->measured, err));
    TRY(read_rank(root, machine, err));
    TRY(require(root, "ranks_per_node", &key, err));
    TRY(read_count(key, &machine->ranks_per_node, err));
    TRY(require(root, "node", &key, err));
    TRY(read_wire(key, &machine->node, err));
    return (key = setting_find(root, "network")) ? read_wire(key, &machine->network, err) : 0;
}

static const char *format_rates(struct arena *arena, enum work work, const struct curve *curves)
{
    const char *text = "";

    for (int type = 0; type < COUNT(type_names); type++) {
        const char *points = "";

        for (int i = 0; i < curves[type].count; i++)
            points = arena_printf(arena, "%s%s[%.1f, %.3e]", points, i ? ", " : "",
                                  curves[type].at[i].size, curves[type].at[i].rate);
        if (*points)
            text = arena_printf(arena, "%s  %s = (%s);\n", text, type_names[type], points);
    }
    return *text ? arena_printf(arena, "%s = {\n%s};\n", work_names[work], text) : "";
}

static const char *format_wire(struct arena *arena, const char *name, struct wire wire)
{
    return wire.bandwidth > 0 ? arena_printf(arena, "%s = { latency = %.3e; bandwidth = %.3e; };\n",
                                             name, wire.latency, wire.bandwidth)
                              : "";
}

const char *machine_format(struct arena *arena, const struct machine *m)
{
    struct setting name = {.type = SETTING_TEXT, .text = m->name};
    const char *text = arena_printf(arena, "name = %s;\nmeasured = %s;\ndevice = \"%s\";\n",
                                    setting_format(arena, &name), m->measured ? "true" : "false",
                                    m->device == DEVICE_CUDA ? "cuda" : "cpu");

    if (m->capability)
        text = arena_printf(arena, "%scapability = %.1f;\n", text, m->capability / 10.0);
    if (m->threads)
        text = arena_printf(arena, "%sthreads = %" PRId64 ";\n", text, m->threads);
    if (m->memory >= MIB)
        text = arena_printf(arena, "%smemory = \"%" PRId64 "MiB\";\n", text, m->memory / MIB);
    text = arena_printf(arena, "%slaunch = %.3e;\nmemory_bandwidth = %.3e;\n", text, m->launch,
                        m->memory_bandwidth);
    for (int work = 0; work < WORKS; work++)
        text =
            arena_printf(arena, "%s%s", text, format_rates(arena, (enum work)work, m->rates[work]));
    return arena_printf(arena, "%sranks_per_node = %" PRId64 ";\n%s%s", text, m->ranks_per_node,
                        format_wire(arena, "node", m->node),
                        format_wire(arena, "network", m->network));
}
