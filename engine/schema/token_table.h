/* The vocabulary as the constraint sees it: which tokens are plain text, and the tokens for a given text. */
#ifndef SLM_SCHEMA_TOKEN_TABLE_H
#define SLM_SCHEMA_TOKEN_TABLE_H

#include "base/arena.h"
#include "schema/schema.h"
#include "text/tokenizer.h"

/* The shortest end of an answer, and the few bytes around it. */
#define TOKEN_TABLE_MAX_SUFFIX_BYTES (SCHEMA_MAX_SHORTEST_BYTES + 64)
#define TOKEN_TABLE_MAX_TEXT_BYTES (TOKEN_TABLE_MAX_SUFFIX_BYTES + SCHEMA_MAX_LITERAL_BYTES)
#define TOKEN_TABLE_MAX_ENDS 16
#define TOKEN_TABLE_NOT_PLAIN 255

struct token_table {
    struct tokenizer *tokenizer;
    uint32_t n_vocab;
    bool is_filled;
    /* [n_vocab]: a token's first byte << 8 | its second, or 0 if it is no text. */
    uint16_t *heads;
    /* [n_vocab]: how many whole characters it has, if a JSON string takes all as they are. */
    uint8_t *plain_lengths;
    int32_t ends[TOKEN_TABLE_MAX_ENDS];
    size_t n_ends;

    char *text;                /* that was encoded last */
    struct token_list encoded; /* and its tokens */
};

/* Takes the buffers from `arena`. */
void token_table_lay_out(struct token_table *tokens, struct tokenizer *tokenizer, uint32_t n_vocab,
                         struct arena *arena);
/* Makes heads, plain_lengths and ends, unless that was done. Until then they take no memory. */
void token_table_fill(struct token_table *tokens);
struct slice token_table_piece(const struct token_table *tokens, int32_t id);
/* Sets `encoded` to tokens for exactly these bytes, as the tokenizer would cut them and never more than there
 * are bytes. False if the vocabulary lacks a byte. */
bool token_table_encode(struct token_table *tokens, struct slice first, struct slice second);

#endif
