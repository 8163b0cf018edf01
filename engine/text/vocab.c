/* Loading and checking the tokens, merges and scores of a GGUF file, and looking them up. */
#include "text/vocab.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/util.h"

#define KEY(name) "tokenizer.ggml." name
/* A slot holds 1 + id in these bits, and above them a part of the hash that saves most comparisons. */
#define SLOT_ID_MASK (2 * VOCAB_MAX_TOKENS - 1)

/* The file's arrays, checked for type and length. */
struct token_arrays {
    const struct gguf_value *tokens, *types, *scores, *merges; /* all but tokens may be NULL */
    size_t n_text_bytes;
};

/* --- The index -------------------------------------------------------------------------------------------
 */

static uint64_t hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9E3779B97F4A7C15; /* 2^64 over the golden ratio */
    hash = (hash ^ (hash >> 32)) * 0x9E3779B97F4A7C15;
    return hash ^ (hash >> 32);
}

static uint64_t hash_text(uint64_t seed, struct slice text)
{
    uint64_t hash = seed, word;
    for (; text.n_bytes >= sizeof word; text = slice_from(text, sizeof word)) {
        memcpy(&word, text.text, sizeof word);
        hash = hash_word(hash, word);
    }
    word = 1; /* so that leading NUL bytes count */
    for (size_t i = 0; i < text.n_bytes; i++)
        word = word << 8 | (unsigned char)text.text[i];
    return hash_word(hash, word);
}

static int32_t slot_id(uint32_t slot)
{
    return (int32_t)(slot & SLOT_ID_MASK) - 1;
}

/* The slot that holds this text, or the empty one where it belongs. */
static uint32_t *find_slot(const struct vocab *vocab, struct slice text, uint32_t *tag)
{
    uint64_t hash = hash_text(vocab->seed, text);
    *tag = (uint32_t)hash & ~SLOT_ID_MASK;
    for (size_t i = (hash >> 32) * vocab->n_slots >> 32;; i = i + 1 < vocab->n_slots ? i + 1 : 0) {
        uint32_t *slot = &vocab->slots[i];
        if (*slot == 0)
            return slot;
        if ((*slot & ~SLOT_ID_MASK) == *tag && slice_equals(vocab_text(vocab, slot_id(*slot)), text))
            return slot;
    }
}

/* Of two tokens with one text, the first stays. */
static void index_token(struct vocab *vocab, int32_t id)
{
    uint32_t tag, *slot = find_slot(vocab, vocab_text(vocab, id), &tag);
    if (*slot == 0)
        *slot = tag | (uint32_t)(id + 1);
}

int32_t vocab_find(const struct vocab *vocab, struct slice text)
{
    uint32_t tag;
    return text.n_bytes > vocab->max_token_bytes ? -1 : slot_id(*find_slot(vocab, text, &tag));
}

static uint32_t merge_rank(const struct vocab *vocab, int32_t id, size_t left_bytes)
{
    for (uint32_t link = vocab->ranks[id]; link != 0; link = vocab->merges[link - 1].next)
        if (vocab->merges[link - 1].left_bytes == left_bytes)
            return link - 1;
    return VOCAB_NO_MERGE;
}

uint32_t vocab_rank(const struct vocab *vocab, struct slice pair, size_t left_bytes)
{
    int32_t id = vocab_find(vocab, pair);
    if (id < 0)
        return VOCAB_NO_MERGE;
    return vocab->model == VOCAB_CHAR_SCORES ? vocab->ranks[id] : merge_rank(vocab, id, left_bytes);
}

/* --- Spellings -------------------------------------------------------------------------------------------
 */

size_t vocab_unsign_spaces(struct slice text, char *out)
{
    const size_t sign_bytes = strlen(VOCAB_SPACE_SIGN);
    size_t n_bytes = 0;
    while (text.n_bytes > 0) {
        bool is_sign = text.n_bytes >= sign_bytes && memcmp(text.text, VOCAB_SPACE_SIGN, sign_bytes) == 0;
        out[n_bytes++] = is_sign ? ' ' : *text.text;
        text = slice_from(text, is_sign ? sign_bytes : 1);
    }
    return n_bytes;
}

/* Byte-level BPE spells a printable byte as itself, and the 68 others in order from U+0100 on. */
static int spelled_byte(unsigned code)
{
    if ((code > ' ' && code < 0x7F) || (code > 0xA0 && code <= 0xFF && code != 0xAD))
        return (int)code;
    if (code >= 0x100 && code <= 0x120)
        return (int)code - 0x100;
    if (code >= 0x121 && code <= 0x142)
        return (int)code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}

