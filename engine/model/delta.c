/* The gated delta rule, which some layers have in place of attention, up to its output matrix. It goes token
 * by token, in a prompt too, so that its results do not depend on how a sequence is cut into spans. */
#include <math.h>
#include <string.h>

#include "model/pass.h"

#define MAX_TOKENS (RECURRENT_MAX_PENDING + FORWARD_MAX_TOKENS)
#define LENGTH_EPSILON 1e-6f
#define MIN_LOG_DECAY (-60.0f) /* below it the decay is 0, which keeps slow subnormals out of the state */

/* One sequence's tokens under one key head: those that are pending, and then its span. */
struct head_work {
    const struct forward *forward;
    const struct delta_rule *delta;
    const struct placed_span *placed;
    struct conv_inputs qkv, betas, alphas;
    uint32_t first_position;
    size_t n_tokens;
    float *q, *k, *v; /* [MAX_TOKENS][head_size]; the outputs replace v */
    float *ones;      /* [head_size] */
    float *spare;     /* a tile of the state */
    struct delta_token tokens[MAX_TOKENS];
};

size_t delta_scratch_bytes(const struct delta_rule *delta)
{
    return sizeof(float) * (3 * MAX_TOKENS + 1 + DELTA_TILE) * delta->head_size;
}

/* `head` counts through the queries, the keys and the values. */
static void convolve_head(const struct head_work *work, size_t head, float *out)
{
    size_t size = work->delta->head_size;
    struct team_range channels = { head * size, (head + 1) * size };
    conv_apply(work->forward, work->placed, &work->qkv, work->delta->taps, channels, work->first_position,
               out);
    conv_keep(work->forward, work->placed, &work->qkv, channels);
    for (size_t t = 0; t < work->n_tokens; t++)
        work->forward->kernels->silu_gate(out + t * size, work->ones, size);
}

static float dot(const float *a, const float *b, size_t n)
{
    float sums[DELTA_TILE / 4] = { 0 }, sum = 0;
    for (size_t i = 0; i < n; i += COUNT_OF(sums)) {
#pragma omp simd
        for (size_t j = 0; j < COUNT_OF(sums); j++)
            sums[j] += a[i + j] * b[i + j];
    }
    for (size_t j = 0; j < COUNT_OF(sums); j++)
        sum += sums[j];
    return sum;
}

static void set_length(float *x, size_t n, float length)
{
    float factor = length / sqrtf(dot(x, x, n) + LENGTH_EPSILON);
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        x[i] *= factor;
}

static void prepare_key_head(struct head_work *work, size_t head)
{
    size_t size = work->delta->head_size;
    convolve_head(work, head, work->q);
    convolve_head(work, work->delta->n_key_heads + head, work->k);
    for (size_t t = 0; t < work->n_tokens; t++) {
        float *q = work->q + t * size, *k = work->k + t * size;
        set_length(q, size, 1 / sqrtf((float)size));
        set_length(k, size, 1);
        work->tokens[t] = (struct delta_token){ .q = q, .k = k, .overlap = dot(q, k, size) };
    }
}

static void prepare_value_head(struct head_work *work, size_t head)
{
    const struct delta_rule *delta = work->delta;
    convolve_head(work, 2 * (size_t)delta->n_key_heads + head, work->v);
    for (size_t t = 0; t < work->n_tokens; t++) {
        int64_t position = work->first_position + (int64_t)t;
        float alpha =
            conv_input(work->forward, work->placed, &work->alphas, position)[head] + delta->alpha_bias[head];
        float log_decay = delta->decay_rates[head] * (alpha > 20 ? alpha : log1pf(expf(alpha)));
        work->tokens[t].decay = log_decay < MIN_LOG_DECAY ? 0 : expf(log_decay);
        work->tokens[t].beta = sigmoid(conv_input(work->forward, work->placed, &work->betas, position)[head]);
    }
    conv_keep(work->forward, work->placed, &work->alphas, (struct team_range){ head, head + 1 });
    conv_keep(work->forward, work->placed, &work->betas, (struct team_range){ head, head + 1 });
}

