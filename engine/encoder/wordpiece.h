/* BERT's tokenizer, with the ids of the `tokenizers` library. Markers in a text stay text. */
#ifndef SLM_ENCODER_WORDPIECE_H
#define SLM_ENCODER_WORDPIECE_H

#include "base/slice.h"
#include "format/gguf.h"

/* In a GGUF file, a token that starts a word has this before it, and one that goes on with a word has not. */
#define WORDPIECE_START "\xE2\x96\x81"
#define WORDPIECE_MAX_TOKENS (1u << 20)
#define WORDPIECE_MAX_WORD 100 /* characters; a longer word is unknown */

struct wordpiece {
    uint32_t n_tokens, cls_id, sep_id, unknown_id;
    bool lowers_case, strips_accents;
    char *texts;       /* of all tokens, end to end */
    uint32_t *offsets; /* [n_tokens + 1], into texts */
    uint32_t *slots;   /* a hash table of id + 1 */
    size_t n_slots, longest_bytes;
    size_t n_bytes; /* of all this */
};

/* Fills a zeroed struct, which is to be closed whatever the outcome. It borrows nothing from the file. */
int wordpiece_open(struct wordpiece *vocab, const struct gguf *file, struct error *err);
void wordpiece_close(struct wordpiece *vocab);
/* Writes the text's first ids, without markers, and returns how many. Bytes that are not UTF-8 are dropped.
 */
size_t wordpiece_encode(const struct wordpiece *vocab, struct slice text, int32_t *ids, size_t max_ids);

#endif
