/* Writing GGUF files as a stream: all keys, all tensor descriptions, then the tensors' bytes in order.
 * The first failure is remembered, later calls do nothing, and gguf_writer_finish reports it. */
#ifndef SLM_FORMAT_GGUF_WRITER_H
#define SLM_FORMAT_GGUF_WRITER_H

#include <stdio.h>

#include "format/gguf.h"

struct gguf_writer;

/* Borrows an empty stream that can seek, and the name by which errors call it. */
int gguf_writer_open(struct gguf_writer **out, FILE *stream, const char *name, struct error *err);
void gguf_writer_close(struct gguf_writer *writer);

void gguf_put_u32(struct gguf_writer *writer, const char *key, uint32_t value);
void gguf_put_i32(struct gguf_writer *writer, const char *key, int32_t value);
void gguf_put_f32(struct gguf_writer *writer, const char *key, float value);
void gguf_put_bool(struct gguf_writer *writer, const char *key, bool value);
void gguf_put_string(struct gguf_writer *writer, const char *key, const char *text);
/* `items` are numbers or bools of `type`, or struct gguf_string for GGUF_STRING. */
void gguf_put_array(struct gguf_writer *writer, const char *key, enum gguf_type type, const void *items,
                    size_t n_items);
/* Copies a value of an open file. */
void gguf_put_value(struct gguf_writer *writer, const char *key, const struct gguf_value *value);

void gguf_put_tensor(struct gguf_writer *writer, const char *name, enum quant_type type, uint32_t n_dims,
                     const uint64_t *size);
/* The next bytes of tensor data, in pieces of any size; the writer adds the padding. */
int gguf_put_data(struct gguf_writer *writer, const void *data, size_t n_bytes, struct error *err);
int gguf_writer_finish(struct gguf_writer *writer, struct error *err);

#endif
