/* The gated short convolution that some layers have in place of attention, up to its output matrix. */
#include <string.h>

#include "model/pass.h"

#define CHANNEL_UNIT 64

_Static_assert(MODEL_MAX_CONV_TAPS <= CONV_HISTORY, "a token's inputs are all in the history");

static void convolve(const struct forward *f, const struct short_conv *conv, const struct token_batch *batch,
                     size_t t, size_t begin, size_t end)
{
    const struct token *token = &batch->tokens[t];
    size_t n_embd = f->model->n_embd, n_taps = f->model->n_conv_taps, position = token->position;
    const float *in_gate = f->hidden + t * 3 * n_embd, *out_gate = in_gate + n_embd,
                *value = out_gate + n_embd;
    float *history = token->kv->conv_inputs + (size_t)conv->index * CONV_HISTORY * n_embd;
    float *input = history + position % CONV_HISTORY * n_embd, *out = f->mixed + t * n_embd;

    for (size_t i = begin; i < end; i++) {
        input[i] = in_gate[i] * value[i];
        float sum = 0;
        for (size_t back = 0; back < n_taps && back <= position; back++)
            sum += conv->taps[(i + 1) * n_taps - 1 - back] *
                   history[(position - back) % CONV_HISTORY * n_embd + i];
        out[i] = out_gate[i] * sum;
    }

    /* A page keeps its last inputs, from which a sequence can resume at its end. */
    size_t n_to_page_end = KV_PAGE_TOKENS - position % KV_PAGE_TOKENS;
    if (n_to_page_end < n_taps) {
        float *saved = (void *)(token->kv->pages[KV_FULL][position / KV_PAGE_TOKENS] + conv->page_offset);
        memcpy(saved + (n_taps - 1 - n_to_page_end) * n_embd + begin, input + begin,
               (end - begin) * sizeof *saved);
    }
}

void conv_mix(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer)
{
    const struct forward *f = thread->forward;
    size_t n_embd = f->model->n_embd;
    linear_apply(thread, batch, batch->stream, layer->attn_norm,
                 &(struct linear){ .w = &layer->conv.in, .out = f->hidden }, 1);
    /* Channels are independent, while each token needs those before it. */
    for (struct team_range range = { 0 }; team_claim(thread->member, div_up(n_embd, CHANNEL_UNIT), &range);)
        for (size_t t = 0; t < batch->n_tokens; t++)
            convolve(f, &layer->conv, batch, t, range.begin * CHANNEL_UNIT,
                     min_size(range.end * CHANNEL_UNIT, n_embd));
}

/* The i-th of the inputs that precede `position`. Those before position 0 are never read. */
static float *preceding_input(const struct model *model, const struct kv_view *view, size_t layer,
                              uint32_t position, size_t i)
{
    size_t slot = (position + CONV_HISTORY - (model->n_conv_taps - 1) + i) % CONV_HISTORY;
    return view->conv_inputs + (layer * CONV_HISTORY + slot) * model->n_embd;
}

static void restore_layer(const struct model *model, const struct kv_view *view, size_t layer,
                          uint32_t position, const float *saved)
{
    for (size_t i = 0; i + 1 < model->n_conv_taps; i++, saved += model->n_embd)
        memcpy(preceding_input(model, view, layer, position, i), saved, model->n_embd * sizeof *saved);
}

void conv_resume(const struct model *model, const struct kv_view *view, uint32_t position)
{
    for (size_t i = 0; i < model->n_layers; i++) {
        if (model->layers[i].mixer != MIXER_CONV)
            continue;
        const struct short_conv *conv = &model->layers[i].conv;
        const uint8_t *page = view->pages[KV_FULL][position / KV_PAGE_TOKENS - 1];
        restore_layer(model, view, conv->index, position, (const void *)(page + conv->page_offset));
    }
}

void conv_save(const struct model *model, const struct kv_view *view, uint32_t position, float *saved)
{
    for (size_t layer = 0; layer < model->n_conv_layers; layer++)
        for (size_t i = 0; i + 1 < model->n_conv_taps; i++, saved += model->n_embd)
            memcpy(saved, preceding_input(model, view, layer, position, i), model->n_embd * sizeof *saved);
}

void conv_restore(const struct model *model, const struct kv_view *view, uint32_t position,
                  const float *saved)
{
    for (size_t layer = 0; layer < model->n_conv_layers; layer++)
        restore_layer(model, view, layer, position, saved + layer * (model->n_conv_taps - 1) * model->n_embd);
}
