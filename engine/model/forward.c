/* The forward pass: embeddings, the layers and the logits, inside one parallel region. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "model/lora_pass.h"

#define CAP_UNIT 4096 /* logits per item of work */

static void look_up(struct pass_thread *thread, const struct lookup *table, int32_t id, void *buffer,
                    float *dst)
{
    struct forward *f = thread->forward;
    if (!model_lookup(f->model, table, id, buffer, dst))
        atomic_store(&f->lookup_failed, true);
}

static void embed(struct pass_thread *thread, const struct token_batch *batch)
{
    const struct forward *f = thread->forward;
    for (struct team_range range = { 0 }; team_claim(thread->member, batch->n_tokens, &range);) {
        for (size_t t = range.begin; t < range.end; t++) {
            look_up(thread, &f->model->embedding, batch->tokens[t].id, thread->scratch,
                    batch->stream + t * f->model->n_embd);
            attention_fill_rotations(f, &batch->tokens[t]);
        }
    }
}

/* Each layer's own input: a slice of a projection of the embedding, plus a slice of the token's row in a
 * second table. */
static void embed_layer_inputs(struct pass_thread *thread, const struct token_batch *batch)
{
    const struct forward *f = thread->forward;
    const struct model *model = f->model;
    size_t slice = model->n_layer_input, width = model->n_layers * slice;
    /* Dividing the projection by sqrt(n_embd) before its norm comes to the same as a larger epsilon. */
    float epsilon = model->norm_epsilon * (float)model->n_embd;
    linear_apply(thread, batch, batch->stream, NULL,
                 &(struct linear){ .w = &model->layer_projection, .out = f->layer_inputs }, 1);
    for (struct team_range range = { 0 }; team_claim(thread->member, batch->n_tokens, &range);) {
        for (size_t t = range.begin; t < range.end; t++) {
            float *inputs = f->layer_inputs + t * width, *row = thread->scratch;
            look_up(thread, &model->layer_embedding, batch->tokens[t].id, row + width, row);
            for (size_t i = 0; i < width; i += slice)
                f->kernels->rms_norm(inputs + i, inputs + i, model->layer_input_norm, slice, epsilon);
#pragma omp simd
            for (size_t i = 0; i < width; i++)
                inputs[i] = (inputs[i] + row[i]) * (float)M_SQRT1_2;
        }
    }
}

/* Adds w x to the stream, normalized first if there is a post_norm. */
static void add_branch(struct pass_thread *thread, const struct token_batch *batch, const struct matrix *w,
                       const float *x, const float *post_norm)
{
    const struct forward *f = thread->forward;
    size_t n = f->model->n_embd;
    struct linear linear = { .w = w, .out = post_norm ? f->branch : batch->stream, .accumulate = !post_norm };
    linear_apply(thread, batch, x, NULL, &linear, 1);
    if (!post_norm)
        return;
    for (struct team_range range = { 0 }; team_claim(thread->member, batch->n_tokens, &range);) {
        for (size_t t = range.begin; t < range.end; t++) {
            float *branch = f->branch + t * n, *stream = batch->stream + t * n;
            f->kernels->rms_norm(branch, branch, post_norm, n, f->model->norm_epsilon);
#pragma omp simd
            for (size_t i = 0; i < n; i++)
                stream[i] += branch[i];
        }
    }
}

static void add_layer_input(struct pass_thread *thread, const struct token_batch *batch, size_t index)
{
    const struct forward *f = thread->forward;
    const struct layer *layer = &f->model->layers[index];
    size_t n = f->model->n_layer_input;
    linear_apply(thread, batch, batch->stream, NULL,
                 &(struct linear){ .w = &layer->input_gate, .out = f->hidden }, 1);
    for (struct team_range range = { 0 }; team_claim(thread->member, batch->n_tokens, &range);) {
        for (size_t t = range.begin; t < range.end; t++) {
            size_t slot = batch->tokens[t].slot;
            linear_gate(f, f->hidden + t * n, f->layer_inputs + (slot * f->model->n_layers + index) * n, n);
        }
    }
    add_branch(thread, batch, &layer->input_proj, f->hidden, layer->input_post_norm);
}

static void scale_stream(struct pass_thread *thread, const struct token_batch *batch, float factor)
{
    size_t n = thread->forward->model->n_embd;
    for (struct team_range range = { 0 }; team_claim(thread->member, batch->n_tokens, &range);) {
#pragma omp simd
        for (size_t i = range.begin * n; i < range.end * n; i++)
            batch->stream[i] *= factor;
    }
}

/* The first half of a layer. `inputs` says what attention has yet to compute. */
static void mix(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer,
                unsigned inputs)
{
    const struct matrix *output = &layer->attn.output;
    if (layer->mixer == MIXER_CONV) {
        conv_mix(thread, batch, layer);
        output = &layer->conv.out;
    } else if (layer->mixer == MIXER_DELTA) {
        delta_mix(thread, batch, layer);
        output = &layer->delta.out;
    } else {
        attention_prepare(thread, batch, layer, inputs);
        attention_mix(thread, batch, &layer->attn);
    }
    add_branch(thread, batch, output, thread->forward->mixed, layer->attn_post_norm);
}

