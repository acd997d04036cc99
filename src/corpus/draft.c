/* draft.c: buffered writes, with errors that name the path. */
#include "corpus/draft.h"

#include <unistd.h>

#include "os/file.h"

int draft_open(struct draft *draft, const char *path, struct error *err)
{
    *draft = (struct draft){.path = path, .stream = fopen(path, "w+e")};
    return draft->stream ? 0 : FAIL_SYSTEM(err, "write", draft->path);
}

int draft_write(struct draft *draft, const void *data, int64_t bytes, struct error *err)
{
    return fwrite(data, 1, (size_t)bytes, draft->stream) == (size_t)bytes
               ? 0
               : FAIL_SYSTEM(err, "write", draft->path);
}

int draft_write_ids(struct draft *draft, const int32_t *ids, int count, int width,
                    struct error *err)
{
    enum { RUN = 16384 };
    char packed[(RUN + 1) * sizeof *ids];

    for (int done = 0; done < count; done += RUN) {
        int64_t run = MIN(RUN, count - done);

        for (int64_t i = 0; i < run; i++) /* each overwrites the high bytes of the one before */
            memcpy(packed + i * width, &ids[done + i], sizeof *ids);
        TRY(draft_write(draft, packed, run * width, err));
    }
    return 0;
}

int draft_read_at(struct draft *draft, void *data, int64_t bytes, int64_t offset, struct error *err)
{
    if (fflush(draft->stream) != 0)
        return FAIL_SYSTEM(err, "write", draft->path);
    return file_read_at(fileno(draft->stream), draft->path, data, bytes, offset, err);
}

int draft_finish(struct draft *draft, const void *header, int64_t bytes, struct error *err)
{
    if (fseek(draft->stream, 0, SEEK_SET) != 0)
        return FAIL_SYSTEM(err, "write", draft->path);
    TRY(draft_write(draft, header, bytes, err));
    if (fflush(draft->stream) != 0 || fsync(fileno(draft->stream)) != 0)
        return FAIL_SYSTEM(err, "write", draft->path);
    return 0;
}

void draft_close(struct draft *draft)
{
    if (draft->stream)
        fclose(draft->stream);
    draft->stream = NULL;
}

void draft_discard(struct draft *draft)
{
    if (draft->stream)
        unlink(draft->path);
    draft_close(draft);
}