static bool unspell_bytes(struct slice text, char *out, size_t *n_bytes)
{
    const unsigned char *at = (const unsigned char *)text.text, *end = at + text.n_bytes;
    size_t n_out = 0;
    while (at < end) {
        unsigned code = *at++;
        if (code >= 0x80) {
            if (code < 0xC2 || code > 0xC5 || at == end || (*at & 0xC0) != 0x80)
                return false;
            code = (code & 0x1F) << 6 | (*at++ & 0x3F);
        }
        int byte = spelled_byte(code);
        if (byte < 0)
            return false;
        out[n_out++] = (char)byte;
    }
    *n_bytes = n_out;
    return true;
}

/* Writes the bytes that a normal token stands for, never more than it has. False if no text is spelled so. */
static bool unspell(const struct vocab *vocab, struct slice text, char *out, size_t *n_bytes)
{
    if (vocab->model == VOCAB_BYTE_MERGES)
        return unspell_bytes(text, out, n_bytes);
    *n_bytes = vocab_unsign_spaces(text, out);
    return !memchr(text.text, ' ', text.n_bytes);
}

/* The value of <0xNN>, or -1. */
static int named_byte(struct slice text)
{
    if (text.n_bytes != 6 || memcmp(text.text, "<0x", 3) != 0 || !isxdigit((unsigned char)text.text[3]) ||
        !isxdigit((unsigned char)text.text[4]) || text.text[5] != '>')
        return -1;
    return (int)strtol((char[]){ text.text[3], text.text[4], '\0' }, NULL, 16);
}

/* --- Loading ---------------------------------------------------------------------------------------------
 */

static struct slice next_slice(const uint8_t **cursor)
{
    struct gguf_string string = gguf_next_string(cursor);
    return (struct slice){ string.text, string.n_bytes };
}

static int find_strings(const struct gguf *file, const char *key, uint32_t max_items,
                        const struct gguf_value **out, struct error *err)
{
    const struct gguf_value *value = gguf_find(file, key);
    if (!value || !value->is_array || value->type != GGUF_STRING)
        return error_set(err, ERR_INVALID, "%s is missing or not an array of strings", key);
    if (value->n_items > max_items)
        return error_set(err, ERR_UNSUPPORTED, "%s has %zu entries; the limit is %u", key, value->n_items,
                         max_items);
    *out = value;
    return 0;
}

static int measure_tokens(struct token_arrays *arrays, struct error *err)
{
    if (arrays->tokens->n_items == 0)
        return error_set(err, ERR_INVALID, KEY("tokens") " is empty");
    const uint8_t *cursor = arrays->tokens->data;
    for (size_t id = 0; id < arrays->tokens->n_items; id++) {
        size_t n_bytes = next_slice(&cursor).n_bytes;
        if (n_bytes > VOCAB_MAX_TOKEN_BYTES)
            return error_set(err, ERR_UNSUPPORTED, "token %zu has %zu bytes; the limit is %d", id, n_bytes,
                             VOCAB_MAX_TOKEN_BYTES);
        arrays->n_text_bytes += n_bytes;
    }
    return 0;
}

static int find_arrays(struct token_arrays *arrays, const struct gguf *file, enum vocab_model model,
                       struct error *err)
{
    if (find_strings(file, KEY("tokens"), VOCAB_MAX_TOKENS, &arrays->tokens, err) < 0 ||
        measure_tokens(arrays, err) < 0)
        return -1;
    size_t n_tokens = arrays->tokens->n_items;
    arrays->types = gguf_find(file, KEY("token_type"));
    if (arrays->types && (!gguf_is_integer(arrays->types) || arrays->types->n_items != n_tokens))
        return error_set(err, ERR_INVALID, KEY("token_type") " is not an array of %zu integers", n_tokens);
    if (model != VOCAB_CHAR_SCORES)
        return find_strings(file, KEY("merges"), VOCAB_MAX_MERGES, &arrays->merges, err);
    arrays->scores = gguf_find(file, KEY("scores"));
    if (!arrays->scores || arrays->scores->type != GGUF_F32 || arrays->scores->n_items != n_tokens)
        return error_set(err, ERR_INVALID, KEY("scores") " is missing or not an array of %zu floats",
                         n_tokens);
    return 0;
}

static void lay_out(struct vocab *vocab, const struct token_arrays *arrays, struct arena *arena)
{
    size_t n_tokens = vocab->n_tokens, n_merges = arrays->merges ? arrays->merges->n_items : 0;
    vocab->text = arena_take(arena, arrays->n_text_bytes);
    vocab->offsets = arena_take(arena, (n_tokens + 1) * sizeof *vocab->offsets);
    vocab->kinds = arena_take(arena, n_tokens * sizeof *vocab->kinds);
    vocab->flags = arena_take(arena, n_tokens * sizeof *vocab->flags);
    vocab->slots = arena_take(arena, vocab->n_slots * sizeof *vocab->slots);
    vocab->ranks = arena_take(arena, n_tokens * sizeof *vocab->ranks);
    vocab->merges = arena_take(arena, n_merges * sizeof *vocab->merges);
}

