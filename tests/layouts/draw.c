/* draw.c: draws meshes, schedules and levels for a drawn model. */
#include "layouts/draw.h"

#include "layouts/writer.h"

enum { MOST_POSITIONS = 6 };
enum { ON_EP, ON_CP, ON_DP, ON_MP, ON_FURTHER, ON_PP = ON_FURTHER + MOST_FURTHER, DEGREES };

/* Deals out the prime factors of `ranks`, at random, or in turn so that many axes are above 1. */
static void draw_degrees(const struct writer *w, int ranks, bool with_pp, int degrees[DEGREES])
{
    int first = w->has_ep_and_cp ? ON_EP : ON_DP, end = ON_FURTHER + w->further;
    int turns = 1 + end - first + with_pp, turn = draw_int(w->f, 0, turns - 1);
    bool in_turn = one_in(w, 2);

    for (int i = 0; i < DEGREES; i++)
        degrees[i] = 1;
    for (int factor = 2; ranks > 1; factor++)
        for (; ranks % factor == 0; ranks /= factor) {
            /* dp has two turns, for ZeRO's groups. */
            degrees[turn == 0                 ? ON_DP
                    : first + turn - 1 == end ? ON_PP
                                              : first + turn - 1] *= factor;
            turn = in_turn ? (turn + 1) % turns : draw_int(w->f, 0, turns - 1);
        }
}

static const char *draw_grid(struct writer *w, int ranks, int *pp)
{
    const char *further = "", *named = w->further ? ONE_OF(w, "", "\"x\",") : "";
    int degrees[DEGREES] = {0};

    draw_degrees(w, ranks, true, degrees);
    if (w->has_ep_and_cp)
        named = FORMAT(w, "%s%s", named, ONE_OF(w, "", "\"cp\",", "\"cp\",\"ep\","));
    w->mp = degrees[ON_MP];
    *pp = degrees[ON_PP];
    for (int i = 0; i < w->further; i++)
        further =
            FORMAT(w, "%s parallel.axes.%s=%d", further, FURTHER_AXES[i], degrees[ON_FURTHER + i]);
    return FORMAT(
        w, "parallel.mp=%d parallel.ep=%d parallel.cp=%d parallel.pp=%d%s parallel.order=[%s%s]",
        w->mp, degrees[ON_EP], degrees[ON_CP], *pp, further, named,
        ONE_OF(w, "\"pp\",\"dp\",\"mp\"", "\"mp\",\"pp\",\"dp\""));
}

static const char *declare_axes(const struct writer *w)
{
    const char *settings = "";

    assert(w->further <= MOST_FURTHER);
    for (int i = 0; i < w->further; i++)
        settings = FORMAT(w, "%s parallel.axes.%s=1", settings, FURTHER_AXES[i]);
    return settings;
}

/* Gives the settings, and the number of meshes. */
static const char *draw_meshes(struct writer *w, int ranks, int *pp)
{
    const char *meshes = "";

    w->further = draw_int(w->f, 0, MOST_FURTHER + 1);
    w->further = MIN(w->further, MOST_FURTHER);
    if (!one_in(w, 3))
        return draw_grid(w, ranks, pp);
    for (*pp = 0; ranks > 0; ++*pp) {
        int size = draw_int(w->f, *pp < 5 ? 1 : ranks, ranks), degrees[DEGREES];

        draw_degrees(w, size, false, degrees);
        meshes = FORMAT(w, "%s{mp=%d;dp=%d;ep=%d;cp=%d;", meshes, degrees[ON_MP], degrees[ON_DP],
                        degrees[ON_EP], degrees[ON_CP]);
        for (int i = 0; i < w->further; i++)
            meshes = FORMAT(w, "%s%s=%d;", meshes, FURTHER_AXES[i], degrees[ON_FURTHER + i]);
        meshes = FORMAT(w, "%s},", meshes);
        ranks -= size;
    }
    return FORMAT(w, "%s parallel.meshes=(%s)", declare_axes(w), meshes);
}

static const char *draw_zero(const struct writer *w)
{
    int level = draw_int(w->f, 0, 3);

    if (level == 0 || one_in(w, 3))
        return FORMAT(w, "parallel.zero=%d", level);
    return FORMAT(w, "parallel.zero=%d parallel.zero_group=%s", level,
                  ONE_OF(w, "2", "2", "2", "3", "1"));
}

/* A group of the run file, or nothing. net.l0 is the embedding. */
static const char *draw_lora(const struct writer *w)
{
    if (!one_in(w, 4))
        return "";

    int rank = draw_int(w->f, 1, 3);
    const char *dropout = ONE_OF(w, "0", "0.2");
    const char *others = ONE_OF(w, "", "layers = \"net\";", "train = \"net.l0\";");
    return FORMAT(w, "lora = { rank = %d; alpha = 2; dropout = %s; %s };\n", rank, dropout, others);
}

