/* JSON to vocabulary-only GGUF files and back, and short cuts for encoding. */
#include "tests/support/vocabulary.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "format/gguf_writer.h"

#define TEMPLATE_KEY "chat_template"

json_t *recording_load(const char *name)
{
    json_error_t error;
    json_t *recording = json_load_file(support_format("tests/recorded/%s", name), JSON_ALLOW_NUL, &error);
    if (!recording)
        fail_msg("%s: %s", name, error.text);
    return recording;
}

struct slice recording_text(const json_t *string)
{
    assert_true(json_is_string(string));
    return (struct slice){ json_string_value(string), json_string_length(string) };
}

void recording_assert_ids(const json_t *expected, struct token_list ids, const char *what)
{
    assert_true(json_is_array(expected));
    for (size_t i = 0; i < min_size(ids.n_ids, json_array_size(expected)); i++) {
        json_int_t id = json_integer_value(json_array_get(expected, i));
        if (ids.ids[i] != id)
            fail_msg("%s: id %zu is %d, not %lld", what, i, ids.ids[i], id);
    }
    if (ids.n_ids != json_array_size(expected))
        fail_msg("%s: %zu ids, not %zu", what, ids.n_ids, json_array_size(expected));
}

void recording_assert_encodes(const json_t *entry, const json_t *texts, struct tokenizer *tokenizer,
                              const char *what)
{
    assert_true(json_array_size(texts) > 0);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        struct slice text = recording_text(json_array_get(texts, i));
        const json_t *ids = json_array_get(json_object_get(entry, "ids"), i);
        const json_t *marker_ids =
            json_array_get(json_object_get(entry, "marker_ids"), i); /* null: the same */
        const char *place = support_format("%s, text %zu", what, i);
        recording_assert_ids(ids, vocabulary_encode(tokenizer, text, ENCODE_TEXT), place);
        if (marker_ids)
            recording_assert_ids(json_is_null(marker_ids) ? ids : marker_ids,
                                 vocabulary_encode(tokenizer, text, ENCODE_MARKERS), place);
    }
}

json_t *vocabulary_recorded(const char *name)
{
    json_t *recording = recording_load("tokens.json"), *vocabulary = NULL, *entry, *type;
    size_t index;
    json_array_foreach (json_object_get(recording, "tokenizers"), index, entry) {
        if (!slice_is(recording_text(json_object_get(entry, "name")), name))
            continue;
        const char *table = json_string_value(json_object_get(entry, "table")), *text;
        vocabulary = json_incref(json_object_get(json_object_get(recording, "tables"), table));
        json_object_update(vocabulary, json_object_get(entry, "keys"));
        json_object_foreach (json_object_get(entry, "added"), text, type)
            vocabulary_add(vocabulary, text, (enum token_type)json_integer_value(type));
        break;
    }
    json_decref(recording);
    assert_non_null(vocabulary);
    return vocabulary;
}

const char *vocabulary_real_path(const char *name)
{
    return support_format("%s/models/ggml-vocab-%s.gguf", support_download("llama.cpp"), name);
}

static struct gguf *open_file(const char *path)
{
    struct gguf *file = NULL;
    struct error err;
    if (gguf_open(&file, path, &err) < 0)
        fail_msg("%s", err.text);
    return file;
}

static json_t *read_value(const struct gguf_value *value)
{
    json_t *items = json_array();
    const uint8_t *cursor = value->data;
    for (size_t i = 0; i < value->n_items; i++) {
        if (value->type == GGUF_STRING) {
            struct gguf_string string = gguf_next_string(&cursor);
            json_array_append_new(items, json_stringn_nocheck(string.text, string.n_bytes));
        } else {
            json_array_append_new(items, json_integer(gguf_integer_at(value, i)));
        }
    }
    json_t *result = json_incref(value->is_array ? items : json_array_get(items, 0));
    json_decref(items);
    return result;
}

json_t *vocabulary_read(const char *path)
{
    static const char *const names[] = { "model", "pre", "tokens", "token_type", "merges", "eos_token_id" };
    struct gguf *file = open_file(path);
    json_t *vocabulary = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct gguf_value *value = gguf_find(file, support_format("tokenizer.ggml.%s", names[i]));
        if (value)
            json_object_set_new(vocabulary, names[i], read_value(value));
    }
    gguf_close(file);
    return vocabulary;
}

int32_t vocabulary_add(json_t *vocabulary, const char *text, enum token_type type)
{
    json_t *tokens = json_object_get(vocabulary, "tokens"), *scores = json_object_get(vocabulary, "scores");
    json_array_append_new(tokens, json_string_nocheck(text));
    json_array_append_new(json_object_get(vocabulary, "token_type"), json_integer(type));
    if (scores)
        json_array_append_new(scores, json_real(1)); /* better than any that was trained */
    return (int32_t)json_array_size(tokens) - 1;
}

