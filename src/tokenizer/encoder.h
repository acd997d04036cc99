/* encoder.h: one thread's use of a tokenizer of any kind, over many texts. */
#ifndef APT_TOKENIZER_ENCODER_H
#define APT_TOKENIZER_ENCODER_H

#include "tokenizer/bpe/bpe.h"

/* Start it with the tokenizer alone. Chars with an empty alphabet give code points. */
struct encoder {
    const struct tokenizer *tokenizer;
    struct bpe_encoder *bpe;
    int64_t failed_at; /* the byte of the text that the last error is about */
};

void encoder_close(struct encoder *encoder);

/* Appends the ids of the text alone. Errors have no place. */
int encoder_add(struct arena *arena, struct encoder *encoder, struct document text, token_list *ids,
                struct error *err);
/* The same for the rest of a text, such as a later chunk of a file or a prompt's completion. It
 * gets none of the space markers that some tokenizers put before a text. */
int encoder_add_rest(struct arena *arena, struct encoder *encoder, struct document text,
                     token_list *ids, struct error *err);
/* As encoder_add, and appends for each id the byte offset in `text` at which its token ends.
 * Offsets never fall. A marker that the tokenizer puts first has no width; stripped white space
 * belongs to the added token that strips it; a token within a run that NFC changed ends somewhere
 * in that run.
 */
int encoder_add_placed(struct arena *arena, struct encoder *encoder, struct document text,
                       token_list *ids, token_list *ends, struct error *err);
/* Appends what the tokenizer puts before a text. */
void encoder_add_before(struct arena *arena, const struct encoder *encoder, token_list *ids);
/* Removes the id at that place if the one before it is the same, and says whether it did. */
bool ids_drop_repeat(token_list *ids, int at);

/* A place soon after `from` where encoder_add of the first part and encoder_add_rest of the second
 * give the text's ids, or -1 if it shows none. */
int64_t encoder_find_cut(struct encoder *encoder, struct document text, int64_t from);

/* Gives the last error its place, in a text that starts at `start`. Always -1. */
int encoder_place_error(const struct encoder *encoder, struct document text, struct loc start,
                        struct error *err);

#endif
