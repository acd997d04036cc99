/* stored_configured.c: the weights that model.load, lora.load and model.fresh give together. */
#include "os/file.h"
#include "weights/base.h"
#include "weights/hf_folder.h"
#include "weights/peft_folder.h"
#include "weights/stored.h"

static int open_with_adapter(struct arena *arena, const struct config *config, const char *path,
                             struct stored_weights *weights, struct error *err)
{
    const char *adapter;

    TRY(setting_path(arena, config->lora.load, &adapter, err));
    if (!*path)
        return FAIL(err, config->lora.load->loc,
                    "lora.load needs the model that it adapts; name that in model.load");
    if (!path_exists(path_join(arena, adapter, PEFT_CONFIG)))
        return FAIL(err, config->lora.load->loc,
                    "lora.load: %s %s; name a PEFT folder, or put a LoRA run in model.load",
                    adapter, path_exists(adapter) ? "has no " PEFT_CONFIG : "does not exist");
    return peft_folder_open(arena, adapter, path, config->model.load->loc, weights, err);
}

static int open_for_run(struct arena *arena, struct comm *comm, const struct config *config,
                        const char *path, const char *base, struct stored_weights *weights,
                        struct error *err)
{
    if (config->lora.load)
        return open_with_adapter(arena, config, base ? base : path, weights, err);
    TRY(weights_open_together(arena, comm, path, base, config->model.load->loc, weights, err));
    if (!config->lora.rank)
        return 0;
    if (weights->adapter)
        return FAIL(err, config_loc(config, "lora.rank"),
                    "%s has an adapter already; to go on training that, remove the lora keys, or "
                    "for a new one, merge it with apt-train export",
                    path);
    return base_adopt(arena, weights, err);
}

/* A stored tensor that a pattern covers is left out whatever its shape, or its use. */
static int drop_fresh(struct arena *arena, setting_list patterns, struct pieces *pieces,
                      struct error *err)
{
    EACH (pattern, patterns) {
        stored_list kept = {0};
        const char *text;

        TRY(setting_text(pattern, &text, err));
        EACH (piece, pieces->sorted)
            if (starts_with(piece.name, CARRIED) ||
                !pattern_covers(text, untwinned_name(arena, piece.name)))
                PUSH(arena, kept, piece);
        pieces->sorted = kept;
    }
    return 0;
}

int weights_open_configured(struct arena *arena, struct comm *comm, const struct config *config,
                            const char *base, struct stored_weights **weights, struct error *err)
{
    const char *path = "";

    *weights = NULL;
    if (config->model.load)
        TRY(setting_path(arena, config->model.load, &path, err));
    if (!*path && base)
        return FAIL(err, NOWHERE, "--base has no effect, as nothing is loaded; set model.load");
    if (!*path && !config->lora.load)
        return 0;
    *weights = NEW(arena, struct stored_weights);
    TRY(open_for_run(arena, comm, config, path, base, *weights, err));
    return drop_fresh(arena, config->model.fresh, &(*weights)->pieces, err);
}
