/* Tables over the vocabulary, and spelling. */
#include "schema/lexicon.h"

#include <assert.h>

#include "base/utf8.h"

void lexicon_lay_out(struct lexicon *lexicon, struct tokenizer *tokenizer, uint32_t n_vocab,
                     struct arena *arena)
{
    lexicon->tokenizer = tokenizer;
    lexicon->n_vocab = n_vocab;
    lexicon->heads = arena_take(arena, n_vocab * sizeof *lexicon->heads);
    lexicon->plain_lengths = arena_take(arena, n_vocab);
    lexicon->text = arena_take(arena, LEXICON_MAX_TEXT_BYTES);
    lexicon->spelt.ids = arena_take(arena, LEXICON_MAX_TEXT_BYTES * sizeof(int32_t));
    lexicon->spelt.capacity = LEXICON_MAX_TEXT_BYTES;
}

struct slice lexicon_piece(const struct lexicon *lexicon, int32_t id)
{
    struct slice piece;
    piece.text = tokenizer_piece(lexicon->tokenizer, id, &piece.n_bytes);
    return piece;
}

static uint8_t plain_length(struct slice piece)
{
    size_t n_characters = 0;
    for (size_t i = 0; i < piece.n_bytes; i++) {
        uint8_t byte = piece.text[i];
        if (byte < ' ' || byte == '"' || byte == '\\')
            return LEXICON_NOT_PLAIN;
        n_characters += (byte & 0xc0) != 0x80;
    }
    bool is_plain =
        n_characters < LEXICON_NOT_PLAIN && utf8_valid_bytes(piece.text, piece.n_bytes) == piece.n_bytes;
    return is_plain ? n_characters : LEXICON_NOT_PLAIN;
}

void lexicon_fill(struct lexicon *lexicon)
{
    if (lexicon->is_filled)
        return;
    for (int32_t id = 0; id < (int32_t)lexicon->n_vocab; id++) {
        struct slice piece = lexicon_piece(lexicon, id);
        bool is_end = tokenizer_is_end(lexicon->tokenizer, id);
        if (is_end && lexicon->n_ends < LEXICON_MAX_ENDS)
            lexicon->ends[lexicon->n_ends++] = id;
        bool is_text = piece.n_bytes > 0 && !is_end && !tokenizer_is_marker(lexicon->tokenizer, id);
        const uint8_t *bytes = (const uint8_t *)piece.text;
        lexicon->heads[id] = is_text ? bytes[0] << 8 | (piece.n_bytes > 1 ? bytes[1] : 0) : 0;
        lexicon->plain_lengths[id] = is_text ? plain_length(piece) : LEXICON_NOT_PLAIN;
    }
    lexicon->is_filled = true;
}

/* A tokenizer may normalize a text, or drop bytes, and then its tokens would say something else. */
static bool encode_exactly(struct lexicon *lexicon, struct slice text)
{
    struct token_list *list = &lexicon->spelt;
    size_t first = list->n_ids;
    struct error ignored;
    bool is_exact = tokenizer_encode(lexicon->tokenizer, text.text, text.n_bytes, ENCODE_CONTINUATION, list,
                                     &ignored) == 0 &&
                    list->n_ids - first <= text.n_bytes;
    for (size_t i = first; is_exact && i < list->n_ids; i++) {
        struct slice piece = lexicon_piece(lexicon, list->ids[i]);
        is_exact = (uint32_t)list->ids[i] < lexicon->n_vocab && piece.n_bytes <= text.n_bytes &&
                   memcmp(piece.text, text.text, piece.n_bytes) == 0;
        text = slice_from(text, is_exact ? piece.n_bytes : 0);
    }
    if (is_exact && text.n_bytes == 0)
        return true;
    list->n_ids = first;
    return false;
}

static bool encode_bytewise(struct lexicon *lexicon, struct slice text)
{
    for (size_t i = 0; i < text.n_bytes; i++) {
        int32_t id = tokenizer_byte_token(lexicon->tokenizer, text.text[i]);
        if ((uint32_t)id >= lexicon->n_vocab)
            return false;
        token_list_add(&lexicon->spelt, id);
    }
    return true;
}

bool lexicon_spell(struct lexicon *lexicon, struct slice first, struct slice second)
{
    assert(first.n_bytes + second.n_bytes <= LEXICON_MAX_TEXT_BYTES);
    memcpy(lexicon->text, first.text, first.n_bytes);
    memcpy(lexicon->text + first.n_bytes, second.text, second.n_bytes);
    lexicon->spelt.n_ids = 0;
    /* The text may start or end inside a character. */
    for (struct slice rest = { lexicon->text, first.n_bytes + second.n_bytes }; rest.n_bytes > 0;) {
        size_t n_valid = utf8_valid_bytes(rest.text, rest.n_bytes);
        struct slice run = { rest.text, n_valid > 0 ? n_valid : 1 };
        if (!(n_valid > 0 && encode_exactly(lexicon, run)) && !encode_bytewise(lexicon, run))
            return false;
        rest = slice_from(rest, run.n_bytes);
    }
    return true;
}
