/* Random tensor data, the same on every run. Quantizing billions of values would take minutes, so a pool of
 * blocks is encoded once for each type and row length, and a matrix draws its blocks from there. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "synth.h"

#define POOL_VALUES ((size_t)1 << 18)
#define LOGIT_DEVIATION 2.0f
#define MAX_POOLS 16
#define CHUNK_BYTES ((size_t)1 << 18)

struct pool {
    enum quant_type type;
    uint32_t n_cols;
    uint8_t bytes[POOL_VALUES * sizeof(float)];
};

struct generator {
    struct gguf_writer *writer;
    unsigned short seed[3];
    size_t n_pools;
    struct pool pools[MAX_POOLS];
    float values[POOL_VALUES];
    uint8_t chunk[CHUNK_BYTES];
};

/* Box and Muller's method. */
static float random_normal(struct generator *g)
{
    double radius = sqrt(-2 * log(1 - erand48(g->seed)));
    return (float)(radius * cos(2 * M_PI * erand48(g->seed)));
}

static const struct pool *find_pool(struct generator *g, const struct tensor *tensor)
{
    for (size_t i = 0; i < min_size(g->n_pools, MAX_POOLS); i++)
        if (g->pools[i].type == tensor->type && g->pools[i].n_cols == tensor->n_cols)
            return &g->pools[i];
    /* Each block has its negative in the pool, or all rows would lean the same way. */
    for (size_t i = 0; i < POOL_VALUES / 2; i++) {
        g->values[i] = random_normal(g) / sqrtf((float)tensor->n_cols);
        g->values[POOL_VALUES / 2 + i] = -g->values[i];
    }
    struct pool *pool = &g->pools[g->n_pools++ % MAX_POOLS];
    pool->type = tensor->type;
    pool->n_cols = tensor->n_cols;
    quant_encode(pool->type, g->values, NULL, pool->bytes, POOL_VALUES);
    return pool;
}

/* Every matrix keeps the size of its input, so the final norm alone sets the spread of the logits. */
static int put_matrix(struct generator *g, const struct tensor *tensor, struct error *err)
{
    const struct pool *pool = find_pool(g, tensor);
    size_t piece_values = max_size(quant_info(tensor->type)->block_values, QUANT_GROUP_VALUES);
    size_t piece_bytes = quant_row_bytes(tensor->type, piece_values),
           last_piece = POOL_VALUES / piece_values - 1;
    for (size_t n_left = (size_t)tensor->n_cols * tensor->n_rows / piece_values, n; n_left > 0; n_left -= n) {
        n = min_size(n_left, CHUNK_BYTES / piece_bytes);
        for (size_t i = 0; i < n; i++) {
            size_t piece = (size_t)nrand48(g->seed) >> 16 & last_piece; /* its low bits repeat too soon */
            memcpy(g->chunk + i * piece_bytes, pool->bytes + piece * piece_bytes, piece_bytes);
        }
        if (gguf_put_data(g->writer, g->chunk, n * piece_bytes, err) != 0)
            return -1;
    }
    return 0;
}

/* A vector or a convolution's kernel. */
static int put_floats(struct generator *g, const struct tensor *tensor, enum family_id family,
                      struct error *err)
{
    float mean = 1, deviation = 0.1f, unit = 1 / sqrtf((float)tensor->n_cols);
    if (tensor->role == TENSOR_FINAL_NORM) {
        /* With weights of either sign, a tied model does not simply predict the token that it has just read.
         */
        mean = 0;
        deviation = LOGIT_DEVIATION;
    } else if (tensor->role == TENSOR_KERNEL || strstr(tensor->name, ".bias")) {
        mean = 0;
        deviation = unit;
    } else if (tensor->is_logarithm) {
        mean = -0.1f;
        deviation = 0.01f;
    } else if (family == GEMMA4 && strstr(tensor->name, "attn_k_norm")) {
        /* Gemma 4 does not scale its attention scores, and leaves that to this weight. */
        mean = unit;
        deviation = unit / 10;
    }
    size_t n_values = (size_t)tensor->n_cols * tensor->n_rows;
    for (size_t i = 0; i < n_values; i++)
        g->values[i] = tensor->values ? tensor->values[i] : mean + random_normal(g) * deviation;
    return gguf_put_data(g->writer, g->values, n_values * sizeof(float), err);
}

int synth_put_weights(struct gguf_writer *writer, const struct tensor_list *list, enum family_id family,
                      struct error *err)
{
    struct generator *g = calloc(1, sizeof *g);
    if (!g)
        return error_set(err, ERR_MEMORY, "out of memory for the random blocks");
    g->writer = writer;
    g->seed[2] = 1;
    const struct tensor *end = list->items + list->n_items;
    for (const struct tensor *t = list->items; t < end; t++)
        gguf_put_tensor(writer, t->name, t->type, t->n_dims, (const uint64_t[]){ t->n_cols, t->n_rows });
    int status = 0;
    for (const struct tensor *t = list->items; t < end && status == 0; t++)
        status = t->n_dims == 2 && t->role != TENSOR_KERNEL ? put_matrix(g, t, err)
                                                            : put_floats(g, t, family, err);
    free(g);
    return status;
}
