/* Copies a vocabulary, padded or cut to a checkpoint's row count, with that checkpoint's markers in it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "synth.h"
#include "text/token_kind.h"

#define PAD_PREFIX "[PAD"
#define MAX_MERGE_BYTES 1024

struct vocabulary {
    size_t n_tokens;
    struct gguf_string *texts;
    int32_t *types;
    float *scores;
    char (*pad_texts)[24];
};

static void set_token(struct vocabulary *v, size_t id, const char *text, enum token_type type)
{
    v->texts[id] = (struct gguf_string){ text, strlen(text) };
    v->types[id] = type;
}

static bool is_padding(struct gguf_string text)
{
    return text.n_bytes > strlen(PAD_PREFIX) && memcmp(text.text, PAD_PREFIX, strlen(PAD_PREFIX)) == 0;
}

static bool is_marker(const struct marker *markers, struct gguf_string text)
{
    for (; markers->text; markers++)
        if (gguf_string_is(text, markers->text))
            return true;
    return false;
}

static int copy_tokens(struct vocabulary *v, const struct marker *markers, const struct gguf *source,
                       struct error *err)
{
    const struct gguf_value *texts = gguf_find(source, "tokenizer.ggml.tokens");
    const struct gguf_value *types = gguf_find(source, "tokenizer.ggml.token_type");
    const struct gguf_value *scores = gguf_find(source, "tokenizer.ggml.scores");
    if (!texts || texts->type != GGUF_STRING || !types || !gguf_is_integer(types) ||
        types->n_items != texts->n_items ||
        (scores && (scores->type != GGUF_F32 || scores->n_items != texts->n_items)))
        return error_set(err, ERR_INVALID, "the vocabulary file has no usable list of tokens");

    const uint8_t *cursor = texts->data;
    for (size_t id = 0; id < v->n_tokens; id++) {
        snprintf(v->pad_texts[id], sizeof v->pad_texts[id], PAD_PREFIX "%u]", (unsigned)id);
        set_token(v, id, v->pad_texts[id], TOKEN_TYPE_UNUSED);
        if (id >= texts->n_items)
            continue;
        struct gguf_string text = gguf_next_string(&cursor);
        if (is_padding(text) || is_marker(markers, text)) /* no text may stand at two ids */
            continue;
        v->texts[id] = text;
        v->types[id] = (int32_t)gguf_integer_at(types, id);
        v->scores[id] = scores ? gguf_f32_at(scores, id) : 0;
    }
    for (; markers->text; markers++)
        set_token(v, markers->id, markers->text,
                  markers->is_visible ? TOKEN_TYPE_USER_DEFINED : TOKEN_TYPE_CONTROL);
    return 0;
}

static int compare_texts(const void *left, const void *right)
{
    const struct gguf_string *a = left, *b = right;
    if (a->n_bytes != b->n_bytes)
        return a->n_bytes < b->n_bytes ? -1 : 1;
    return memcmp(a->text, b->text, a->n_bytes);
}

static bool has_text(const struct vocabulary *sorted, const char *text, size_t n_bytes)
{
    struct gguf_string wanted = { text, n_bytes };
    return bsearch(&wanted, sorted->texts, sorted->n_tokens, sizeof wanted, compare_texts) != NULL;
}

/* A merge is "left right", and needs all of left, right and the two joined. */
static bool can_merge(const struct vocabulary *sorted, struct gguf_string merge)
{
    char joined[MAX_MERGE_BYTES];
    if (merge.n_bytes < 3 || merge.n_bytes > sizeof joined)
        return false;
    const char *space = memchr(merge.text + 1, ' ', merge.n_bytes - 1);
    if (!space)
        return false;
    size_t n_left = (size_t)(space - merge.text), n_right = merge.n_bytes - n_left - 1;
    memcpy(joined, merge.text, n_left);
    memcpy(joined + n_left, space + 1, n_right);
    return has_text(sorted, joined, n_left + n_right) && has_text(sorted, joined, n_left) &&
           has_text(sorted, joined + n_left, n_right);
}

/* Sorts v's texts. */
static int put_merges(struct gguf_writer *writer, struct vocabulary *v, const struct gguf *source,
                      struct error *err)
{
    const struct gguf_value *merges = gguf_find(source, "tokenizer.ggml.merges");
    if (!merges || merges->type != GGUF_STRING)
        return 0;
    struct gguf_string *kept = calloc(merges->n_items + 1, sizeof *kept);
    if (!kept)
        return error_set(err, ERR_MEMORY, "out of memory for the merges");
    qsort(v->texts, v->n_tokens, sizeof *v->texts, compare_texts);
    const uint8_t *cursor = merges->data;
    size_t n_kept = 0;
    for (size_t i = 0; i < merges->n_items; i++) {
        kept[n_kept] = gguf_next_string(&cursor);
        n_kept += can_merge(v, kept[n_kept]);
    }
    gguf_put_array(writer, "tokenizer.ggml.merges", GGUF_STRING, kept, n_kept);
    free(kept);
    return 0;
}

static void copy_key(struct gguf_writer *writer, const struct gguf *source, const char *key)
{
    const struct gguf_value *value = gguf_find(source, key);
    if (value)
        gguf_put_value(writer, key, value);
}

static void put_settings(struct gguf_writer *writer, const struct vocabulary_patch *patch,
                         const struct gguf *source)
{
    copy_key(writer, source, "tokenizer.ggml.model");
    copy_key(writer, source, "tokenizer.ggml.add_space_prefix");
    copy_key(writer, source, "tokenizer.ggml.unknown_token_id");
    if (patch->pre)
        gguf_put_string(writer, "tokenizer.ggml.pre", patch->pre);
    else
        copy_key(writer, source, "tokenizer.ggml.pre");
    gguf_put_u32(writer, "tokenizer.ggml.bos_token_id", patch->bos_id);
    gguf_put_u32(writer, "tokenizer.ggml.eos_token_id", patch->eos_id);
    gguf_put_bool(writer, "tokenizer.ggml.add_bos_token", patch->add_bos);
    gguf_put_string(writer, "tokenizer.chat_template", patch->chat_template);
}

int synth_put_vocabulary(struct gguf_writer *writer, const struct shape *shape, const struct gguf *source,
                         struct error *err)
{
    struct vocabulary v = {
        .n_tokens = shape->n_vocab,
        .texts = calloc(shape->n_vocab, sizeof *v.texts),
        .types = calloc(shape->n_vocab, sizeof *v.types),
        .scores = calloc(shape->n_vocab, sizeof *v.scores),
        .pad_texts = calloc(shape->n_vocab, sizeof *v.pad_texts),
    };
    int status = v.texts && v.types && v.scores && v.pad_texts
                     ? copy_tokens(&v, shape->vocabulary->markers, source, err)
                     : error_set(err, ERR_MEMORY, "out of memory for the vocabulary");
    if (status == 0) {
        put_settings(writer, shape->vocabulary, source);
        gguf_put_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, v.texts, v.n_tokens);
        gguf_put_array(writer, "tokenizer.ggml.token_type", GGUF_I32, v.types, v.n_tokens);
        if (gguf_find(source, "tokenizer.ggml.scores"))
            gguf_put_array(writer, "tokenizer.ggml.scores", GGUF_F32, v.scores, v.n_tokens);
        status = put_merges(writer, &v, source, err);
    }
    free(v.texts);
    free(v.types);
    free(v.scores);
    free(v.pad_texts);
    return status;
}
