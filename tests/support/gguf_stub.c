/* Parsing and writing stubs. */
#include "tests/support/gguf_stub.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "format/gguf_writer.h"
#include "tests/support/support.h"

struct words {
    struct word {
        const char *name;
        char kind; /* '=' for a key, ':' for a tensor, NUL once removed */
        char *value;
        enum quant_type type;
        uint64_t size[2], addend;
    } items[128];
    size_t n_items;
};

static struct word *word_named(struct words *words, const char *name)
{
    for (size_t i = 0; i < words->n_items; i++)
        if (!strcmp(words->items[i].name, name))
            return &words->items[i];
    assert_true(words->n_items < COUNT_OF(words->items));
    return &words->items[words->n_items++];
}

static void parse(struct words *words, const char *stub)
{
    char *rest = NULL;
    for (char *text = strtok_r(support_format("%s", stub), " ", &rest); text;
         text = strtok_r(NULL, " ", &rest)) {
        char *end = text + strcspn(text, "=:"), kind = *end;
        *end = '\0';
        for (int layer = 0; layer < (*text == '*' ? 2 : 1); layer++) {
            const char *name = *text == '*' ? support_format("%d%s", layer, text + 1) : text;
            *word_named(words, name) =
                (struct word){ .name = name, .kind = kind, .value = kind ? end + 1 : end };
        }
    }
}

static void put_key(struct gguf_writer *writer, const char *key, char *value)
{
    char *end;
    if (*value == '[') {
        int32_t items[8];
        size_t n_items = 0;
        while (*value != ']')
            items[n_items++] = (int32_t)strtol(value + 1, &value, 10);
        gguf_put_array(writer, key, GGUF_I32, items, n_items);
        return;
    }
    float number = strtof(value, &end);
    if (*end)
        gguf_put_string(writer, key, value);
    else if (strchr(value, '.'))
        gguf_put_f32(writer, key, number);
    else
        gguf_put_i32(writer, key, (int32_t)strtol(value, NULL, 10));
}

static void put_description(struct gguf_writer *writer, struct word *word)
{
    char *end;
    word->size[0] = strtoul(word->value, &end, 10);
    word->size[1] = *end == 'x' ? strtoul(end + 1, &end, 10) : 1;
    word->addend = *end == '+' ? strtoul(end + 1, &end, 10) : 0;
    while (*end && strcmp(quant_name(word->type), end + 1) != 0)
        word->type++;
    const char *name =
        support_format("%s%s%s", isdigit(*word->name) ? "blk." : "", word->name,
                       strstr(word->name, ".bias") || fnmatch("*ssm_a", word->name, 0) == 0 ? "" : ".weight");
    gguf_put_tensor(writer, name, word->type, word->size[1] > 1 ? 2 : 1, word->size);
}

static void put_values(struct gguf_writer *writer, const struct word *word)
{
    float values[QUANT_MAX_BLOCK_VALUES], stored[QUANT_MAX_BLOCK_VALUES];
    size_t n_values = word->size[0] * word->size[1];
    for (size_t done = 0; done < n_values; done += COUNT_OF(values)) {
        size_t n = min_size(n_values - done, COUNT_OF(values));
        for (size_t i = 0; i < n; i++)
            values[i] = (float)(1 + (done + i) % 251 + word->addend);
        quant_encode(word->type, values, NULL, stored, n);
        struct error err;
        assert_int_equal(gguf_put_data(writer, stored, quant_row_bytes(word->type, n), &err), 0);
    }
}

const char *gguf_stub_write(const char *stub)
{
    struct words words = { .n_items = 0 };
    parse(&words, stub);
    const char *path = support_scratch("stub.gguf"),
               *prefix = word_named(&words, "general.architecture")->value;
    struct word *end = words.items + words.n_items;
    struct gguf_writer *writer;
    struct error err;
    remove(path); /* the one before may still be mapped */
    FILE *stream = fopen(path, "we");
    assert_int_equal(gguf_writer_open(&writer, stream, path, &err), 0);
    for (struct word *word = words.items; word < end; word++)
        if (word->kind == '=')
            put_key(writer, support_format("%s%s", *word->name == '.' ? prefix : "", word->name),
                    word->value);
    for (struct word *word = words.items; word < end; word++)
        if (word->kind == ':')
            put_description(writer, word);
    for (struct word *word = words.items; word < end; word++)
        if (word->kind == ':')
            put_values(writer, word);
    assert_int_equal(gguf_writer_finish(writer, &err), 0);
    gguf_writer_close(writer);
    fclose(stream);
    return path;
}

struct model *gguf_stub_load(const char *path, uint32_t context, struct error *err)
{
    struct gguf *file;
    struct model *model = NULL;
    if (gguf_open(&file, path, err) == 0)
        model_open(&model, file, QUANT_F16, err);
    gguf_close(file);
    if (model && model_load(model, context, false, err) < 0) {
        model_close(model);
        return NULL;
    }
    return model;
}
