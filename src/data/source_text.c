/* source_text.c: finds the ids of a file of text or rows. */
#include "data/source_text.h"

#include <unistd.h>

#include "corpus/corpus.h"
#include "corpus/text_file.h"

int source_open_text(struct arena *arena, struct data_file *file, struct corpus *corpus,
                     struct error *err)
{
    int64_t done = corpus->progress->done;
    struct text_file text;

    TRY(text_file_open(file->path, file->named_at, &text, err));
    close(text.fd);
    if (file->format == FORMAT_TEXT && corpus->recipe.tokenizer->kind == TOKENIZER_BYTES &&
        text.encoding.unit == 1) { /* it is its own token file */
        file->layout = (struct token_layout){text.at, text.size - text.at, 1};
    } else {
        const struct cache_header *header = &file->cached.header;

        TRY(cache_get(arena, corpus, file->path, file->named_at, file->format, &file->cached, err));
        file->layout = (struct token_layout){sizeof *header, header->tokens, (int)header->width};
    }
    corpus->progress->done = done + (1 + TOKENIZING_WORK) * text.size;
    return 0;
}
