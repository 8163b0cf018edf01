/* Makes the endless model by editing a copy of a tiny one in place. */
#include "tests/support/endless.h"

#include <ctype.h>
#include <string.h>

#include "format/gguf.h"
#include "tests/support/process.h"
#include "tests/support/tiny.h"

static void lengthen_context(char *data, size_t n_bytes)
{
    static const char key[] = "qwen3.context_length";
    const uint32_t context = 1 << 20;
    char *found = memmem(data, n_bytes, key, strlen(key));
    assert_non_null(found);
    if (found)
        memcpy(found + strlen(key) + sizeof(uint32_t), &context, sizeof context); /* after the value's type */
}

/* The embedding is also the output matrix, so a zero row makes a logit 0, while half of the others are more.
 */
const char *support_endless_model(bool thinks)
{
    const char *source = support_tiny_model("qwen3", "f32");
    size_t n_bytes;
    char *data = support_read_file(source, &n_bytes);
    struct gguf *file;
    struct error err;
    assert_int_equal(gguf_open(&file, source, &err), 0);
    const struct gguf_tensor *embedding = gguf_find_tensor(file, "token_embd.weight");
    const struct gguf_value *tokens = gguf_find(file, "tokenizer.ggml.tokens");
    size_t row_bytes = embedding->size[0] * sizeof(float);
    const uint8_t *cursor = tokens->data;
    for (size_t i = 0; i < tokens->n_items; i++) {
        struct gguf_string token = gguf_next_string(&cursor);
        bool is_marker = gguf_string_is(token, "<think>") || gguf_string_is(token, "</think>");
        if (!islower((unsigned char)token.text[0]) && !(thinks && is_marker))
            memset(data + embedding->offset + i * row_bytes, 0, row_bytes);
    }
    gguf_close(file);
    lengthen_context(data, n_bytes);
    const char *path = process_new_file("endless.gguf");
    support_write_file(path, data, n_bytes);
    return path;
}
