/* Each layer takes a text in two sweeps of batches: the first makes all queries, keys and values, and the
 * second attends and does the rest. */
#include "encoder/bert.h"

#include <math.h>

#include "model/storage.h"

#define BATCH_TOKENS MATMUL_MAX_TOKENS

struct bert_pass {
    const struct bert *bert;
    const struct bert_buffers *buffers;
    size_t n_tokens;
};

/* The input of a product, which is quantized when a matrix first needs that. */
struct batch {
    const float *x;
    size_t n_tokens;
    bool is_quantized;
};

static size_t head_size(const struct bert *bert)
{
    return bert->n_embd / bert->n_heads;
}

static size_t head_bytes(const struct bert *bert)
{
    return 2 * kv_block_bytes(QUANT_F16, head_size(bert));
}

void bert_lay_out(struct bert_buffers *buffers, const struct bert *bert, struct arena *arena)
{
    size_t widest = max_size(bert->n_ff, bert->n_embd);
    buffers->x = arena_take(arena, sizeof(float) * bert->max_tokens * bert->n_embd);
    buffers->q = arena_take(arena, sizeof(float) * bert->max_tokens * bert->n_embd);
    for (size_t i = 0; i < div_up(bert->max_tokens, KV_HEAD_TOKENS); i++)
        buffers->pages[i] = arena_take(arena, bert->n_heads * head_bytes(bert));
    buffers->hidden = arena_take(arena, sizeof(float) * BATCH_TOKENS * widest);
    buffers->ones = arena_take(arena, sizeof(float) * bert->n_ff);
    buffers->quantized = arena_take(arena, matmul_input_bytes(widest, BATCH_TOKENS));
    buffers->scratch = arena_take(arena, matmul_scratch_bytes(widest));
    for (size_t i = 0; buffers->ones && i < bert->n_ff; i++)
        buffers->ones[i] = 1;
}

static void add(float *restrict x, const float *restrict y, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        x[i] += y[i];
}

static void scale(float *x, float factor, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        x[i] *= factor;
}

static void normalize(const struct bert *bert, const struct bert_norm *norm, float *x, size_t n_tokens)
{
    size_t n = bert->n_embd;
    for (const float *end = x + n_tokens * n; x < end; x += n) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < n; i++)
            sum += x[i];
        float mean = sum / (float)n;
#pragma omp simd
        for (size_t i = 0; i < n; i++)
            x[i] -= mean;
        bert->kernels->rms_norm(x, x, norm->weight, n, bert->norm_epsilon);
        add(x, norm->bias, n);
    }
}

/* With `accumulate`, the product and the bias are added to `out`. */
static void multiply(const struct bert_pass *pass, const struct bert_linear *linear, struct batch *in,
                     float *out, bool accumulate)
{
    const struct kernels *kernels = pass->bert->kernels;
    size_t n_cols = linear->w.n_cols, n_rows = linear->w.n_rows;
    struct matmul_job job = { .w = &linear->w,
                              .row_end = n_rows,
                              .input = (const uint8_t *)in->x,
                              .input_stride = n_cols * sizeof(float),
                              .n_tokens = in->n_tokens,
                              .is_prompt = true,
                              .out = out,
                              .out_stride = n_rows,
                              .accumulate = accumulate,
                              .scratch = pass->buffers->scratch };
    if (!matmul_takes_floats(linear->w.type)) {
        job.input = pass->buffers->quantized;
        job.input_stride = in->n_tokens * MATMUL_CHUNK_BYTES;
        for (size_t t = 0; !in->is_quantized && t < in->n_tokens; t++)
            kernels->quantize(pass->buffers->quantized + t * MATMUL_CHUNK_BYTES, job.input_stride,
                              in->x + t * n_cols, n_cols);
        in->is_quantized = true;
    }
    kernels->matmul(&job);
    for (size_t t = 0; t < in->n_tokens; t++)
        add(out + t * n_rows, linear->bias, n_rows);
}

static bool look_up(const struct bert_pass *pass, const struct lookup *table, size_t row, float *dst)
{
    const struct matrix *rows = &table->rows;
    if (!gguf_read_at(storage_fd(pass->bert->storage), pass->buffers->scratch, rows->row_bytes,
                      table->file_offset + row * rows->row_bytes))
        return false;
    quant_decode(rows->type, pass->buffers->scratch, dst, rows->n_cols);
    return true;
}

static bool embed(const struct bert_pass *pass, const int32_t *ids, size_t n_first)
{
    const struct bert *bert = pass->bert;
    size_t n = bert->n_embd;
    for (size_t t = 0; t < pass->n_tokens; t++) {
        float *x = pass->buffers->x + t * n, *position = pass->buffers->hidden;
        if (!look_up(pass, &bert->tokens, (size_t)ids[t], x) || !look_up(pass, &bert->positions, t, position))
            return false;
        add(x, bert->types + (t < n_first ? 0 : n), n);
        add(x, position, n);
    }
    normalize(bert, &bert->embedding_norm, pass->buffers->x, pass->n_tokens);
    return true;
}

