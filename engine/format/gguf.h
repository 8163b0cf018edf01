/* Reading GGUF files. gguf_open checks every count, size and offset, so accessors only check types. */
#ifndef SLM_FORMAT_GGUF_H
#define SLM_FORMAT_GGUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "quant/quant.h"

#define GGUF_DEFAULT_ALIGNMENT 32

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64
};

/* Borrowed from the file, not terminated, and not necessarily UTF-8. */
struct gguf_string {
    const char *text;
    size_t n_bytes;
};

/* A metadata value. A scalar reads as an array of one. */
struct gguf_value {
    enum gguf_type type; /* of the elements; never GGUF_ARRAY */
    bool is_array;
    size_t n_items;
    const uint8_t *data; /* unaligned */
};

struct gguf_tensor {
    char name[64];
    enum quant_type type;
    uint32_t n_dims;
    uint64_t size[4]; /* size[0] is the row length; missing sizes are 1 */
    uint64_t offset;  /* from the start of the file */
    uint64_t n_bytes;
};

static inline uint64_t gguf_tensor_values(const struct gguf_tensor *tensor)
{
    return tensor->size[0] * tensor->size[1] * tensor->size[2] * tensor->size[3];
}

struct gguf;

/* Errors name the path. */
int gguf_open(struct gguf **out, const char *path, struct error *err);
void gguf_close(struct gguf *file);
int gguf_fd(const struct gguf *file);
uint64_t gguf_file_bytes(const struct gguf *file);
/* The most memory that an open file holds, its metadata's pages included. */
uint64_t gguf_resident_bytes(const struct gguf *file);

size_t gguf_tensor_count(const struct gguf *file);
const struct gguf_tensor *gguf_tensor_at(const struct gguf *file, size_t index);
const struct gguf_tensor *gguf_find_tensor(const struct gguf *file, const char *name); /* or NULL */

const struct gguf_value *gguf_find(const struct gguf *file, const char *key); /* or NULL */

/* Typed scalars: 1 if found, 0 if absent (*out keeps its default), -1 for a wrong type or range. */
int gguf_get_u32(const struct gguf *file, const char *key, uint32_t *out, struct error *err);
int gguf_get_f32(const struct gguf *file, const char *key, float *out, struct error *err);
int gguf_get_bool(const struct gguf *file, const char *key, bool *out, struct error *err);
int gguf_get_string(const struct gguf *file, const char *key, struct gguf_string *out, struct error *err);

bool gguf_is_integer(const struct gguf_value *value); /* any integer type, or bool */
int64_t gguf_integer_at(const struct gguf_value *value, size_t index);
float gguf_f32_at(const struct gguf_value *value, size_t index);
/* Walks strings: start with *cursor = value->data and call at most n_items times. */
struct gguf_string gguf_next_string(const uint8_t **cursor);
bool gguf_string_is(struct gguf_string string, const char *text);

/* For messages: the start of a string from a file, with '?' for each byte that is not printable ASCII. */
struct gguf_label {
    char text[96];
};
struct gguf_label gguf_label(struct gguf_string string);

/* The size of one number or bool; 0 for strings and arrays. */
size_t gguf_type_bytes(enum gguf_type type);
/* Reads exactly n_bytes. False with errno set, to ENODATA if the file ends first. */
bool gguf_read_at(int fd, void *dst, size_t n_bytes, uint64_t offset);

#endif
