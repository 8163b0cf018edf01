/* The attention block up to its output matrix: queries, keys and values, rope, and the paged cache. */
#include <math.h>

#include "model/pass.h"

#define ITEMS_PER_THREAD 8

_Static_assert(KV_PAGE_TOKENS == KV_HEAD_TOKENS, "the kernels read the cache's pages");

void attention_fill_rotations(const struct forward *forward, const struct token *token)
{
    const struct model *model = forward->model;
    for (size_t r = 0; r < model->n_ropes; r++) {
        const struct rope *rope = &model->ropes[r];
        struct rotation *rotation = &forward->rotations[token->slot * model->n_ropes + r];
        for (size_t i = 0; i < rope->n_pairs; i++) {
            float angle = (float)token->position * rope->frequency[i];
            rotation->cos[i] = rope->magnitude * cosf(angle);
            rotation->sin[i] = rope->magnitude * sinf(angle);
        }
    }
}

static inline void rotate(float *first, float *second, size_t stride, const struct rotation *rotation,
                          size_t n_pairs)
{
#pragma omp simd
    for (size_t i = 0; i < n_pairs; i++) {
        float a = first[i * stride], b = second[i * stride];
        first[i * stride] = a * rotation->cos[i] - b * rotation->sin[i];
        second[i * stride] = a * rotation->sin[i] + b * rotation->cos[i];
    }
}

static void add_bias(float *head, const float *bias, size_t index, size_t size)
{
    if (!bias)
        return;
#pragma omp simd
    for (size_t i = 0; i < size; i++)
        head[i] += bias[index * size + i];
}

/* Normalizes and rotates one head of queries or keys. */
static void place_head(const struct forward *f, const struct attention *attn, const struct token *token,
                       float *head, const float *norm)
{
    const struct rope *rope = &f->model->ropes[attn->rope];
    const struct rotation *rotation = &f->rotations[token->slot * f->model->n_ropes + attn->rope];
    if (norm)
        f->kernels->rms_norm(head, head, norm, attn->head_size, f->model->norm_epsilon);
    if (rope->adjacent)
        rotate(head, head + 1, 2, rotation, rope->n_pairs);
    else
        rotate(head, head + rope->n_pairs, 1, rotation, rope->n_pairs);
}

static size_t head_offset(const struct model *model, const struct attention *attn, size_t kv_head)
{
    return attn->kv_offset + kv_head * 2 * kv_block_bytes(model->kv_type, attn->head_size);
}

/* `head` counts through the tokens of the batch. */
static float *query_head(const struct forward *f, const struct attention *attn, size_t head)
{
    return f->q + head * (attn->q.n_rows / attn->n_heads);
}

static void finish_queries(const struct forward *f, const struct attention *attn,
                           const struct token_batch *batch, size_t t, size_t kv_head)
{
    size_t size = attn->head_size, group = attn->n_heads / attn->n_kv_heads;
    float scale = attn->scale;
    for (size_t head = kv_head * group; head < (kv_head + 1) * group; head++) {
        float *q = query_head(f, attn, t * attn->n_heads + head);
        add_bias(q, attn->q_bias, head, size);
        place_head(f, attn, &batch->tokens[t], q, attn->q_norm);
#pragma omp simd
        for (size_t i = 0; i < size; i++)
            q[i] *= scale;
    }
}

static void cache_head(const struct forward *f, const struct attention *attn, const struct token_batch *batch,
                       size_t t, size_t kv_head)
{
    const struct token *token = &batch->tokens[t];
    size_t size = attn->head_size, slot = token->position % KV_PAGE_TOKENS;
    float *k = f->k + (t * attn->n_kv_heads + kv_head) * size,
          *v = f->v + (t * attn->n_kv_heads + kv_head) * size;
    add_bias(k, attn->k_bias, kv_head, size);
    add_bias(v, attn->v_bias, kv_head, size);
    place_head(f, attn, token, k, attn->k_norm);
    if (attn->v_norm)
        f->kernels->rms_norm(v, v, NULL, size, f->model->norm_epsilon);

    uint8_t *page = token->kv->pages[attn->kv_kind][token->position / KV_PAGE_TOKENS];
    struct kv_head head = { page + head_offset(f->model, attn, kv_head), f->model->kv_type, size };
    kv_head_store(head, KV_KEYS, slot, k, f->kernels);
    kv_head_store(head, KV_VALUES, slot, v, f->kernels);
}