static void store_heads(const struct bert_pass *pass, const struct bert_linear *linear, enum kv_block block,
                        struct batch *in, size_t first)
{
    const struct bert *bert = pass->bert;
    const float *values = pass->buffers->hidden;
    multiply(pass, linear, in, pass->buffers->hidden, false);
    for (size_t t = first; t < first + in->n_tokens; t++) {
        struct kv_head head = { pass->buffers->pages[t / KV_HEAD_TOKENS], QUANT_F16, head_size(bert) };
        for (size_t h = 0; h < bert->n_heads; h++, head.data += head_bytes(bert), values += head.size)
            kv_head_store(head, block, t % KV_HEAD_TOKENS, values, bert->kernels);
    }
}

/* For n_queries tokens from `first`, each of which sees the whole text. */
static void attend(const struct bert_pass *pass, size_t first, size_t n_queries, float *out)
{
    const struct bert *bert = pass->bert;
    struct attend_job job = { .is_prompt = true,
                              .pages = pass->buffers->pages,
                              .type = QUANT_F16,
                              .head_size = head_size(bert),
                              .scratch = pass->buffers->scratch };
    float *q = pass->buffers->q + first * bert->n_embd;
    scale(q, 1 / sqrtf((float)job.head_size), n_queries * bert->n_embd);
    for (size_t h = 0; h < bert->n_heads; h++, job.head_offset += head_bytes(bert)) {
        for (size_t done = 0; done < n_queries; done += job.n_queries) {
            job.n_queries = min_size(n_queries - done, ATTEND_MAX_QUERIES);
            for (size_t i = 0; i < job.n_queries; i++) {
                size_t at = (done + i) * bert->n_embd + h * job.head_size;
                job.queries[i] = (struct attend_query){ .q = q + at, .end = pass->n_tokens };
                job.queries[i].out = out + at;
            }
            bert->kernels->attend(&job);
        }
    }
}

/* The kernel has the tanh form of GELU, which is within 0.0005 of BERT's own. */
static void finish_batch(const struct bert_pass *pass, const struct bert_layer *layer, size_t first, size_t n)
{
    const struct bert *bert = pass->bert;
    float *x = pass->buffers->x + first * bert->n_embd, *hidden = pass->buffers->hidden;
    attend(pass, first, n, hidden);
    multiply(pass, &layer->output, &(struct batch){ .x = hidden, .n_tokens = n }, x, true);
    normalize(bert, &layer->attention_norm, x, n);
    multiply(pass, &layer->up, &(struct batch){ .x = x, .n_tokens = n }, hidden, false);
    for (size_t t = 0; t < n; t++)
        bert->kernels->gelu_gate(hidden + t * bert->n_ff, pass->buffers->ones, bert->n_ff);
    multiply(pass, &layer->down, &(struct batch){ .x = hidden, .n_tokens = n }, x, true);
    normalize(bert, &layer->output_norm, x, n);
}

/* Only the first n_wanted tokens get their output. Batches are even, since each unpacks the weights anew. */
static void run_layer(const struct bert_pass *pass, const struct bert_layer *layer, size_t n_wanted)
{
    size_t n_embd = pass->bert->n_embd, n_batches = 1 + (pass->n_tokens - 1) / BATCH_TOKENS;
    size_t step = div_up(pass->n_tokens, n_batches);
    for (size_t t = 0; t < pass->n_tokens; t += step) {
        struct batch in = { .x = pass->buffers->x + t * n_embd,
                            .n_tokens = min_size(pass->n_tokens - t, step) };
        store_heads(pass, &layer->k, KV_KEYS, &in, t);
        store_heads(pass, &layer->v, KV_VALUES, &in, t);
        if (t < n_wanted)
            multiply(pass, &layer->q, &in, pass->buffers->q + t * n_embd, false);
    }
    for (size_t t = 0; t < n_wanted; t += step)
        finish_batch(pass, layer, t, min_size(n_wanted - t, step));
}

static void pool(const struct bert_pass *pass, size_t n_pooled, float *vector)
{
    size_t n = pass->bert->n_embd;
    memset(vector, 0, n * sizeof *vector);
    for (size_t t = 0; t < n_pooled; t++)
        add(vector, pass->buffers->x + t * n, n);
    pass->bert->kernels->rms_norm(vector, vector, NULL, n, 1e-24f);
    scale(vector, 1 / sqrtf((float)n), n);
}

static void classify(const struct bert_pass *pass, float *score)
{
    const struct bert *bert = pass->bert;
    float *hidden = pass->buffers->hidden;
    multiply(pass, &bert->pooler, &(struct batch){ .x = pass->buffers->x, .n_tokens = 1 }, hidden, false);
    bert->kernels->soft_cap(hidden, bert->n_embd, 1);
    multiply(pass, &bert->classifier, &(struct batch){ .x = hidden, .n_tokens = 1 }, score, false);
}

bool bert_forward(const struct bert *bert, const struct bert_buffers *buffers, const int32_t *ids,
                  size_t n_ids, size_t n_first, float *result)
{
    const struct bert_pass pass = { bert, buffers, n_ids };
    size_t n_pooled = bert->pooling == BERT_MEAN ? n_ids : 1;
    if (!embed(&pass, ids, n_first))
        return false;
    for (size_t i = 0; i < bert->n_layers; i++)
        run_layer(&pass, &bert->layers[i], i + 1 < bert->n_layers ? n_ids : n_pooled);
    if (bert->pooling == BERT_SCORE)
        classify(&pass, result);
    else
        pool(&pass, n_pooled, result);
    return true;
}
