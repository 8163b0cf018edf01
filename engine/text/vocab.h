/* A vocabulary as flat tables. Tokens are kept as the bytes that they stand for, whatever the file's
 * spelling, and a merge as the token that it makes and the place of the join. Markers are not in the index,
 * so no look-up of text can find one. */
#ifndef SLM_TEXT_VOCAB_H
#define SLM_TEXT_VOCAB_H

#include "base/arena.h"
#include "format/gguf.h"
#include "text/token_kind.h"

#define VOCAB_MAX_TOKENS (1u << 20)
#define VOCAB_MAX_MERGES ((1u << 22) - 1)
#define VOCAB_MAX_TOKEN_BYTES 1024
/* Above every rank that a pair can have. */
#define VOCAB_NO_MERGE (UINT32_MAX - 1)
/* U+2581, which stands for a space in the character models. */
#define VOCAB_SPACE_SIGN "\xE2\x96\x81"

enum vocab_model {
    VOCAB_BYTE_MERGES, /* "gpt2": listed merges of bytes */
    VOCAB_CHAR_MERGES, /* "gemma4": listed merges of characters */
    VOCAB_CHAR_SCORES, /* "llama": characters join into the token with the highest score */
};

struct vocab_merge {
    uint32_t next : 22;       /* 1 + the rank of another merge that makes the same token, or 0 */
    uint32_t left_bytes : 10; /* where the halves join */
};

struct vocab {
    enum vocab_model model;
    uint32_t n_tokens, n_slots;
    size_t max_token_bytes;
    int32_t bos_id;    /* or -1 */
    char *text;        /* of all tokens, end to end */
    uint32_t *offsets; /* [n_tokens + 1], into text */
    uint8_t *kinds;    /* [n_tokens], enum token_kind */
    uint8_t *flags;    /* [n_tokens], enum token_flag */
    uint32_t *slots;   /* [n_slots]: the index from text to id */
    uint32_t *ranks;   /* [n_tokens]: its score as a rank; or 1 + the rank of a merge that makes it */
    struct vocab_merge *merges; /* by rank */
    int32_t byte_ids[256];      /* the token for a lone byte, or -1 */
    uint64_t seed;              /* of the hash, so that a file cannot be built to collide */
    struct arena arena;
};

/* `vocab` starts zeroed, and is closed by the caller after a failure too. */
int vocab_open(struct vocab *vocab, const struct gguf *file, enum vocab_model model, struct error *err);
void vocab_close(struct vocab *vocab);

static inline struct slice vocab_text(const struct vocab *vocab, int32_t id)
{
    return (struct slice){ vocab->text + vocab->offsets[id], vocab->offsets[id + 1] - vocab->offsets[id] };
}

/* The normal token or added word with this text, or -1. */
int32_t vocab_find(const struct vocab *vocab, struct slice text);
/* When the halves of `pair` are joined, lower ranks first; or VOCAB_NO_MERGE. */
uint32_t vocab_rank(const struct vocab *vocab, struct slice pair, size_t left_bytes);
/* Copies text, turning each VOCAB_SPACE_SIGN into a space, and returns the new length. */
size_t vocab_unsign_spaces(struct slice text, char *out);

#endif
