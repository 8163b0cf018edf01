/* Checked access to a model file while it is being described. The first failure is remembered; after it,
 * calls return harmless values within their bounds, so a description reads straight through and checks once.
 */
#ifndef SLM_MODEL_LOADER_H
#define SLM_MODEL_LOADER_H

#include "model/family.h"

#define LOADER_GLOBAL UINT32_MAX   /* for loader.layer */
#define LOADER_REQUIRED UINT32_MAX /* as a fallback */

struct loader {
    const struct gguf *file;
    const struct family *family;
    struct model_storage *storage;
    uint32_t n_layers; /* in the file, with those of a drafter */
    uint32_t layer;    /* whose tensors and per-layer values are meant */
    bool *claimed;     /* by tensor index: accounted for, so not unknown */
    bool failed;
    struct error *err;
};

#define loader_fail(loader, ...)                                                                             \
    ((loader)->failed ? (void)0 : (error_format((loader)->err, __VA_ARGS__), (void)((loader)->failed = true)))

static inline bool loader_has_trait(const struct loader *loader, enum family_trait trait)
{
    return (loader->family->traits & trait) != 0;
}

/* Keys lack their "<architecture>." here. */
const struct gguf_value *loader_find(const struct loader *loader, const char *key);
/* An integer from min to max. Within a layer, the file may also give an array with one for each layer. */
uint32_t loader_count(struct loader *loader, const char *key, uint32_t fallback, uint32_t min, uint32_t max);
/* A finite number that is not negative. A negative fallback makes the key required. */
float loader_number(struct loader *loader, const char *key, float fallback);
struct gguf_string loader_text(struct loader *loader, const char *key, const char *fallback);

/* Tensor names lack their "blk.<layer>." here. NULL if there is none. */
const struct gguf_tensor *loader_peek(const struct loader *loader, const char *name);
/* The tensor, which must have this shape; NULL after a failure. */
const struct gguf_tensor *loader_tensor(struct loader *loader, const char *name, uint32_t n_cols,
                                        uint32_t n_rows);
/* The number of rows of a required tensor, from 1 to max. */
uint32_t loader_rows(struct loader *loader, const char *name, uint32_t max);
/* Accepts a tensor that we have no use for, if it is there. */
void loader_ignore(struct loader *loader, const char *name);
/* The same for all tensors of the current layer. */
void loader_ignore_layer(struct loader *loader);
/* Fails on any tensor that nothing asked for: ignoring it would give wrong answers. */
void loader_refuse_unclaimed(struct loader *loader);

/* Rows of a tensor from loader_tensor, to be mapped. */
void loader_view(struct loader *loader, struct matrix *matrix, const struct gguf_tensor *tensor,
                 uint32_t first_row, uint32_t n_rows);
void loader_matrix(struct loader *loader, struct matrix *matrix, const char *name, uint32_t n_cols,
                   uint32_t n_rows);
/* A table that is not mapped. */
void loader_lookup(struct loader *loader, struct lookup *table, const char *name, uint32_t n_cols,
                   uint32_t n_rows);
/* A tensor from loader_tensor as floats, row by row or column by column. */
const float *loader_floats(struct loader *loader, const struct gguf_tensor *tensor, bool by_columns);
const float *loader_vector(struct loader *loader, const char *name, uint32_t n_values);

#endif
