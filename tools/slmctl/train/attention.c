/* Attention and its gradients, head by head and segment by segment. A segment sees the shared start and
 * itself. The probabilities are not kept, but computed again on the way back. */
#include <math.h>
#include <string.h>

#include "network.h"

#define KEY_UNIT 16       /* rows of scores are padded to whole vectors */
#define LEAST_SCORE (-30) /* below the largest; less would give subnormal numbers, which are slow */

/* One head of queries in one segment. */
struct block {
    const struct network *net;
    const struct attention *attn;
    size_t q_stride, kv_stride, q_offset, kv_offset; /* the offsets are the head's, in a token's row */
    size_t first, n_queries;                         /* the segment's tokens */
    size_t n_shared, n_columns;                      /* keys before its own; all, padded */
    float *transposed;                               /* [head_size][n_columns] */
    float *scores, *d_scores;                        /* [n_queries][n_columns] */
};

size_t attention_scratch_bytes(size_t max_tokens)
{
    return (MODEL_MAX_HEAD_SIZE + 2 * max_tokens) * round_up(max_tokens, KEY_UNIT) * sizeof(float);
}

static struct block block_of(const struct network *net, const struct attention *attn, size_t head,
                             size_t segment)
{
    const size_t *starts = net->segments.starts, size = attn->head_size;
    struct block b = { .net = net,
                       .attn = attn,
                       .q_stride = attn->n_heads * size,
                       .kv_stride = attn->n_kv_heads * size,
                       .q_offset = head * size,
                       .kv_offset = head / (attn->n_heads / attn->n_kv_heads) * size,
                       .first = starts[segment],
                       .n_queries = starts[segment + 1] - starts[segment],
                       .n_shared = segment > 0 ? starts[1] : 0,
                       .transposed = network_scratch(net) };
    b.n_columns = round_up(b.n_shared + b.n_queries, KEY_UNIT);
    b.scores = b.transposed + size * b.n_columns;
    b.d_scores = b.scores + b.n_queries * b.n_columns;
    return b;
}

/* scores[query][key] = the product of their rows in by_query and in by_key */
static void dot_rows(const struct block *b, float *scores, const float *by_query, const float *by_key)
{
    size_t size = b->attn->head_size;
    memset(b->transposed, 0, size * b->n_columns * sizeof(float));
    for (size_t key = 0; key < b->n_shared + b->n_queries; key++) {
        const float *row = by_key + (key < b->n_shared ? key : b->first + key - b->n_shared) * b->kv_stride;
        for (size_t i = 0; i < size; i++)
            b->transposed[i * b->n_columns + key] = row[b->kv_offset + i];
    }
    memset(scores, 0, b->n_queries * b->n_columns * sizeof *scores);
    b->net->kernels->gemm(&(struct gemm_job){ b->n_queries, b->n_columns, size, scores, b->n_columns,
                                              by_query + b->first * b->q_stride + b->q_offset, b->q_stride, 1,
                                              b->transposed, b->n_columns, QUANT_F32 });
}

/* Adds to each query's row the keys' rows, weighted by the scores. */
static void add_to_queries(const struct block *b, float *by_query, const float *scores, const float *by_key)
{
    const size_t firsts[] = { 0, b->first }, counts[] = { b->n_shared, b->n_queries };
    for (size_t i = 0; i < COUNT_OF(counts); scores += counts[i++])
        b->net->kernels->gemm(&(struct gemm_job){
            b->n_queries, b->attn->head_size, counts[i], by_query + b->first * b->q_stride + b->q_offset,
            b->q_stride, scores, b->n_columns, 1, by_key + firsts[i] * b->kv_stride + b->kv_offset,
            b->kv_stride, QUANT_F32 });
}

/* The other way round, into rows that are laid out as the queries' are. */
static void add_to_keys(const struct block *b, float *by_key, const float *scores, const float *by_query)
{
    const size_t firsts[] = { 0, b->first }, counts[] = { b->n_shared, b->n_queries };
    for (size_t i = 0; i < COUNT_OF(counts); scores += counts[i++])
        b->net->kernels->gemm(&(struct gemm_job){
            counts[i], b->attn->head_size, b->n_queries, by_key + firsts[i] * b->q_stride + b->q_offset,
            b->q_stride, scores, 1, b->n_columns, by_query + b->first * b->q_stride + b->q_offset,
            b->q_stride, QUANT_F32 });
}

static void find_probabilities(const struct block *b, const struct network_layer *layer)
{
    dot_rows(b, b->scores, layer->q, layer->k);
    for (size_t query = 0; query < b->n_queries; query++) {
        float *row = b->scores + query * b->n_columns, top = -INFINITY, total = 0;
        size_t end = b->n_shared + query + 1, window = b->attn->window;
        size_t begin = window && end > window ? end - window : 0;
        for (size_t i = begin; i < end; i++)
            top = row[i] > top ? row[i] : top;
        for (size_t i = 0; i < b->n_columns; i++)
            total += row[i] = i >= begin && i < end && row[i] - top > LEAST_SCORE ? expf(row[i] - top) : 0;
#pragma omp simd
        for (size_t i = begin; i < end; i++)
            row[i] /= total;
    }
}

static void clear(const struct network *net, const struct attention *attn, float *by_query)
{
    memset(by_query, 0, net->n_tokens * attn->q.n_rows * sizeof *by_query);
}

void attention_forward(const struct network *net, const struct network_layer *layer)
{
    const struct attention *attn = &layer->weights->attn;
    clear(net, attn, layer->mixed);
    IN_PARALLEL
    for (size_t i = 0; i < attn->n_heads * net->segments.n_segments; i++) {
        struct block b = block_of(net, attn, i % attn->n_heads, i / attn->n_heads);
        find_probabilities(&b, layer);
        add_to_queries(&b, layer->mixed, b.scores, layer->v);
    }
}

static void pass_back(const struct block *b, const struct network_layer *layer)
{
    const struct network *net = b->net;
    find_probabilities(b, layer);
    dot_rows(b, b->d_scores, net->d_mixed, layer->v);
    for (size_t at = 0; at < b->n_queries * b->n_columns; at += b->n_columns) {
        float *d_row = b->d_scores + at, *row = b->scores + at, mean = 0;
#pragma omp simd reduction(+ : mean)
        for (size_t i = 0; i < b->n_columns; i++)
            mean += row[i] * d_row[i];
#pragma omp simd
        for (size_t i = 0; i < b->n_columns; i++)
            d_row[i] = row[i] * (d_row[i] - mean);
    }
    add_to_keys(b, net->d_head_v, b->scores, net->d_mixed);
    add_to_keys(b, net->d_head_k, b->d_scores, layer->q);
    add_to_queries(b, net->d_q, b->d_scores, layer->k);
}

void attention_backward(const struct network *net, const struct network_layer *layer)
{
    const struct attention *attn = &layer->weights->attn;
    clear(net, attn, net->d_q);
    clear(net, attn, net->d_head_k);
    clear(net, attn, net->d_head_v);
    IN_PARALLEL
    for (size_t head = 0; head < attn->n_heads; head++) {
        for (size_t segment = 0; segment < net->segments.n_segments;
             segment++) { /* all add to the shared keys */
            struct block b = block_of(net, attn, head, segment);
            pass_back(&b, layer);
        }
    }
}