/* The second half. */
static void feed_forward(struct pass_thread *thread, const struct token_batch *batch, size_t index)
{
    const struct forward *f = thread->forward;
    const struct layer *layer = &f->model->layers[index];
    struct linear gated = { .w = &layer->ffn_gate, .up = &layer->ffn_up, .out = f->hidden };
    linear_apply(thread, batch, batch->stream, layer->ffn_norm, &gated, 1);
    add_branch(thread, batch, &layer->ffn_down, f->hidden, layer->ffn_post_norm);
    if (f->model->n_layer_input)
        add_layer_input(thread, batch, index);
    if (layer->out_scale != 1)
        scale_stream(thread, batch, layer->out_scale);
}

/* All tokens, as far as they leave state behind for later ones. */
static void run_body(struct pass_thread *thread, const struct token_batch *batch)
{
    const struct forward *f = thread->forward;
    const struct layer *layers = f->model->layers, *last = &layers[f->last_writing_layer];
    embed(thread, batch);
    if (f->model->n_layer_input)
        embed_layer_inputs(thread, batch);
    for (size_t i = 0; i < f->last_writing_layer; i++) {
        mix(thread, batch, &layers[i], ATTENTION_Q | (layers[i].attn.writes_kv ? ATTENTION_KV : 0));
        feed_forward(thread, batch, i);
    }
    if (last->mixer != MIXER_ATTENTION)
        mix(thread, batch, last, 0);
    else
        attention_prepare(thread, batch, last, ATTENTION_KV);
}

/* The rest, for the tokens that need logits. They are few, so none counts as a prompt's here. */
static void run_tail(struct pass_thread *thread, const struct token_batch *batch)
{
    const struct forward *f = thread->forward;
    const struct model *model = f->model;
    for (struct team_range range = { 0 }; team_claim(thread->member, batch->n_tokens, &range);)
        for (size_t t = range.begin; t < range.end; t++)
            memcpy(batch->stream + t * model->n_embd,
                   f->all.stream + (size_t)batch->tokens[t].slot * model->n_embd,
                   model->n_embd * sizeof(float));
    for (size_t i = f->last_writing_layer; i < model->n_layers; i++) {
        if (model->layers[i].mixer == MIXER_ATTENTION)
            mix(thread, batch, &model->layers[i], ATTENTION_Q);
        feed_forward(thread, batch, i);
    }
    linear_apply(thread, batch, batch->stream, model->output_norm,
                 &(struct linear){ .w = &model->output, .out = f->logits }, 1);
    if (model->logit_cap == 0)
        return;
    size_t n_logits = batch->n_tokens * model->n_vocab;
    for (struct team_range range = { 0 }; team_claim(thread->member, div_up(n_logits, CAP_UNIT), &range);) {
        size_t begin = range.begin * CAP_UNIT, end = min_size(range.end * CAP_UNIT, n_logits);
        f->kernels->soft_cap(f->logits + begin, end - begin, model->logit_cap);
    }
}

/* Prompt tokens come first in `all`, whatever the order of the spans; `tail` keeps that order. */
static void arrange(struct forward *f, const struct span *spans, size_t n_spans)
{
    f->all.n_tokens = f->all.n_prompt_tokens = f->tail.n_tokens = f->n_spans = 0;
    for (const struct span *span = spans; span < spans + n_spans; span++) {
        f->all.n_tokens += span->n_tokens;
        f->all.n_prompt_tokens += span->is_prompt ? span->n_tokens : 0;
    }
    assert(f->all.n_tokens > 0 && f->all.n_tokens <= FORWARD_MAX_TOKENS);

    uint32_t next_prompt_slot = 0, next_generated_slot = (uint32_t)f->all.n_prompt_tokens;
    for (const struct span *span = spans; span < spans + n_spans; span++) {
        assert(!span->kv->state || span->first_position - span->kv->state->position <= RECURRENT_MAX_PENDING);
        f->spans[f->n_spans++] =
            (struct placed_span){ span, span->is_prompt ? next_prompt_slot : next_generated_slot };
        for (uint32_t i = 0; i < span->n_tokens; i++) {
            uint32_t slot = span->is_prompt ? next_prompt_slot++ : next_generated_slot++;
            f->all.tokens[slot] =
                (struct token){ span->kv, span->lora, span->ids[i], span->first_position + i, slot };
            if (i + span->n_logits >= span->n_tokens)
                f->tail.tokens[f->tail.n_tokens++] = f->all.tokens[slot];
        }
    }
    assert(f->tail.n_tokens <= f->options.max_logits);
}

static void run_pass(void *context, uint32_t index)
{
    struct forward *f = context;
    run_body(&f->threads[index], &f->all);
    if (f->tail.n_tokens)
        run_tail(&f->threads[index], &f->tail);
}

float *forward_run(struct forward *forward, const struct span *spans, size_t n_spans)
{
    arrange(forward, spans, n_spans);
    atomic_store(&forward->lookup_failed, false);
    for (size_t i = 0; i < forward->options.n_threads; i++)
        atomic_store(&forward->threads[i].lora_share->phase, 0);
    /* A prompt's phases outlast a time slice, so there even half a core helps. */
    team_run(forward->team, forward->all.n_prompt_tokens == 0, run_pass, forward);
    for (const struct span *span = spans; span < spans + n_spans; span++)
        if (span->kv->state)
            span->kv->state->position = span_sure_end(span);
    return atomic_load(&forward->lookup_failed) ? NULL : forward->logits;
}