static int check_id(const struct vocab *vocab, const char *key, int64_t id, struct error *err)
{
    if (id < 0 || id >= vocab->n_tokens)
        return error_set(err, ERR_INVALID, "%s is %lld, but there are %u tokens", key, (long long)id,
                         vocab->n_tokens);
    return 0;
}

static int load_special_ids(struct vocab *vocab, const struct gguf *file, struct error *err)
{
    static const char *const end_keys[] = { KEY("eos_token_id"), KEY("eot_token_id"), KEY("eom_token_id"),
                                            KEY("eos_token_ids") };
    for (size_t k = 0; k < COUNT_OF(end_keys); k++) {
        const struct gguf_value *value = gguf_find(file, end_keys[k]);
        if (value && !gguf_is_integer(value))
            return error_set(err, ERR_INVALID, "%s is not an integer", end_keys[k]);
        for (size_t i = 0; value && i < value->n_items; i++) {
            int64_t id = gguf_integer_at(value, i);
            if (check_id(vocab, end_keys[k], id, err) < 0)
                return -1;
            vocab->flags[id] |= TOKEN_ENDS;
        }
    }
    uint32_t bos_id = 0;
    int found = gguf_get_u32(file, KEY("bos_token_id"), &bos_id, err);
    if (found < 0 || check_id(vocab, KEY("bos_token_id"), bos_id, err) < 0)
        return -1;
    vocab->bos_id = found ? (int32_t)bos_id : -1;
    return 0;
}

static int load_flags(struct vocab *vocab, const struct gguf *file, struct error *err)
{
    const struct gguf_value *ids = gguf_find(file, TOKEN_KEY_ADDED_IDS),
                            *flags = gguf_find(file, TOKEN_KEY_ADDED_FLAGS);
    if (!ids)
        return 0;
    if (!flags || !gguf_is_integer(ids) || !gguf_is_integer(flags) || flags->n_items != ids->n_items)
        return error_set(err, ERR_INVALID, TOKEN_KEY_ADDED_FLAGS " is not an integer for each added token");
    for (size_t i = 0; i < ids->n_items; i++) {
        int64_t id = gguf_integer_at(ids, i);
        if (check_id(vocab, TOKEN_KEY_ADDED_IDS, id, err) < 0)
            return -1;
        vocab->flags[id] |= gguf_integer_at(flags, i) & TOKEN_FILE_FLAGS;
    }
    return 0;
}

/* Adds what the file's flags and special ids say to what type and spelling do. */
static enum token_kind classify(const struct vocab *vocab, int32_t id, struct slice text,
                                enum token_type type)
{
    enum token_kind kind = token_kind_of(text, type);
    bool is_special = vocab->flags[id] & TOKEN_ENDS || id == vocab->bos_id;
    if (!is_special && token_kind_is_marker(kind) && vocab->flags[id] & (TOKEN_IS_TEXT | TOKEN_IS_SHOWN))
        return vocab->flags[id] & TOKEN_IS_TEXT ? KIND_WORD : KIND_MARKER;
    if (kind == KIND_NORMAL && vocab->model != VOCAB_BYTE_MERGES && named_byte(text) >= 0)
        return KIND_BYTE; /* Ollama's files of Gemma 4 */
    if (is_special && (kind == KIND_WORD || (kind == KIND_NORMAL && token_is_bracketed(text))))
        return token_kind_of(text, TOKEN_TYPE_CONTROL);
    /* HTML to Gemma, but the other half of the BOS to Phi-3. */
    if (kind == KIND_WORD && slice_is(text, "</s>") && vocab->bos_id >= 0 && vocab->bos_id < id &&
        slice_is(vocab_text(vocab, vocab->bos_id), "<s>"))
        return KIND_MARKER;
    return kind;
}

static int load_token(struct vocab *vocab, int32_t id, struct slice text, enum token_type type,
                      struct error *err)
{
    enum token_kind kind = classify(vocab, id, text, type);
    char *out = vocab->text + vocab->offsets[id];
    size_t n_bytes = 1;
    bool is_spelled = kind == KIND_NORMAL && unspell(vocab, text, out, &n_bytes);
    if (kind == KIND_BYTE) {
        int byte = named_byte(text);
        if (byte < 0)
            return error_set(err, ERR_INVALID, "token %d is a byte token, but not of the form <0xNN>", id);
        *out = (char)byte;
        vocab->byte_ids[byte] = id;
    } else if (!is_spelled) {
        n_bytes = text.n_bytes;
        memcpy(out, text.text, n_bytes);
    }
    vocab->kinds[id] = (uint8_t)kind;
    vocab->offsets[id + 1] = vocab->offsets[id] + (uint32_t)n_bytes;
    vocab->max_token_bytes = max_size(vocab->max_token_bytes, n_bytes);
    if (is_spelled || kind == KIND_WORD)
        index_token(vocab, id);
    return 0;
}

