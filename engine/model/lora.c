/* Reading an adapter's pairs, and finding the matrices that they belong to. */
#include "model/lora.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"

#define A_SUFFIX ".weight.lora_a"
#define B_SUFFIX ".weight.lora_b"
#define TARGET(name, member, place)                                                                          \
    {                                                                                                        \
        name, offsetof(struct layer, member), place                                                          \
    }

const struct lora_target lora_targets[] = {
    [LORA_Q] = TARGET("attn_q", attn.q, 0),
    [LORA_K] = TARGET("attn_k", attn.k, 1),
    [LORA_V] = TARGET("attn_v", attn.v, 2),
    [LORA_OUTPUT] = TARGET("attn_output", attn.output, 0),
    [LORA_GATE] = TARGET("ffn_gate", ffn_gate, 0),
    [LORA_UP] = TARGET("ffn_up", ffn_up, 1),
    [LORA_DOWN] = TARGET("ffn_down", ffn_down, 0),
    TARGET("attn_gate", attn.gate, 3),
    TARGET("attn_qkv", delta.qkv, 0),
    TARGET("attn_gate", delta.gate, 1),
    TARGET("ssm_beta", delta.beta, 2),
    TARGET("ssm_alpha", delta.alpha, 3),
    TARGET("ssm_out", delta.out, 0),
    TARGET("shortconv.in_proj", conv.in, 0),
    TARGET("shortconv.out_proj", conv.out, 0),
};

/* Tensors that hold the rows of several targets, one after the other. */
static const struct {
    const char *name;
    size_t first, n_targets;
} fused[] = { { "attn_qkv", LORA_Q, 3 }, { "ffn_up", LORA_GATE, 2 } };

struct reader {
    struct lora *lora;
    const struct gguf *file;
    const struct model *model;
    struct arena *arena;
    float alpha;
    struct error *err;
};

static bool has_suffix(const char *name, const char *suffix)
{
    return strlen(name) > strlen(suffix) && strcmp(name + strlen(name) - strlen(suffix), suffix) == 0;
}

static size_t products_bytes(const struct gguf *file)
{
    size_t rank = 0;
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        if (has_suffix(gguf_tensor_at(file, i)->name, A_SUFFIX))
            rank = max_size(rank, min_size(gguf_tensor_at(file, i)->size[1], LORA_MAX_RANK));
    return FORWARD_MAX_TOKENS * rank * sizeof(float);
}

static size_t pairs_bytes(const struct gguf *file)
{
    return LORA_MAX_SHARING * gguf_tensor_count(file) * sizeof(struct lora_pair);
}

size_t lora_bytes(const struct gguf *file)
{
    struct arena arena = { 0 };
    arena_take(&arena, pairs_bytes(file));
    arena_take(&arena, LORA_MAX_SHARING * products_bytes(file));
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        arena_take(&arena, gguf_tensor_values(gguf_tensor_at(file, i)) * sizeof(uint16_t));
    return arena.used_bytes;
}

/* NULL after a failure. */
static uint16_t *read_halves(struct reader *r, const struct gguf_tensor *tensor, bool transposes)
{
    enum { STEP_VALUES = 4 * QUANT_MAX_BLOCK_VALUES };
    uint8_t stored[STEP_VALUES * sizeof(float)];
    float values[STEP_VALUES];
    size_t n_values = gguf_tensor_values(tensor), n_cols = tensor->size[0], n_rows = tensor->size[1];
    uint16_t *halves = arena_take(r->arena, n_values * sizeof *halves);
    for (size_t done = 0; done < n_values; done += STEP_VALUES) {
        size_t n = min_size(n_values - done, STEP_VALUES);
        if (!gguf_read_at(gguf_fd(r->file), stored, quant_row_bytes(tensor->type, n),
                          tensor->offset + quant_row_bytes(tensor->type, done))) {
            error_format(r->err, ERR_IO, "cannot read %s: %s", tensor->name, strerror(errno));
            return NULL;
        }
        quant_decode(tensor->type, stored, values, n);
        for (size_t i = done; i < done + n; i++) {
            if (!(fabsf(values[i - done]) <= HALF_MAX)) {
                error_format(r->err, ERR_INVALID, "%s holds a value that is no usable weight", tensor->name);
                return NULL;
            }
            halves[transposes ? i % n_cols * n_rows + i / n_cols : i] = half_from_float(values[i - done]);
        }
    }
    return halves;
}

/* Sets the base and the place of a pair for each matrix that a tensor of n_rows holds. Returns how many.
 */
static size_t find_bases(const struct reader *r, const char *name, size_t n_rows, struct lora_pair *pairs)
{
    if (strcmp(name, "output") == 0) {
        *pairs = (struct lora_pair){ .base = &r->model->output };
        return 1;
    }
    char *rest = NULL;
    unsigned long index = strncmp(name, "blk.", 4) == 0 ? strtoul(name + 4, &rest, 10) : 0;
    if (!rest || *rest++ != '.' || index >= r->model->n_layers)
        return 0;
    const struct layer *layer = &r->model->layers[index];
    size_t first = 0, n_targets = 0;
    for (size_t i = 0; i < COUNT_OF(lora_targets); i++) {
        if (strcmp(rest, lora_targets[i].name) == 0 && lora_matrix(layer, i)->n_rows > 0) {
            first = i;
            n_targets = 1;
        }
    }
    for (size_t i = 0; i < COUNT_OF(fused); i++) {
        size_t n_first_rows = lora_matrix(layer, fused[i].first)->n_rows;
        if (strcmp(rest, fused[i].name) == 0 && n_first_rows > 0 && n_rows > n_first_rows) {
            first = fused[i].first;
            n_targets = fused[i].n_targets;
        }
    }
    for (size_t i = 0; i < n_targets; i++)
        pairs[i] = (struct lora_pair){ .base = lora_matrix(layer, first + i),
                                       .place = lora_targets[first + i].place };
    return n_targets;
}

