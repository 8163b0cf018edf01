/* Reading one safetensors file. Opening checks the whole header; data is read in pieces, never mapped. */
#ifndef SLM_FORMAT_SAFETENSORS_H
#define SLM_FORMAT_SAFETENSORS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "quant/quant.h"

#define SAFETENSORS_MAX_DIMS 8

struct safetensors_tensor {
    const char *name;
    const char *dtype;    /* "BF16" */
    enum quant_type type; /* QUANT_COUNT unless the dtype is F32, F16 or BF16 */
    uint32_t n_dims;
    uint64_t shape[SAFETENSORS_MAX_DIMS]; /* the last is the row length */
    uint64_t offset;                      /* from the start of the file */
    uint64_t n_bytes;
};

struct safetensors;

/* Errors name the path, here and below. */
int safetensors_open(struct safetensors **out, const char *path, struct error *err);
void safetensors_close(struct safetensors *file);

size_t safetensors_count(const struct safetensors *file);
/* In the order of their data. */
const struct safetensors_tensor *safetensors_at(const struct safetensors *file, size_t index);
/* Reads a range that lies within the tensor's bytes. */
int safetensors_read(const struct safetensors *file, const struct safetensors_tensor *tensor, uint64_t offset,
                     void *dst, size_t n_bytes, struct error *err);

#endif
