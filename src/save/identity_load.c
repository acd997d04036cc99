/* identity_load.c: files go by their contents. A run folder's newest checkpoint changes, so it is
 * the same if it is at the same place, or still has the checkpoint that was loaded. */
#include "save/identity_load.h"

#include <xxhash.h>

#include "checkpoint/run_folder.h"
#include "job/identity.h"
#include "os/file.h"
#include "weights/hf_folder.h"
#include "weights/peft_folder.h"

/* Those of a checkpoint, of a PEFT folder, of a Hugging Face folder even if a run has since been
 * saved in it, or the one file. None for a run folder. */
static name_list files_of(struct arena *arena, const char *path)
{
    const char *manifest = path_join(arena, path, "manifest.json");
    name_list files = {0};

    if (path_exists(manifest)) {
        PUSH(arena, files, manifest);
    } else if (is_peft_folder(path) && path_exists(path_join(arena, path, PEFT_WEIGHTS))) {
        PUSH(arena, files, path_join(arena, path, PEFT_CONFIG));
        PUSH(arena, files, path_join(arena, path, PEFT_WEIGHTS));
    } else if (path_exists(path_join(arena, path, HF_CONFIG))) {
        name_list names = folder_list(arena, path);

        EACH (name, names)
            if (ends_with(name, ".safetensors"))
                PUSH(arena, files, path_join(arena, path, name));
    } else if (path_exists(path) && !path_is_folder(path)) {
        PUSH(arena, files, path);
    }
    return files;
}

/* *text is empty if the path has no such files. */
static int contents_text(struct arena *arena, const char *path, const char **text,
                         struct error *err)
{
    name_list files = files_of(arena, path);
    uint64_t fingerprint = 0;

    EACH (file, files)
        TRY(file_fingerprint(file, MAX(FINGERPRINT_BLOCKS / files.count, 16), &fingerprint, err));
    *text = files.count ? identity_checksum_text(arena, fingerprint) : "";
    return 0;
}

/* Whether the path is the checkpoint that the run started from, or a run folder that has it. */
static bool has_checkpoint(struct arena *arena, const char *path, struct load_identity saved)
{
    name_list folders = {0};
    struct error unreadable;
    step_list steps = {0};
    bool found = false;

    PUSH(arena, folders, path);
    run_checkpoints(arena, path, &steps, &unreadable);
    EACH (step, steps)
        PUSH(arena, folders, checkpoint_path(arena, path, step));
    for (int i = 0; !found && i < folders.count; i++) {
        struct arena scratch = {0};
        struct manifest manifest;
        const char *text;
        bool too_new;

        found = manifest_read(&scratch, folders.at[i], &manifest, &too_new, &unreadable) == 0 &&
                (files_checksum(&manifest) == saved.origin.weights ||
                 (contents_text(&scratch, folders.at[i], &text, &unreadable) == 0 &&
                  same_text(text, saved.text)));
        arena_free(&scratch);
    }
    return found;
}

/* Before format 3 a run folder was saved by its name alone, which may be from another working
 * directory. If it leads nowhere from this one, its last part has to do. */
static bool is_named(struct arena *arena, const struct setting *load, const char *real,
                     const char *saved_text)
{
    struct setting *group;
    struct error no_name;

    if (setting_parse(arena, arena_printf(arena, "name = %s;", saved_text), "", &group, &no_name) ||
        group->items.count != 1 || group->items.at[0]->type != SETTING_TEXT)
        return false;

    char *name = arena_strdup(arena, group->items.at[0]->text);
    const char *beside_setting = path_resolved(arena, path_join(arena, load->folder, name));
    const char *from_here = path_resolved(arena, name);
    if (*beside_setting || *from_here)
        return same_text(beside_setting, real) || same_text(from_here, real);
    while (ends_with(name, "/"))
        name[strlen(name) - 1] = '\0';
    return same_text(path_name(name), path_name(real));
}

struct load {
    const struct setting *setting;
    const char *real;     /* the path, resolved */
    const char *contents; /* contents_text */
    bool is_run_folder;   /* with a checkpoint */
    bool is_gone;
    bool is_in_own_run; /* whose checkpoints --fresh has moved aside, and saves replace */
};

static bool is_unchanged(struct arena *arena, const struct load *load, struct load_identity now,
                         struct load_identity saved)
{
    if (same_text(saved.text, "none"))
        return false;
    if (load->is_gone || same_text(saved.text, now.text) || same_text(saved.text, load->contents))
        return true;
    if ((load->is_run_folder || load->is_in_own_run) && saved.origin.path == now.origin.path)
        return true;
    if (load->is_run_folder && !saved.origin.path &&
        is_named(arena, load->setting, load->real, saved.text))
        return true;
    return has_checkpoint(arena, load->real, saved);
}

int identity_of_load(struct arena *arena, const struct setting *model_load, const char *run,
                     const struct stored_weights *loaded, const struct manifest *saved,
                     struct load_identity *identity, struct error *err)
{
    struct load load = {.setting = model_load};
    const char *path = "";
    struct error unreadable;
    step_list steps;

    *identity = (struct load_identity){.text = "none"};
    if (load.setting)
        TRY(setting_path(arena, load.setting, &path, err));
    if (!*path)
        return 0;
    TRY(contents_text(arena, path, &load.contents, err));
    load.real = path_resolved(arena, path);
    load.is_run_folder = run_checkpoints(arena, path, &steps, &unreadable) == 0 && steps.count > 0;
    load.is_gone = !*load.contents && !load.is_run_folder;
    load.is_in_own_run = path_is_folder(path) && starts_with(path_name(load.real), "step-") &&
                         same_text(path_folder(arena, load.real), path_resolved(arena, run));
    identity->text =
        *load.contents && !load.is_run_folder ? load.contents : setting_format(arena, load.setting);
    identity->origin.path = *load.real ? XXH3_64bits(load.real, strlen(load.real)) : 0;
    if (loaded && loaded->is_checkpoint)
        identity->origin.weights = files_checksum(&loaded->manifest);

    const char *saved_text = saved ? table_find(saved->identity, "model.load") : NULL;
    if (!saved_text ||
        !is_unchanged(arena, &load, *identity, (struct load_identity){saved_text, saved->origin}))
        return 0;
    identity->text = saved_text;
    identity->origin.weights = saved->origin.weights;
    if (load.is_gone)
        identity->origin.path = saved->origin.path;
    return 0;
}

int identity_of_adapter(struct arena *arena, const struct setting *lora_load,
                        const struct manifest *saved, const char **text, struct error *err)
{
    const char *before = saved ? table_find(saved->identity, "lora.load") : NULL, *path;

    *text = "none";
    if (!lora_load)
        return 0;
    TRY(setting_path(arena, lora_load, &path, err));
    TRY(contents_text(arena, path, text, err));
    if (!**text && before && !same_text(before, "none"))
        *text = before;
    return 0;
}
