/* source_text.c: finds the ids of a file of text or rows. */
#include "sources/source_text.h"

#include "corpus/corpus.h"
#include "os/file.h"
#include "readers/text_file.h"

/* With the bytes tokenizer, plain UTF-8 is its own token file. Else the layout is left zero. */
static int look_at_text(struct data_file *file, const struct tokenizer *tokenizer,
                        struct error *err)
{
    struct text_file text;
    int status = text_file_open(file->path, file->named_at, FORMAT_TEXT, &text, err);

    file->is_compressed = text.bytes.compression != NULL;
    if (tokenizer->kind == TOKENIZER_BYTES && !text.encoding.name && !file->is_compressed)
        file->layout = (struct token_layout){.offset = text.encoding.mark_bytes,
                                             .count = text.bytes.size - text.encoding.mark_bytes,
                                             .width = 1};
    text_file_close(&text);
    return status;
}

int source_open_text(struct arena *arena, struct data_file *file, struct corpus *corpus,
                     struct error *err)
{
    int64_t done = corpus->progress->done;

    if (file->format == FORMAT_TEXT)
        TRY(look_at_text(file, corpus->recipe.tokenizer, err));
    if (!file->layout.width) {
        TRY(cache_get(arena, corpus, file->path, file->named_at, file->format, &file->cached, err));
        file->layout = cached_layout(&file->cached.header);
    }
    corpus->progress->done = done + (1 + TOKENIZING_WORK) * path_stamp(file->path).bytes;
    return 0;
}
