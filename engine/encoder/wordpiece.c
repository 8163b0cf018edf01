/* Cleans and folds a text, splits it into words, and covers each with the longest tokens that match. */
#include "encoder/wordpiece.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/util.h"

#define START_BYTES (sizeof WORDPIECE_START - 1)
#define MAX_DECOMPOSED 4 /* the longest canonical decomposition */

struct scanner {
    const struct wordpiece *vocab;
    int32_t *ids;
    size_t n_ids, max_ids;
    char word[START_BYTES + 4 * (size_t)WORDPIECE_MAX_WORD];
    size_t n_bytes, n_characters;
};

static struct slice text_of(const struct wordpiece *vocab, uint32_t id)
{
    return (struct slice){ vocab->texts + vocab->offsets[id], vocab->offsets[id + 1] - vocab->offsets[id] };
}

/* The slot that holds the token, or the empty one where it belongs. */
static uint32_t *find_slot(const struct wordpiece *vocab, struct slice token)
{
    uint32_t hash = 2166136261u; /* FNV-1a */
    for (size_t i = 0; i < token.n_bytes; i++)
        hash = (hash ^ (uint8_t)token.text[i]) * 16777619u;
    size_t at = hash % vocab->n_slots;
    while (vocab->slots[at] && !slice_equals(text_of(vocab, vocab->slots[at] - 1), token))
        at = (at + 1) % vocab->n_slots;
    return &vocab->slots[at];
}

static int copy_tokens(struct wordpiece *vocab, const struct gguf_value *tokens, struct error *err)
{
    const uint8_t *cursor = tokens->data;
    size_t n_bytes = 1;
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        n_bytes += gguf_next_string(&cursor).n_bytes;
    vocab->n_slots = 2 * (size_t)vocab->n_tokens + 1;
    vocab->n_bytes = n_bytes + (vocab->n_tokens + 1 + vocab->n_slots) * sizeof(uint32_t);
    vocab->texts = n_bytes < UINT32_MAX ? malloc(n_bytes) : NULL;
    vocab->offsets = calloc(vocab->n_tokens + 1, sizeof *vocab->offsets);
    vocab->slots = calloc(vocab->n_slots, sizeof *vocab->slots);
    if (!vocab->texts || !vocab->offsets || !vocab->slots)
        return error_set(err, ERR_MEMORY, "out of memory");
    cursor = tokens->data;
    for (uint32_t id = 0; id < vocab->n_tokens; id++) {
        struct gguf_string token = gguf_next_string(&cursor);
        memcpy(vocab->texts + vocab->offsets[id], token.text, token.n_bytes);
        vocab->offsets[id + 1] = vocab->offsets[id] + (uint32_t)token.n_bytes;
        vocab->longest_bytes = max_size(vocab->longest_bytes, token.n_bytes);
        *find_slot(vocab, text_of(vocab, id)) = id + 1;
    }
    return 0;
}

int wordpiece_open(struct wordpiece *vocab, const struct gguf *file, struct error *err)
{
    struct gguf_string kind = { "", 0 };
    *vocab = (struct wordpiece){
        .cls_id = 101, .sep_id = 102, .unknown_id = 100, .lowers_case = true, .strips_accents = true
    };
    if (gguf_get_string(file, "tokenizer.ggml.model", &kind, err) < 0 ||
        gguf_get_u32(file, "tokenizer.ggml.cls_token_id", &vocab->cls_id, err) < 0 ||
        gguf_get_u32(file, "tokenizer.ggml.bos_token_id", &vocab->cls_id, err) < 0 ||
        gguf_get_u32(file, "tokenizer.ggml.seperator_token_id", &vocab->sep_id, err) < 0 ||
        gguf_get_u32(file, "tokenizer.ggml.unknown_token_id", &vocab->unknown_id, err) < 0 ||
        gguf_get_bool(file, "tokenizer.ggml.normalizer.lowercase", &vocab->lowers_case, err) < 0 ||
        gguf_get_bool(file, "tokenizer.ggml.normalizer.strip_accents", &vocab->strips_accents, err) < 0)
        return -1;
    if (!gguf_string_is(kind, "bert"))
        return error_set(err, ERR_UNSUPPORTED,
                         "the tokenizer is \"%s\"; an encoder needs WordPiece (\"bert\")",
                         gguf_label(kind).text);
    const struct gguf_value *tokens = gguf_find(file, "tokenizer.ggml.tokens");
    if (!tokens || tokens->type != GGUF_STRING || tokens->n_items > WORDPIECE_MAX_TOKENS)
        return error_set(err, ERR_INVALID, "key tokenizer.ggml.tokens must list up to %u strings",
                         WORDPIECE_MAX_TOKENS);
    vocab->n_tokens = (uint32_t)tokens->n_items;
    if (max_size(max_size(vocab->cls_id, vocab->sep_id), vocab->unknown_id) >= vocab->n_tokens)
        return error_set(err, ERR_INVALID, "the id of a marker lies outside the vocabulary");
    return copy_tokens(vocab, tokens, err);
}

