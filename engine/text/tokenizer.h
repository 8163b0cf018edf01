/* Text to token ids and back, from the vocabulary of a GGUF file. */
#ifndef SLM_TEXT_TOKENIZER_H
#define SLM_TEXT_TOKENIZER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"
#include "format/gguf.h"

/* Ids go into the caller's buffer. Counting goes on past its end, so that an error can say how many. */
struct token_list {
    int32_t *ids;
    size_t capacity;
    size_t n_ids; /* may exceed capacity */
};

static inline void token_list_add(struct token_list *list, int32_t id)
{
    if (list->n_ids < list->capacity)
        list->ids[list->n_ids] = id;
    list->n_ids++;
}

/* Room beyond max_text_bytes, for the words that a chat format puts around a message. */
#define TOKENIZER_SLACK_BYTES 1024

enum encode_mode {
    ENCODE_TEXT,        /* no marker can come out, whatever the text */
    ENCODE_MARKERS,     /* the text of a marker becomes that marker */
    ENCODE_CONTINUATION /* as ENCODE_TEXT, for the middle of a text: no space is put before it */
};

struct tokenizer;

/* Copies what it needs: `file` may be closed afterwards. Reserves the working memory for texts of
 * max_text_bytes, so that encoding allocates nothing. */
int tokenizer_open(struct tokenizer **out, const struct gguf *file, size_t max_text_bytes, struct error *err);
void tokenizer_close(struct tokenizer *tokenizer);
/* For the memory plan: the tables, and the working memory for the worst text of max_text_bytes. */
uint64_t tokenizer_bytes(const struct tokenizer *tokenizer);

/* Appends to `list` and adds no BOS. Fails on invalid UTF-8 and on too long a text. One thread at a time. */
int tokenizer_encode(struct tokenizer *tokenizer, const char *text, size_t n_bytes, enum encode_mode mode,
                     struct token_list *list, struct error *err);

uint32_t tokenizer_vocab_size(const struct tokenizer *tokenizer);
/* Without the unused tokens that pad the end of a vocabulary. */
uint32_t tokenizer_used_size(const struct tokenizer *tokenizer);
/* The bytes that a token adds to an answer: none for a control token, perhaps part of a character. */
const char *tokenizer_piece(const struct tokenizer *tokenizer, int32_t id, size_t *n_bytes);
/* The same, but a control token is spelled out too. */
struct slice tokenizer_text(const struct tokenizer *tokenizer, int32_t id);
size_t tokenizer_max_piece_bytes(const struct tokenizer *tokenizer);
/* The token for a lone byte, or -1. */
int32_t tokenizer_byte_token(const struct tokenizer *tokenizer, char byte);
bool tokenizer_is_marker(const struct tokenizer *tokenizer, int32_t id);
/* The marker with exactly this text, or -1. A marker is a token that ENCODE_TEXT never gives. */
int32_t tokenizer_find_marker(const struct tokenizer *tokenizer, const char *text);
/* The longest marker that `text` starts with, and its length; or -1. */
int32_t tokenizer_match_marker(const struct tokenizer *tokenizer, struct slice text, size_t *n_bytes);
/* Whether this added token swallows the white space after it, or that before. */
bool tokenizer_strips_after(const struct tokenizer *tokenizer, int32_t id);
bool tokenizer_strips_before(const struct tokenizer *tokenizer, int32_t id);
/* The longest text that tokenizer_encode takes: max_text_bytes and TOKENIZER_SLACK_BYTES. */
size_t tokenizer_capacity_bytes(const struct tokenizer *tokenizer);
/* What a raw prompt starts with, or -1 if the model takes no BOS. */
int32_t tokenizer_bos(const struct tokenizer *tokenizer);
/* Whether the token ends generation. */
bool tokenizer_is_end(const struct tokenizer *tokenizer, int32_t id);
void tokenizer_add_end(struct tokenizer *tokenizer, int32_t id);
/* Whether encoding puts a space before the text, so that a reply's first space is to be dropped. */
bool tokenizer_adds_space(const struct tokenizer *tokenizer);

#endif
