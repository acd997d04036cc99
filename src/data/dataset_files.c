/* dataset_files.c: keeps a job to the files that it opened, whatever becomes of their paths. */
#include <sys/resource.h>
#include <xxhash.h>

#include "data/dataset_steps.h"

/* Of the files' bytes, which each rank reads once more at the start. */
static const int64_t MOST_PINNED_WHOLE = 256 * MIB;
/* The rest of the descriptors are left to MPI, and to checkpoints. */
enum { HELD_SHARE_OF_DESCRIPTORS = 4 };

int dataset_pin(struct arena *arena, struct dataset *dataset, struct error *err)
{
    int64_t budget = MOST_PINNED_WHOLE;

    EACH (file, dataset->files) {
        const char *cached = file->cached.path;

        file->stored = NEW(arena, struct pinned_file);
        TRY(pin_take(cached ? cached : file->path, cached ? path_stamp(cached) : file->stamp,
                     &budget, file->stored, err));
    }
    return 0;
}

uint64_t dataset_checksum(const struct dataset *dataset)
{
    uint64_t total = 0;

    EACH (file, dataset->files) {
        uint64_t own = file->cached.path ? file->cached.header.checksum : file->stored->checksum;

        total = XXH3_64bits_withSeed(&own, sizeof own, total);
    }
    return total;
}

int dataset_fingerprint(struct dataset *dataset, struct error *err)
{
    for (int i = 0; i < dataset->train.count; i++)
        TRY(source_fingerprint(&dataset->train.at[i], err));
    for (int i = 0; i < dataset->valid.count; i++)
        if (dataset->holds_out)
            dataset->valid.at[i].fingerprint = dataset->train.at[i].fingerprint;
        else
            TRY(source_fingerprint(&dataset->valid.at[i], err));
    return 0;
}

int dataset_hold(const struct dataset *dataset, struct error *err)
{
    struct rlimit descriptors = {0};

    getrlimit(RLIMIT_NOFILE, &descriptors);
    EACH (file, dataset->files)
        if ((rlim_t)file_index < descriptors.rlim_cur / HELD_SHARE_OF_DESCRIPTORS)
            TRY(pin_hold(file->stored, err));
    return 0;
}

void dataset_release(const struct dataset *dataset)
{
    EACH (file, dataset->files)
        if (file->stored)
            pin_release(file->stored);
}

const char *dataset_first_replaced(const struct dataset *dataset)
{
    EACH (file, dataset->files) {
        struct file_stamp now = path_stamp(file->path);

        if (now.inode != file->stamp.inode || now.bytes != file->stamp.bytes)
            return file->path;
    }
    return NULL;
}