/* The first item decides the type. */
static void put_array(struct gguf_writer *writer, const char *key, const json_t *array)
{
    const json_t *first = json_array_get(array, 0);
    enum gguf_type type = json_is_integer(first) ? GGUF_I32 : json_is_real(first) ? GGUF_F32 : GGUF_STRING;
    size_t n_items = json_array_size(array);
    void *items = calloc(n_items + 1, sizeof(struct gguf_string));
    assert_non_null(items);
    for (size_t i = 0; items && i < n_items; i++) {
        const json_t *item = json_array_get(array, i);
        if (type == GGUF_I32)
            ((int32_t *)items)[i] = (int32_t)json_integer_value(item);
        else if (type == GGUF_F32)
            ((float *)items)[i] = json_is_null(item) ? NAN : (float)json_real_value(item);
        else
            ((struct gguf_string *)items)[i] =
                (struct gguf_string){ json_string_value(item), json_string_length(item) };
    }
    gguf_put_array(writer, key, type, items, n_items);
    free(items);
}

const char *vocabulary_write(json_t *vocabulary)
{
    const char *path = support_scratch("vocabulary.gguf"), *name;
    struct gguf_writer *writer = NULL;
    struct error err;
    remove(path); /* the one before may still be mapped */
    FILE *stream = fopen(path, "we");
    if (gguf_writer_open(&writer, stream, path, &err) < 0)
        fail_msg("%s", err.text);
    json_t *value;
    json_object_foreach (vocabulary, name, value) {
        const char *prefix = strcmp(name, TEMPLATE_KEY) == 0 ? "tokenizer." : "tokenizer.ggml.";
        const char *key = support_format("%s%s", strchr(name, '.') ? "" : prefix, name);
        if (json_is_array(value))
            put_array(writer, key, value);
        else if (json_is_string(value))
            gguf_put_string(writer, key, json_string_value(value));
        else if (json_is_boolean(value))
            gguf_put_bool(writer, key, json_is_true(value));
        else if (json_is_integer(value))
            gguf_put_u32(writer, key, (uint32_t)json_integer_value(value));
    }
    if (gguf_writer_finish(writer, &err) < 0)
        fail_msg("%s", err.text);
    gguf_writer_close(writer);
    fclose(stream);
    json_decref(vocabulary);
    return path;
}

struct tokenizer *vocabulary_open(const char *path)
{
    struct gguf *file = open_file(path);
    struct tokenizer *tokenizer = NULL;
    struct error err;
    if (tokenizer_open(&tokenizer, file, VOCABULARY_MAX_TEXT_BYTES, &err) < 0)
        fail_msg("%s", err.text);
    gguf_close(file);
    return tokenizer;
}

int vocabulary_open_chat(struct chat **out, struct tokenizer *tokenizer, const char *jinja, const char *name,
                         struct error *err)
{
    struct gguf *file = open_file(vocabulary_write(json_pack("{s:s?}", TEMPLATE_KEY, jinja)));
    int status = chat_open(out, file, tokenizer, name, err);
    gguf_close(file);
    return status;
}

struct token_list vocabulary_encode(struct tokenizer *tokenizer, struct slice text, enum encode_mode mode)
{
    static int32_t ids[4 * VOCABULARY_MAX_TEXT_BYTES];
    struct token_list list = { .ids = ids, .capacity = COUNT_OF(ids) };
    struct error err;
    if (tokenizer_encode(tokenizer, text.text, text.n_bytes, mode, &list, &err) < 0)
        fail_msg("%s", err.text);
    assert_true(list.n_ids <= list.capacity);
    return list;
}

const char *vocabulary_decode(const struct tokenizer *tokenizer, struct token_list ids)
{
    char *text = NULL;
    size_t n_bytes;
    FILE *stream = open_memstream(&text, &n_bytes);
    assert_non_null(stream);
    for (size_t i = 0; i < ids.n_ids; i++) {
        size_t n_piece_bytes;
        const char *piece = tokenizer_piece(tokenizer, ids.ids[i], &n_piece_bytes);
        assert_true(n_piece_bytes <= tokenizer_max_piece_bytes(tokenizer));
        fwrite(piece, 1, n_piece_bytes, stream);
    }
    fclose(stream);
    const char *kept = support_format("%s", text);
    free(text);
    return kept;
}

char *vocabulary_repeat(const char *head, const char *unit, size_t n_bytes)
{
    char *text = malloc(n_bytes + 1);
    if (!text)
        abort();
    for (char *end = stpcpy(text, head); (size_t)(end - text) + strlen(unit) <= n_bytes;)
        end = stpcpy(end, unit);
    return text;
}