/* The setting for the frozen layers; none where they are all heads, which cannot be quantized. */
static const char *draw_storage(const struct writer *w, const char *run_file)
{
    const char *setting = FORMAT(w, "model.storage=%s", ONE_OF(w, "auto", "bf16", "int8", "nf4"));

    return (w->frozen || strstr(run_file, "lora =")) && fixture_plan(w->f, run_file, setting, 1)
               ? setting
               : "";
}

/* Some annotations rule the all-to-all out. */
static const char *with_dispatch(const struct writer *w, const struct drawn_run *draw, int ranks)
{
    const char *exchanging = FORMAT(w, "%s parallel.dispatch=all-to-all", draw->layout);
    const char *settings = FORMAT(w, "%s %s train.exact=%s", exchanging, draw->plain_order,
                                  w->is_exact ? "true" : "false");

    return !one_in(w, 3) && fixture_plan(w->f, draw->run_file, settings, ranks)
               ? exchanging
               : FORMAT(w, "%s parallel.dispatch=gather", draw->layout);
}

struct drawn_run draw_run(struct fixture *f, int ranks, int least_batch, enum repertoire kind)
{
    struct writer writer = {.f = f,
                            .layers = "",
                            .bare_layers = "",
                            .has_ep_and_cp = kind != DRAW_PLAIN,
                            .is_exact = kind == DRAW_FOR_EXACT},
                  *w = &writer;
    int pp, batch = draw_int(f, least_batch, 9), seq_len = draw_int(f, 2, MOST_POSITIONS);
    const char *meshes = draw_meshes(w, ranks, &pp);
    int chunks = pp <= 4 ? draw_int(f, 1, 2) : 1;
    bool is_v = one_in(w, 3);
    struct drawn_run draw = {.amp = ""};

    w->is_half = one_in(w, 3);
    if (w->is_half) {
        const char *level = ONE_OF(w, "O1", "O2"), *type = ONE_OF(w, "bf16", "fp16");

        draw.amp = FORMAT(w, "amp.level=%s amp.dtype=%s", level, type);
        draw.unit_roundoff = same_text(type, "bf16") ? 0x1p-8 : 0x1p-11;
        /* The loss is held to half a rounding, which only a mean over several targets can meet. */
        seq_len = MAX(seq_len, (int)ceil_div(MOST_POSITIONS, batch));
    }

    const char *opening = "model = { layers = ({ name = \"net\"; layers = (",
               *losses = draw_layers(w);
    const char *closing = FORMAT(
        w,
        "\n%s); }); };\ndata = { train = \"tokens.u16\"; seq_len = %d; };\n"
        "train = { batch = %d; threads = 1; freeze = [%s%s]; };\n",
        losses, seq_len, batch, w->frozen ? w->frozen : "", one_in(w, 6) ? "\"net.l0\"" : "");
    const char *shares = draw_zero(w);

    shares = FORMAT(w, "%s train.micro_batches=%d", shares, draw_int(f, 1, batch));
    draw.on_one_rank = declare_axes(w);
    draw.by_samples = FORMAT(w, "parallel.dp=%d %s", ranks, shares);
    draw.layout = FORMAT(w, "%s parallel.chunks=%d %s", meshes, chunks, shares);
    draw.layout = FORMAT(w, "%s parallel.sequence=%s", draw.layout, ONE_OF(w, "false", "true"));
    draw.plain_order = is_v ? "parallel.schedule=zb-v" : "parallel.schedule=1f1b";
    draw.other_order =
        is_v ? draw.plain_order : ONE_OF(w, "parallel.schedule=gpipe", "parallel.schedule=zb-h1");
    draw.other_order = FORMAT(w, "%s parallel.recompute=%s", draw.other_order,
                              ONE_OF(w, "[]", "[\"*\"]", "[\"net\"]", "[\"net.l*\"]"));
    closing = FORMAT(w, "%s%s", closing, draw_lora(w));
    draw.uses_muon = one_in(w, 3);
    closing =
        FORMAT(w, "%soptimizer = { type = \"%s\"; };\n", closing, draw.uses_muon ? "muon" : "sgd");
    draw.run_file = FORMAT(w, "%s%s%s", opening, w->layers, closing);
    draw.bare_run_file = FORMAT(w, "%s%s%s", opening, w->bare_layers, closing);
    draw.storage = draw_storage(w, draw.bare_run_file);
    if (w->has_experts)
        draw.layout = with_dispatch(w, &draw, ranks);
    return draw;
}

int draw_adapters(struct job *job, struct error *err)
{
    EACH (parameter, job->plan->graph->parameters)
        if (parameter->owner->adapts)
            parameter->init_bound = 0.5;
    return job->model.adapter ? weights_initialise(&job->executor, job->config->train.seed, 1,
                                                   &job->originals, err)
                              : 0;
}
