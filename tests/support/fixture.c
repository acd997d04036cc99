/* fixture.c: shared by the unit tests and the random-layout test. */
#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "job/job_inputs.h"
#include "os/file.h"

void fixture_open(struct fixture *f)
{
    const char *temporary = getenv("TMPDIR");
    char *folder;

    *f = (struct fixture){0};
    if (asprintf(&folder, "%s/apt-train-test-XXXXXX", temporary ? temporary : "/tmp") < 0 ||
        !mkdtemp(folder))
        abort();
    f->folder = folder;
    setenv("APT_TRAIN_CACHE", folder, 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1); /* tests look straight at tensors */
}

void fixture_reset(struct fixture *f)
{
    EACH (job, f->jobs)
        job_close(job);
    arena_free(&f->arena);
    *f = (struct fixture){.folder = f->folder};
}

void fixture_close(struct fixture *f)
{
    fixture_reset(f);
    folder_remove(f->folder, &f->err);
    free((char *)f->folder);
}

const char *fixture_write(struct fixture *f, const char *name, const void *data, int64_t bytes)
{
    const char *path = path_join(&f->arena, f->folder, name);
    FILE *file = fopen(path, "wb");

    if (!file || fwrite(data, 1, (size_t)bytes, file) != (size_t)bytes || fclose(file) != 0)
        abort();
    return path;
}

void fixture_write_tokens(struct fixture *f, int count, int vocab)
{
    uint16_t *ids = NEW_ARRAY(&f->arena, uint16_t, count);

    for (int i = 0; i < count; i++)
        ids[i] = (uint16_t)draw_int(f, 0, vocab - 1);
    fixture_write(f, "tokens.u16", ids, count * (int64_t)sizeof *ids);
}

static uint32_t draw_word(struct fixture *f)
{
    uint32_t word;

    random_words((struct random_stream){0}, (int64_t)f->draws++, 1, &word);
    return word;
}

int draw_int(struct fixture *f, int lowest, int highest)
{
    return lowest + (int)(draw_word(f) % (uint32_t)(highest - lowest + 1));
}

float draw_real(struct fixture *f)
{
    return (float)(draw_word(f) >> 8) * 0x1p-23F - 1;
}

struct config *fixture_config(struct fixture *f, const char *text, const char *settings)
{
    struct config *config = NEW(&f->arena, struct config);
    const char *path = fixture_write(f, "run.cfg", text, (int64_t)strlen(text));
    char *words = arena_strdup(&f->arena, settings);
    name_list overrides = {0};

    for (char *word; (word = strsep(&words, " "));)
        if (*word)
            PUSH(&f->arena, overrides, word);
    return config_load(&f->arena, path, overrides, config, &f->err) == 0 ? config : NULL;
}

struct plan *fixture_plan(struct fixture *f, const char *text, const char *settings, int ranks)
{
    struct config *config = fixture_config(f, text, settings);
    struct model_source model;
    struct dataset data;
    struct plan *plan = NULL;

    if (!config || model_source_read(&f->arena, config, &model, &f->err) != 0 ||
        dataset_describe(&f->arena, config, NULL, &data, &f->err) != 0 ||
        weights_settle_adapter(&f->arena, config, NULL, &data.spec, &model, &f->err) != 0)
        return NULL;

    struct plan_request request = {.config = config,
                                   .model = &model,
                                   .data = &data.spec,
                                   .purpose = PURPOSE_TRAIN,
                                   .ranks = ranks,
                                   .memory_limit = config->train.memory};
    return plan_make(&f->arena, &request, &plan, &f->err) == 0 ? plan : NULL;
}

struct job *fixture_job(struct fixture *f, const char *text, const char *settings,
                        struct comm *comm)
{
    struct job *job = NEW(&f->arena, struct job);

    *job = (struct job){.arena = &f->arena,
                        .comm = comm ? comm : comm_alone(&f->arena),
                        .config = fixture_config(f, text, settings)};
    PUSH(&f->arena, f->jobs, job);
    if (!job->config || job_read_from(job, NULL, &f->err) != 0 ||
        job_compile(job, PURPOSE_TRAIN, &f->err) != 0 || job_start(job, &f->err) != 0)
        return NULL;
    memset(job->memory, 0xff, (size_t)job->memplan->total_bytes);
    EACH (parameter, job->plan->graph->parameters)
        EACH (state, parameter->state) {
            struct tensor piece = executor_tensor(&job->executor, state);

            memset(piece.data, 0, (size_t)tensor_bytes(&piece));
        }
    if (weights_initialise(&job->executor, job->config->train.seed, 1, &job->originals, &f->err) !=
        0)
        return NULL;
    return job;
}
