/* Tables over the vocabulary, and tokens for exact bytes. */
#include "schema/token_table.h"

#include <assert.h>

#include "base/utf8.h"

void token_table_lay_out(struct token_table *tokens, struct tokenizer *tokenizer, uint32_t n_vocab,
                         struct arena *arena)
{
    tokens->tokenizer = tokenizer;
    tokens->n_vocab = n_vocab;
    tokens->heads = arena_take(arena, n_vocab * sizeof *tokens->heads);
    tokens->plain_lengths = arena_take(arena, n_vocab);
    tokens->text = arena_take(arena, TOKEN_TABLE_MAX_TEXT_BYTES);
    tokens->encoded.ids = arena_take(arena, TOKEN_TABLE_MAX_TEXT_BYTES * sizeof(int32_t));
    tokens->encoded.capacity = TOKEN_TABLE_MAX_TEXT_BYTES;
}

struct slice token_table_piece(const struct token_table *tokens, int32_t id)
{
    struct slice piece;
    piece.text = tokenizer_piece(tokens->tokenizer, id, &piece.n_bytes);
    return piece;
}

static uint8_t plain_length(struct slice piece)
{
    size_t n_characters = 0;
    for (size_t i = 0; i < piece.n_bytes; i++) {
        uint8_t byte = piece.text[i];
        if (byte < ' ' || byte == '"' || byte == '\\')
            return TOKEN_TABLE_NOT_PLAIN;
        n_characters += (byte & 0xc0) != 0x80;
    }
    bool is_plain =
        n_characters < TOKEN_TABLE_NOT_PLAIN && utf8_valid_bytes(piece.text, piece.n_bytes) == piece.n_bytes;
    return is_plain ? n_characters : TOKEN_TABLE_NOT_PLAIN;
}

void token_table_fill(struct token_table *tokens)
{
    if (tokens->is_filled)
        return;
    for (int32_t id = 0; id < (int32_t)tokens->n_vocab; id++) {
        struct slice piece = token_table_piece(tokens, id);
        bool is_end = tokenizer_is_end(tokens->tokenizer, id);
        if (is_end && tokens->n_ends < TOKEN_TABLE_MAX_ENDS)
            tokens->ends[tokens->n_ends++] = id;
        bool is_text = piece.n_bytes > 0 && !is_end && !tokenizer_is_marker(tokens->tokenizer, id);
        const uint8_t *bytes = (const uint8_t *)piece.text;
        tokens->heads[id] = is_text ? bytes[0] << 8 | (piece.n_bytes > 1 ? bytes[1] : 0) : 0;
        tokens->plain_lengths[id] = is_text ? plain_length(piece) : TOKEN_TABLE_NOT_PLAIN;
    }
    tokens->is_filled = true;
}

/* A tokenizer may normalize a text, or drop bytes, and then its tokens would say something else. */
static bool encode_exactly(struct token_table *tokens, struct slice text)
{
    struct token_list *list = &tokens->encoded;
    size_t first = list->n_ids;
    struct error ignored;
    bool is_exact = tokenizer_encode(tokens->tokenizer, text.text, text.n_bytes, ENCODE_CONTINUATION, list,
                                     &ignored) == 0 &&
                    list->n_ids - first <= text.n_bytes;
    for (size_t i = first; is_exact && i < list->n_ids; i++) {
        struct slice piece = token_table_piece(tokens, list->ids[i]);
        is_exact = (uint32_t)list->ids[i] < tokens->n_vocab && piece.n_bytes <= text.n_bytes &&
                   memcmp(piece.text, text.text, piece.n_bytes) == 0;
        text = slice_from(text, is_exact ? piece.n_bytes : 0);
    }
    if (is_exact && text.n_bytes == 0)
        return true;
    list->n_ids = first;
    return false;
}

static bool encode_bytewise(struct token_table *tokens, struct slice text)
{
    for (size_t i = 0; i < text.n_bytes; i++) {
        int32_t id = tokenizer_byte_token(tokens->tokenizer, text.text[i]);
        if ((uint32_t)id >= tokens->n_vocab)
            return false;
        token_list_add(&tokens->encoded, id);
    }
    return true;
}

bool token_table_encode(struct token_table *tokens, struct slice first, struct slice second)
{
    assert(first.n_bytes + second.n_bytes <= TOKEN_TABLE_MAX_TEXT_BYTES);
    memcpy(tokens->text, first.text, first.n_bytes);
    memcpy(tokens->text + first.n_bytes, second.text, second.n_bytes);
    tokens->encoded.n_ids = 0;
    /* The text may start or end inside a character. */
    for (struct slice rest = { tokens->text, first.n_bytes + second.n_bytes }; rest.n_bytes > 0;) {
        size_t n_valid = utf8_valid_bytes(rest.text, rest.n_bytes);
        struct slice run = { rest.text, n_valid > 0 ? n_valid : 1 };
        if (!(n_valid > 0 && encode_exactly(tokens, run)) && !encode_bytewise(tokens, run))
            return false;
        rest = slice_from(rest, run.n_bytes);
    }
    return true;
}