static int load_tokens(struct vocab *vocab, const struct token_arrays *arrays, struct error *err)
{
    memset(vocab->byte_ids, -1, sizeof vocab->byte_ids);
    const uint8_t *cursor = arrays->tokens->data;
    for (uint32_t id = 0; id < vocab->n_tokens; id++) {
        int64_t type = arrays->types ? gguf_integer_at(arrays->types, id) : TOKEN_TYPE_NORMAL;
        if (type < TOKEN_TYPE_NORMAL || type > TOKEN_TYPE_BYTE)
            return error_set(err, ERR_INVALID, "token %u has the unknown type %lld", id, (long long)type);
        if (load_token(vocab, (int32_t)id, next_slice(&cursor), (enum token_type)type, err) < 0)
            return -1;
    }
    if (vocab->model == VOCAB_BYTE_MERGES)
        for (int byte = 0; byte < 256; byte++)
            vocab->byte_ids[byte] = vocab_find(vocab, (struct slice){ &(char){ (char)byte }, 1 });
    return 0;
}

static int load_scores(struct vocab *vocab, const struct gguf_value *scores, struct error *err)
{
    for (uint32_t id = 0; id < vocab->n_tokens; id++) {
        float score = gguf_f32_at(scores, id);
        if (isnan(score))
            return error_set(err, ERR_INVALID, "the score of token %u is not a number", id);
        /* A float's bits grow with its magnitude: mirror those from zero up, and higher scores come first. */
        uint32_t bits;
        memcpy(&bits, &score, sizeof bits);
        vocab->ranks[id] = score < 0 ? bits : INT32_MAX - (bits & INT32_MAX);
    }
    return 0;
}

/* A merge that makes no indexed token, as one that spells a marker, is left out; so is a repeated one. */
static void load_merge(struct vocab *vocab, uint32_t rank, struct slice left, struct slice right)
{
    char pair[VOCAB_MAX_TOKEN_BYTES];
    size_t left_bytes, right_bytes;
    if (left.n_bytes + right.n_bytes > sizeof pair || !unspell(vocab, left, pair, &left_bytes) ||
        !unspell(vocab, right, pair + left_bytes, &right_bytes))
        return;
    int32_t id = vocab_find(vocab, (struct slice){ pair, left_bytes + right_bytes });
    if (id < 0 || merge_rank(vocab, id, left_bytes) != VOCAB_NO_MERGE)
        return;
    vocab->merges[rank] =
        (struct vocab_merge){ .next = vocab->ranks[id], .left_bytes = (uint32_t)left_bytes };
    vocab->ranks[id] = rank + 1;
}

static int load_merges(struct vocab *vocab, const struct gguf_value *merges, struct error *err)
{
    const uint8_t *cursor = merges->data;
    for (uint32_t rank = 0; rank < merges->n_items; rank++) {
        struct slice merge = next_slice(&cursor);
        const char *space = merge.n_bytes > 2 ? memchr(merge.text + 1, ' ', merge.n_bytes - 2) : NULL;
        if (!space)
            return error_set(err, ERR_INVALID, "merge %u is not two tokens with a space between", rank);
        size_t left_bytes = (size_t)(space - merge.text);
        load_merge(vocab, rank, (struct slice){ merge.text, left_bytes }, slice_from(merge, left_bytes + 1));
    }
    return 0;
}

int vocab_open(struct vocab *vocab, const struct gguf *file, enum vocab_model model, struct error *err)
{
    struct token_arrays arrays = { 0 };
    if (find_arrays(&arrays, file, model, err) < 0)
        return -1;
    vocab->model = model;
    vocab->n_tokens = (uint32_t)arrays.tokens->n_items;
    vocab->n_slots = 2 * vocab->n_tokens;
    if (getrandom(&vocab->seed, sizeof vocab->seed, GRND_NONBLOCK) < 0)
        vocab->seed = (uintptr_t)vocab; /* early in the boot: the address is random enough */

    struct arena measure = { 0 };
    lay_out(vocab, &arrays, &measure);
    if (arena_open(&vocab->arena, measure.used_bytes, err) < 0)
        return -1;
    lay_out(vocab, &arrays, &vocab->arena);

    if (load_special_ids(vocab, file, err) < 0 || load_flags(vocab, file, err) < 0 ||
        load_tokens(vocab, &arrays, err) < 0)
        return -1;
    return arrays.merges ? load_merges(vocab, arrays.merges, err) : load_scores(vocab, arrays.scores, err);
}

void vocab_close(struct vocab *vocab)
{
    arena_close(&vocab->arena);
}