/* A tile stays in the nearest cache through all tokens. Those that may be undone go on with a copy of it. */
static void run_tiles(const struct head_work *work, size_t head)
{
    const struct span *span = work->placed->span;
    size_t size = work->delta->head_size, n_sure = work->n_tokens - span->n_unsure;
    float *state = span->kv->state->values + work->delta->state_offset + head * size * size;
    for (size_t column = 0; column < size; column += DELTA_TILE) {
        float *tile = state + column * size;
        for (size_t t = 0; t < work->n_tokens; t++) {
            if (t == n_sure)
                tile = memcpy(work->spare, tile, size * DELTA_TILE * sizeof *tile);
            work->forward->kernels->delta_step(tile, size, &work->tokens[t], work->v + t * size + column);
        }
    }
}

/* `mixed` holds the gates, and gets the results. */
static void gate_outputs(const struct head_work *work, size_t head)
{
    const struct forward *f = work->forward;
    size_t size = work->delta->head_size, n_tokens = work->placed->span->n_tokens;
    for (size_t t = 0; t < n_tokens; t++) {
        float *out = work->v + (work->n_tokens - n_tokens + t) * size;
        f->kernels->rms_norm(out, out, work->delta->norm, size, f->model->norm_epsilon);
        f->kernels->silu_gate(f->mixed +
                                  ((work->placed->first_slot + t) * work->delta->n_value_heads + head) * size,
                              out, size);
    }
}

static void mix_key_head(const struct pass_thread *thread, const struct delta_rule *delta,
                         const struct placed_span *placed, size_t key_head)
{
    const struct forward *f = thread->forward;
    size_t size = delta->head_size, n_channels = delta->qkv.n_rows, n_heads = delta->n_value_heads;
    uint32_t first_position = placed->span->kv->state->position;
    float *scratch = thread->scratch;
    struct head_work work = {
        .forward = f,
        .delta = delta,
        .placed = placed,
        .qkv = { f->hidden, n_channels, delta->input_offset, n_channels },
        .betas = { f->k, n_heads, delta->input_offset + n_channels, n_heads },
        .alphas = { f->v, n_heads, delta->input_offset + n_channels + n_heads, n_heads },
        .first_position = first_position,
        .n_tokens = span_end(placed->span) - first_position,
        .q = scratch,
        .k = scratch + size * MAX_TOKENS,
        .v = scratch + size * 2 * MAX_TOKENS,
        .ones = scratch + size * 3 * MAX_TOKENS,
        .spare = scratch + size * (3 * MAX_TOKENS + 1),
    };
    for (size_t i = 0; i < size; i++)
        work.ones[i] = 1;
    prepare_key_head(&work, key_head);
    for (size_t head = key_head; head < n_heads; head += delta->n_key_heads) {
        prepare_value_head(&work, head);
        run_tiles(&work, head);
        gate_outputs(&work, head);
    }
}

void delta_mix(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer)
{
    const struct forward *f = thread->forward;
    const struct delta_rule *delta = &layer->delta;
    const struct linear linears[] = { { .w = &delta->qkv, .out = f->hidden },
                                      { .w = &delta->gate, .out = f->mixed },
                                      { .w = &delta->beta, .out = f->k },
                                      { .w = &delta->alpha, .out = f->v } };
    linear_apply(thread, batch, batch->stream, layer->attn_norm, linears, COUNT_OF(linears));
    for (struct team_range range = { 0 };
         team_claim(thread->member, delta->n_key_heads * f->n_spans, &range);)
        for (size_t i = range.begin; i < range.end; i++)
            mix_key_head(thread, delta, &f->spans[i % f->n_spans], i / f->n_spans);
}
