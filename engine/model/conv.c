/* Short convolutions over a span and the inputs that its sequence has kept, and the gated convolution that
 * some layers have in place of attention, up to its output matrix. */
#include <string.h>

#include "model/pass.h"

#define CHANNEL_UNIT 64
#define BLOCK 16     /* channels in a cache line */
#define ROWS_AHEAD 2 /* a batch's rows are too far apart for the processor to fetch them unasked */

const float *conv_input(const struct forward *forward, const struct placed_span *placed,
                        const struct conv_inputs *in, int64_t position)
{
    const struct span *span = placed->span;
    if (position >= span->first_position)
        return in->rows + (placed->first_slot + position - span->first_position) * in->stride;
    return recurrent_inputs(forward->model, span->kv->state, position) + in->offset;
}

/* For n channels from `first` on, which is a constant up to BLOCK, so that the sums stay in registers. */
static inline __attribute__((always_inline)) void sum_taps(float *out, const float *const *rows,
                                                           const float *taps, size_t n_channels,
                                                           size_t n_taps, size_t first, size_t n)
{
    typedef float quad __attribute__((vector_size(4 * sizeof(float))));
    quad sums[BLOCK / 4] = { 0 };
    for (size_t tap = 0; tap < n_taps; tap++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < n; i += 4) {
            quad weights = { 0 }, x = { 0 };
            memcpy(&weights, taps + tap * n_channels + first + i, min_size(n, 4) * sizeof(float));
            memcpy(&x, rows[tap] + first + i, min_size(n, 4) * sizeof(float));
            sums[i / 4] += weights * x;
        }
    }
    memcpy(out + first, sums, n * sizeof *out);
}

void conv_apply(const struct forward *forward, const struct placed_span *placed, const struct conv_inputs *in,
                const float *taps, struct team_range channels, uint32_t first_position, float *out)
{
    size_t n_taps = forward->model->n_conv_taps, n = channels.end - channels.begin;
    for (int64_t position = first_position; position < span_end(placed->span); position++, out += n) {
        const float *rows[MODEL_MAX_CONV_TAPS];
        for (size_t tap = 0; tap < n_taps; tap++)
            rows[tap] =
                conv_input(forward, placed, in, position - (int64_t)(n_taps - 1 - tap)) + channels.begin;
        if (position + ROWS_AHEAD < span_end(placed->span)) {
            const float *ahead = conv_input(forward, placed, in, position + ROWS_AHEAD) + channels.begin;
            for (size_t i = 0; i < n; i += BLOCK)
                __builtin_prefetch(ahead + i);
        }
        size_t i = 0;
        for (; i + BLOCK <= n; i += BLOCK)
            sum_taps(out, rows, taps + channels.begin, in->n_channels, n_taps, i, BLOCK);
        for (; i < n; i++)
            sum_taps(out, rows, taps + channels.begin, in->n_channels, n_taps, i, 1);
    }
}

void conv_keep(const struct forward *forward, const struct placed_span *placed, const struct conv_inputs *in,
               struct team_range channels)
{
    const struct span *span = placed->span;
    int64_t sure_end = span_sure_end(span),
            end = sure_end + (int64_t)min_size(span->n_unsure, RECURRENT_MAX_PENDING);
    int64_t oldest = sure_end - (forward->model->n_conv_taps - 1);
    for (int64_t at = oldest > span->first_position ? oldest : span->first_position; at < end; at++)
        memcpy(recurrent_inputs(forward->model, span->kv->state, at) + in->offset + channels.begin,
               conv_input(forward, placed, in, at) + channels.begin,
               (channels.end - channels.begin) * sizeof(float));
}

/* A token's row of `hidden` holds the input's gate, the output's gate and the value. */
static void mix_channels(const struct pass_thread *thread, const struct short_conv *conv,
                         const struct placed_span *placed, struct team_range channels)
{
    const struct forward *f = thread->forward;
    size_t n_embd = f->model->n_embd, end_slot = placed->first_slot + placed->span->n_tokens;
    struct conv_inputs in = { f->hidden, 3 * n_embd, conv->input_offset, n_embd };
    for (size_t slot = placed->first_slot; slot < end_slot; slot++) {
        float *row = f->hidden + slot * in.stride;
#pragma omp simd
        for (size_t i = channels.begin; i < channels.end; i++)
            row[i] *= row[2 * n_embd + i];
    }
    const float *sums = thread->scratch;
    conv_apply(f, placed, &in, conv->taps, channels, placed->span->first_position, thread->scratch);
    conv_keep(f, placed, &in, channels);
    for (size_t slot = placed->first_slot; slot < end_slot; slot++, sums += channels.end - channels.begin) {
#pragma omp simd
        for (size_t i = channels.begin; i < channels.end; i++)
            f->mixed[slot * n_embd + i] = f->hidden[slot * in.stride + n_embd + i] * sums[i - channels.begin];
    }
}

void conv_mix(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer)
{
    const struct forward *f = thread->forward;
    size_t n_embd = f->model->n_embd;
    _Static_assert(sizeof(float) * FORWARD_MAX_TOKENS * CHANNEL_UNIT <= MATMUL_PANEL_BYTES, "the sums fit");
    linear_apply(thread, batch, batch->stream, layer->attn_norm,
                 &(struct linear){ .w = &layer->conv.in, .out = f->hidden }, 1);
    for (struct team_range range = { 0 }; team_claim(thread->member, div_up(n_embd, CHANNEL_UNIT), &range);) {
        for (size_t i = range.begin; i < range.end; i++) {
            struct team_range channels = { i * CHANNEL_UNIT, min_size((i + 1) * CHANNEL_UNIT, n_embd) };
            for (const struct placed_span *placed = f->spans; placed < f->spans + f->n_spans; placed++)
                mix_channels(thread, &layer->conv, placed, channels);
        }
    }
}
