/* Reading hyperparameters within bounds, and claiming tensors by name and shape. */
#include "model/loader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "model/storage.h"

struct name {
    char text[96];
};

static struct name key_name(const struct loader *loader, const char *key)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s.%s", loader->family->name, key);
    return name;
}

static struct name tensor_name(const struct loader *loader, const char *suffix)
{
    struct name name;
    if (loader->layer == LOADER_GLOBAL)
        snprintf(name.text, sizeof name.text, "%s", suffix);
    else
        snprintf(name.text, sizeof name.text, "blk.%u.%s", loader->layer, suffix);
    return name;
}

const struct gguf_value *loader_find(const struct loader *loader, const char *key)
{
    return gguf_find(loader->file, key_name(loader, key).text);
}

uint32_t loader_count(struct loader *loader, const char *key, uint32_t fallback, uint32_t min, uint32_t max)
{
    struct name name = key_name(loader, key);
    const struct gguf_value *value = gguf_find(loader->file, name.text);
    bool per_layer = loader->layer != LOADER_GLOBAL;
    if (!value && fallback == LOADER_REQUIRED) {
        loader_fail(loader, ERR_INVALID, "key %s is missing", name.text);
        return min;
    }
    if (value && (!gguf_is_integer(value) ||
                  (value->is_array && (!per_layer || value->n_items != loader->n_layers)))) {
        loader_fail(loader, ERR_INVALID, "key %s must be an integer%s", name.text,
                    per_layer ? ", or an array with one for each layer" : "");
        return min;
    }
    int64_t count = value ? gguf_integer_at(value, value->is_array ? loader->layer : 0) : fallback;
    if (count < min || count > max) {
        loader_fail(loader, count < min ? ERR_INVALID : ERR_UNSUPPORTED,
                    "%s is %" PRId64 "; it must be from %u to %u", name.text, count, min, max);
        return min;
    }
    return (uint32_t)count;
}

float loader_number(struct loader *loader, const char *key, float fallback)
{
    struct name name = key_name(loader, key);
    float number = fallback;
    int found = loader->failed ? -1 : gguf_get_f32(loader->file, name.text, &number, loader->err);
    loader->failed = found < 0;
    if (number < 0)
        loader_fail(loader, ERR_INVALID, "key %s is %s", name.text, found ? "negative" : "missing");
    return loader->failed ? 1 : number;
}

struct gguf_string loader_text(struct loader *loader, const char *key, const char *fallback)
{
    struct gguf_string text = { fallback, strlen(fallback) };
    if (!loader->failed)
        loader->failed = gguf_get_string(loader->file, key_name(loader, key).text, &text, loader->err) < 0;
    return text;
}

const struct gguf_tensor *loader_peek(const struct loader *loader, const char *name)
{
    return gguf_find_tensor(loader->file, tensor_name(loader, name).text);
}

static const struct gguf_tensor *require(struct loader *loader, const char *name)
{
    const struct gguf_tensor *tensor = loader_peek(loader, name);
    if (!tensor)
        loader_fail(loader, ERR_INVALID, "tensor %s is missing", tensor_name(loader, name).text);
    return loader->failed ? NULL : tensor;
}

void loader_ignore(struct loader *loader, const char *name)
{
    const struct gguf_tensor *tensor = loader_peek(loader, name);
    if (tensor)
        loader->claimed[tensor - gguf_tensor_at(loader->file, 0)] = true;
}

void loader_ignore_layer(struct loader *loader)
{
    struct name prefix = tensor_name(loader, "");
    for (size_t i = 0; i < gguf_tensor_count(loader->file); i++)
        loader->claimed[i] |=
            !strncmp(gguf_tensor_at(loader->file, i)->name, prefix.text, strlen(prefix.text));
}

const struct gguf_tensor *loader_tensor(struct loader *loader, const char *name, uint32_t n_cols,
                                        uint32_t n_rows)
{
    const struct gguf_tensor *tensor = require(loader, name);
    if (!tensor)
        return NULL;
    bool is_flat = tensor->size[2] == 1 && tensor->size[3] == 1;
    if (tensor->size[0] != n_cols || tensor->size[1] != n_rows || !is_flat) {
        loader_fail(loader, ERR_INVALID,
                    "tensor %s has the shape [%" PRIu64 ", %" PRIu64 "%s]; the metadata implies [%u, %u]",
                    tensor->name, tensor->size[0], tensor->size[1], is_flat ? "" : ", ...", n_cols, n_rows);
        return NULL;
    }
    loader_ignore(loader, name);
    return tensor;
}

uint32_t loader_rows(struct loader *loader, const char *name, uint32_t max)
{
    const struct gguf_tensor *tensor = require(loader, name);
    if (!tensor)
        return 1;
    if (tensor->size[1] <= max)
        return (uint32_t)tensor->size[1];
    loader_fail(loader, ERR_UNSUPPORTED, "tensor %s has %" PRIu64 " rows; the limit is %u", tensor->name,
                tensor->size[1], max);
    return 1;
}

/* Ollama keeps the vision and audio encoders in the same file; text does not pass through them. */
static bool is_encoder_tensor(const char *name)
{
    static const char *const prefixes[] = { "v.", "a.", "mm.", "model.vision_tower.", "model.audio_tower." };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
            return true;
    return false;
}

void loader_refuse_unclaimed(struct loader *loader)
{
    for (size_t i = 0; i < gguf_tensor_count(loader->file); i++) {
        const char *name = gguf_tensor_at(loader->file, i)->name;
        if (!loader->claimed[i] && !is_encoder_tensor(name))
            loader_fail(loader, ERR_UNSUPPORTED,
                        "tensor %s is not supported in a %s model, and the answers would be wrong without it",
                        name, loader->family->name);
    }
}

static struct matrix describe_rows(const struct gguf_tensor *tensor, uint32_t n_rows)
{
    return (struct matrix){ .type = tensor->type,
                            .n_cols = (uint32_t)tensor->size[0],
                            .n_rows = n_rows,
                            .row_bytes = quant_row_bytes(tensor->type, tensor->size[0]) };
}

void loader_view(struct loader *loader, struct matrix *matrix, const struct gguf_tensor *tensor,
                 uint32_t first_row, uint32_t n_rows)
{
    if (!tensor)
        return;
    *matrix = describe_rows(tensor, n_rows);
    storage_add_matrix(loader->storage, matrix, tensor->offset + first_row * matrix->row_bytes);
}

void loader_matrix(struct loader *loader, struct matrix *matrix, const char *name, uint32_t n_cols,
                   uint32_t n_rows)
{
    loader_view(loader, matrix, loader_tensor(loader, name, n_cols, n_rows), 0, n_rows);
}

void loader_lookup(struct loader *loader, struct lookup *table, const char *name, uint32_t n_cols,
                   uint32_t n_rows)
{
    const struct gguf_tensor *tensor = loader_tensor(loader, name, n_cols, n_rows);
    if (tensor)
        *table = (struct lookup){ describe_rows(tensor, n_rows), tensor->offset, 1 };
}

const float *loader_floats(struct loader *loader, const struct gguf_tensor *tensor, bool by_columns)
{
    const float *values = tensor ? storage_add_vector(loader->storage, tensor, by_columns) : NULL;
    if (!values)
        loader_fail(loader, ERR_MEMORY, "out of memory");
    return values;
}

const float *loader_vector(struct loader *loader, const char *name, uint32_t n_values)
{
    return loader_floats(loader, loader_tensor(loader, name, n_values, 1), false);
}