static bool fits(const struct gguf_tensor *a, const struct gguf_tensor *b, const struct lora_pair *pairs,
                 size_t n_pairs)
{
    size_t n_rows = 0, rank = a->size[1];
    for (size_t i = 0; i < n_pairs; i++)
        n_rows += pairs[i].base->n_rows;
    return a->size[0] == pairs->base->n_cols && gguf_tensor_values(a) == a->size[0] * rank &&
           b->size[0] == rank && b->size[1] == n_rows && gguf_tensor_values(b) == rank * n_rows;
}

static int read_pair(struct reader *r, const char *name, const struct gguf_tensor *a,
                     const struct gguf_tensor *b)
{
    struct lora_pair *pairs = r->lora->pairs + r->lora->n_pairs;
    size_t rank = a->size[1], n_pairs = find_bases(r, name, b->size[1], pairs);
    if (n_pairs == 0)
        return error_set(r->err, ERR_UNSUPPORTED, "it adapts %s, which %s", name,
                         strcmp(name, "token_embd") == 0 ? "is not supported" : "this model cannot adapt");
    if (!fits(a, b, pairs, n_pairs))
        return error_set(r->err, ERR_INVALID, "it is for another model: %s has another size", name);
    if (rank > LORA_MAX_RANK)
        return error_set(r->err, ERR_UNSUPPORTED, "%s has rank %zu; the limit is %d", name, rank,
                         LORA_MAX_RANK);
    const uint16_t *a_halves = read_halves(r, a, false),
                   *b_halves = a_halves ? read_halves(r, b, true) : NULL;
    if (!b_halves)
        return -1;
    for (struct lora_pair *pair = pairs; pair < pairs + n_pairs; b_halves += pair++->base->n_rows) {
        pair->a = (struct matrix){ .data = (const uint8_t *)a_halves,
                                   .type = QUANT_F16,
                                   .n_cols = pair->base->n_cols,
                                   .n_rows = (uint32_t)rank,
                                   .row_bytes = pair->base->n_cols * sizeof *a_halves };
        pair->b = b_halves;
        pair->b_stride = b->size[1];
        pair->scale = r->alpha != 0 ? r->alpha / (float)rank : 1;
    }
    r->lora->n_pairs += n_pairs;
    return 0;
}

static int read_tensor(struct reader *r, const struct gguf_tensor *tensor)
{
    bool is_a = has_suffix(tensor->name, A_SUFFIX);
    char name[sizeof tensor->name], other_name[sizeof name + sizeof A_SUFFIX];
    if (!is_a && !has_suffix(tensor->name, B_SUFFIX))
        return error_set(r->err, ERR_UNSUPPORTED, "its tensor %s is no half of a LoRA pair", tensor->name);
    snprintf(name, sizeof name, "%.*s", (int)(strlen(tensor->name) - strlen(A_SUFFIX)), tensor->name);
    snprintf(other_name, sizeof other_name, "%s%s", name, is_a ? B_SUFFIX : A_SUFFIX);
    const struct gguf_tensor *other = gguf_find_tensor(r->file, other_name);
    if (!other)
        return error_set(r->err, ERR_INVALID, "its tensor %s is missing", other_name);
    return is_a ? read_pair(r, name, tensor, other) : 0;
}

static int compare_bases(const void *a, const void *b)
{
    uintptr_t x = (uintptr_t)((const struct lora_pair *)a)->base,
              y = (uintptr_t)((const struct lora_pair *)b)->base;
    return (x > y) - (x < y);
}

int lora_read(struct lora *lora, const struct gguf *file, const struct model *model, struct arena *arena,
              struct error *err)
{
    struct reader r = { lora, file, model, arena, .err = err };
    if (gguf_find(file, "adapter.alora.invocation_tokens"))
        return error_set(err, ERR_UNSUPPORTED, "activated adapters (aLoRA) are not supported");
    if (gguf_get_f32(file, "adapter.lora.alpha", &r.alpha, err) < 0)
        return -1;
    if (!isfinite(r.alpha))
        return error_set(err, ERR_INVALID, "adapter.lora.alpha is no number");
    *lora = (struct lora){ .pairs = arena_take(arena, pairs_bytes(file)) };
    for (size_t i = 0; i < LORA_MAX_SHARING; i++)
        lora->products[i] = arena_take(arena, products_bytes(file));
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        if (read_tensor(&r, gguf_tensor_at(file, i)) < 0)
            return -1;
    qsort(lora->pairs, lora->n_pairs, sizeof *lora->pairs, compare_bases);
    for (size_t i = 1; i < lora->n_pairs; i++)
        if (lora->pairs[i].base == lora->pairs[i - 1].base)
            return error_set(err, ERR_INVALID, "it has two pairs for one matrix");
    return 0;
}

const struct lora_pair *lora_find(const struct lora *lora, const struct matrix *base)
{
    const struct lora_pair key = { .base = base };
    return lora ? bsearch(&key, lora->pairs, lora->n_pairs, sizeof key, compare_bases) : NULL;
}
