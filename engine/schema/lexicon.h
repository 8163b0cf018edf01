/* The vocabulary as the constraint sees it: which tokens are plain text, and the tokens for a given text. */
#ifndef SLM_SCHEMA_LEXICON_H
#define SLM_SCHEMA_LEXICON_H

#include "base/arena.h"
#include "schema/schema.h"
#include "text/tokenizer.h"

/* The shortest end of an answer, and the few bytes around it. */
#define LEXICON_MAX_REST_BYTES (SCHEMA_MAX_SHORTEST_BYTES + 64)
#define LEXICON_MAX_TEXT_BYTES (LEXICON_MAX_REST_BYTES + SCHEMA_MAX_LITERAL_BYTES)
#define LEXICON_MAX_ENDS 16
#define LEXICON_NOT_PLAIN 255

struct lexicon {
    struct tokenizer *tokenizer;
    uint32_t n_vocab;
    bool is_filled;
    /* [n_vocab]: a token's first byte << 8 | its second, or 0 if it is no text. */
    uint16_t *heads;
    /* [n_vocab]: how many whole characters it has, if a JSON string takes all as they are. */
    uint8_t *plain_lengths;
    int32_t ends[LEXICON_MAX_ENDS];
    size_t n_ends;

    char *text;              /* that was spelled last */
    struct token_list spelt; /* and its tokens */
};

/* Takes the buffers from `arena`. */
void lexicon_lay_out(struct lexicon *lexicon, struct tokenizer *tokenizer, uint32_t n_vocab,
                     struct arena *arena);
/* Makes heads, plain_lengths and ends, unless that was done. Until then they take no memory. */
void lexicon_fill(struct lexicon *lexicon);
struct slice lexicon_piece(const struct lexicon *lexicon, int32_t id);
/* Sets `spelt` to tokens for exactly these bytes, as the tokenizer would cut them and never more than there
 * are bytes. False if the vocabulary lacks a byte. */
bool lexicon_spell(struct lexicon *lexicon, struct slice first, struct slice second);

#endif