void attention_prepare(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer,
                       unsigned inputs)
{
    const struct forward *f = thread->forward;
    const struct attention *attn = &layer->attn;
    const struct linear qkv[] = { { .w = &attn->gate, .out = f->head_gates },
                                  { .w = &attn->q, .out = f->q },
                                  { .w = &attn->k, .out = f->k },
                                  { .w = &attn->v, .out = f->v } };
    size_t first = inputs & ATTENTION_Q ? attn->gating != GATE_PER_HEAD : 2,
           end = inputs & ATTENTION_KV ? 4 : 2;
    linear_apply(thread, batch, batch->stream, layer->attn_norm, qkv + first, end - first);

    /* Tokens vary fastest, since neighbours share the cache lines of their transposed keys. */
    for (struct team_range range = { 0 };
         team_claim(thread->member, attn->n_kv_heads * batch->n_tokens, &range);) {
        for (size_t i = range.begin; i < range.end; i++) {
            if (inputs & ATTENTION_Q)
                finish_queries(f, attn, batch, i % batch->n_tokens, i / batch->n_tokens);
            if (inputs & ATTENTION_KV)
                cache_head(f, attn, batch, i % batch->n_tokens, i / batch->n_tokens);
        }
    }
}

static void gate_head(const struct forward *f, const struct attention *attn, size_t head)
{
    float *out = f->mixed + head * attn->head_size;
    const float *gates = query_head(f, attn, head) + attn->head_size;
    float shared = attn->gating == GATE_PER_HEAD ? sigmoid(f->head_gates[head]) : 0;
    for (size_t i = 0; i < attn->head_size; i++)
        out[i] *= attn->gating == GATE_PER_HEAD ? shared : sigmoid(gates[i]);
}

/* Attends with a range of one key/value head's queries, numbered token by token. */
static void attend_queries(const struct pass_thread *thread, const struct attention *attn,
                           const struct token_batch *batch, size_t kv_head, size_t begin, size_t end)
{
    const struct forward *f = thread->forward;
    size_t group = attn->n_heads / attn->n_kv_heads;
    struct attend_job job;
    job.scratch = thread->scratch;
    job.head_offset = head_offset(f->model, attn, kv_head);
    job.type = f->model->kv_type;
    job.head_size = attn->head_size;
    job.n_queries = 0;
    for (size_t i = begin; i < end; i++) {
        const struct token *token = &batch->tokens[i / group];
        size_t head = i / group * attn->n_heads + kv_head * group + i % group;
        size_t n_seen = token->position + 1;
        job.queries[job.n_queries++] = (struct attend_query){
            .q = query_head(f, attn, head),
            .out = f->mixed + head * attn->head_size,
            .begin = attn->window && n_seen > attn->window ? n_seen - attn->window : 0,
            .end = n_seen,
        };
        if (i + 1 == end || batch->tokens[(i + 1) / group].kv != token->kv) {
            job.is_prompt = i / group < batch->n_prompt_tokens;
            job.pages = token->kv->pages[attn->kv_kind];
            f->kernels->attend(&job);
            job.n_queries = 0;
        }
    }
    for (size_t i = begin; i < end && attn->gating != GATE_NONE; i++)
        gate_head(f, attn, i / group * attn->n_heads + kv_head * group + i % group);
}

/* The more queries share their keys and values the better. But each thread must get an item, and of a prompt
 * several, so that all finish at about the same time. */
static size_t queries_per_item(size_t n_queries, size_t n_kv_heads, size_t n_threads)
{
    size_t for_one_each = div_up(n_queries, div_up(n_threads, n_kv_heads));
    size_t for_several =
        round_up(div_up(n_queries * n_kv_heads, ITEMS_PER_THREAD * n_threads), ATTEND_QUERY_UNIT);
    return min_size(min_size(for_one_each, for_several), ATTEND_MAX_QUERIES);
}

void attention_mix(struct pass_thread *thread, const struct token_batch *batch, const struct attention *attn)
{
    size_t n_queries = batch->n_tokens * (attn->n_heads / attn->n_kv_heads);
    size_t item_queries = queries_per_item(n_queries, attn->n_kv_heads, thread->member->n_threads);
    size_t head_items = div_up(n_queries, item_queries);
    for (struct team_range range = { 0 };
         team_claim(thread->member, attn->n_kv_heads * head_items, &range);) {
        for (size_t i = range.begin; i < range.end; i++) {
            size_t begin = i % head_items * item_queries;
            attend_queries(thread, attn, batch, i / head_items, begin,
                           min_size(begin + item_queries, n_queries));
        }
    }
}