void wordpiece_close(struct wordpiece *vocab)
{
    free(vocab->texts);
    free(vocab->offsets);
    free(vocab->slots);
}

static void add_id(struct scanner *s, uint32_t id)
{
    if (s->n_ids < s->max_ids)
        s->ids[s->n_ids++] = (int32_t)id;
}

/* False if some part of the word is no token. */
static bool add_pieces(struct scanner *s)
{
    for (size_t at = 0, end = START_BYTES + s->n_bytes; at < end;) {
        size_t n = min_size(end - at, s->vocab->longest_bytes), least = at == 0 ? START_BYTES + 1 : 1;
        uint32_t slot = 0;
        while (n >= least && !(slot = *find_slot(s->vocab, (struct slice){ s->word + at, n })))
            n--;
        if (!slot)
            return false;
        add_id(s, slot - 1);
        at += n;
    }
    return true;
}

static void end_word(struct scanner *s)
{
    size_t n_before = s->n_ids;
    if (s->n_characters > WORDPIECE_MAX_WORD || (s->n_characters > 0 && !add_pieces(s))) {
        s->n_ids = n_before;
        add_id(s, s->vocab->unknown_id);
    }
    s->n_bytes = s->n_characters = 0;
}

/* Punctuation, and the ideographs of BERT's own list. */
static bool stands_alone(int32_t c, utf8proc_category_t category)
{
    static const int32_t ideographs[][2] = {
        { 0x3400, 0x4DBF },   { 0x4E00, 0x9FFF },   { 0xF900, 0xFAFF },   { 0x20000, 0x2A6DF },
        { 0x2A700, 0x2B81F }, { 0x2B920, 0x2CEAF }, { 0x2F800, 0x2FA1F },
    };
    if (c < 0x80)
        return ispunct(c);
    for (size_t i = 0; i < COUNT_OF(ideographs); i++)
        if (c >= ideographs[i][0] && c <= ideographs[i][1])
            return true;
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

static void add_folded(struct scanner *s, int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    if (category == UTF8PROC_CATEGORY_MN && s->vocab->strips_accents)
        return;
    bool is_alone = stands_alone(c, category);
    if (is_alone)
        end_word(s);
    if (++s->n_characters <= WORDPIECE_MAX_WORD)
        s->n_bytes += (size_t)utf8proc_encode_char(s->vocab->lowers_case ? utf8proc_tolower(c) : c,
                                                   (utf8proc_uint8_t *)s->word + START_BYTES + s->n_bytes);
    if (is_alone)
        end_word(s);
}

static void add_character(struct scanner *s, int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    if (c == '\t' || c == '\n' || c == '\r' ||
        (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP)) {
        end_word(s);
        return;
    }
    if (c == 0xFFFD || (category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO))
        return;
    utf8proc_int32_t parts[MAX_DECOMPOSED];
    utf8proc_ssize_t n = utf8proc_decompose_char(c, parts, MAX_DECOMPOSED,
                                                 s->vocab->strips_accents ? UTF8PROC_DECOMPOSE : 0, NULL);
    for (utf8proc_ssize_t i = 0; i < n && i < MAX_DECOMPOSED; i++)
        add_folded(s, parts[i]);
}

size_t wordpiece_encode(const struct wordpiece *vocab, struct slice text, int32_t *ids, size_t max_ids)
{
    struct scanner s = { .vocab = vocab, .max_ids = max_ids, .word = WORDPIECE_START };
    s.ids = ids;
    for (size_t at = 0; at < text.n_bytes && s.n_ids < max_ids;) {
        utf8proc_int32_t c;
        utf8proc_ssize_t n = utf8proc_iterate((const utf8proc_uint8_t *)text.text + at,
                                              (utf8proc_ssize_t)(text.n_bytes - at), &c);
        at += n > 0 ? (size_t)n : 1;
        if (n > 0)
            add_character(&s, c);
    }
    end_word(&s);
    return s.n_ids;
}
