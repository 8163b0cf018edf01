/* The forward pass: embeddings, the layers and the logits, inside one parallel region. */
#include <assert.h>
#include <math.h>
#include <omp.h>
#include <string.h>

#include "model/pass.h"

#define CAP_UNIT 4096 /* logits per item of work */

static void look_up(struct worker *worker, const struct lookup *table, int32_t id, void *buffer, float *dst)
{
    struct forward *f = worker->forward;
    if (!model_lookup(f->model, table, id, buffer, dst))
        atomic_store(&f->lookup_failed, true);
}

static void embed(struct worker *worker, const struct batch *batch)
{
    const struct forward *f = worker->forward;
    for (struct share share = { 0 }; team_claim(&worker->member, batch->n_tokens, &share);) {
        for (size_t t = share.begin; t < share.end; t++) {
            look_up(worker, &f->model->embedding, batch->tokens[t].id, worker->scratch,
                    batch->stream + t * f->model->n_embd);
            attention_fill_turns(f, &batch->tokens[t]);
        }
    }
}

/* Each layer's own input: a slice of a projection of the embedding, plus a slice of the token's row in a
 * second table. */
static void embed_layer_inputs(struct worker *worker, const struct batch *batch)
{
    const struct forward *f = worker->forward;
    const struct model *model = f->model;
    size_t slice = model->n_layer_input, width = model->n_layers * slice;
    /* Dividing the projection by sqrt(n_embd) before its norm comes to the same as a larger epsilon. */
    float epsilon = model->norm_epsilon * (float)model->n_embd;
    pass_project(worker, batch, batch->stream, NULL,
                 &(struct projection){ .w = &model->layer_projection, .out = f->layer_inputs }, 1);
    for (struct share share = { 0 }; team_claim(&worker->member, batch->n_tokens, &share);) {
        for (size_t t = share.begin; t < share.end; t++) {
            float *inputs = f->layer_inputs + t * width, *row = worker->scratch;
            look_up(worker, &model->layer_embedding, batch->tokens[t].id, row + width, row);
            for (size_t i = 0; i < width; i += slice)
                f->kernels->rms_norm(inputs + i, inputs + i, model->layer_input_norm, slice, epsilon);
#pragma omp simd
            for (size_t i = 0; i < width; i++)
                inputs[i] = (inputs[i] + row[i]) * (float)M_SQRT1_2;
        }
    }
}

/* Adds w x to the stream, normalized first if there is a post_norm. */
static void add_branch(struct worker *worker, const struct batch *batch, const struct matrix *w,
                       const float *x, const float *post_norm)
{
    const struct forward *f = worker->forward;
    size_t n = f->model->n_embd;
    struct projection projection = { .w = w,
                                     .out = post_norm ? f->branch : batch->stream,
                                     .accumulate = !post_norm };
    pass_project(worker, batch, x, NULL, &projection, 1);
    if (!post_norm)
        return;
    for (struct share share = { 0 }; team_claim(&worker->member, batch->n_tokens, &share);) {
        for (size_t t = share.begin; t < share.end; t++) {
            float *branch = f->branch + t * n, *stream = batch->stream + t * n;
            f->kernels->rms_norm(branch, branch, post_norm, n, f->model->norm_epsilon);
#pragma omp simd
            for (size_t i = 0; i < n; i++)
                stream[i] += branch[i];
        }
    }
}

static void add_layer_input(struct worker *worker, const struct batch *batch, size_t index)
{
    const struct forward *f = worker->forward;
    const struct layer *layer = &f->model->layers[index];
    size_t n = f->model->n_layer_input;
    pass_project(worker, batch, batch->stream, NULL,
                 &(struct projection){ .w = &layer->input_gate, .out = f->hidden }, 1);
    for (struct share share = { 0 }; team_claim(&worker->member, batch->n_tokens, &share);) {
        for (size_t t = share.begin; t < share.end; t++) {
            size_t slot = batch->tokens[t].slot;
            pass_gate(f, f->hidden + t * n, f->layer_inputs + (slot * f->model->n_layers + index) * n, n);
        }
    }
    add_branch(worker, batch, &layer->input_proj, f->hidden, layer->input_post_norm);
}

static void scale_stream(struct worker *worker, const struct batch *batch, float factor)
{
    size_t n = worker->forward->model->n_embd;
    for (struct share share = { 0 }; team_claim(&worker->member, batch->n_tokens, &share);) {
#pragma omp simd
        for (size_t i = share.begin * n; i < share.end * n; i++)
            batch->stream[i] *= factor;
    }
}

/* The first half of a layer. `inputs` says what attention has yet to compute. */
static void mix(struct worker *worker, const struct batch *batch, const struct layer *layer, unsigned inputs)
{
    bool conv = layer->mixer == MIXER_CONV;
    if (conv) {
        conv_mix(worker, batch, layer);
    } else {
        attention_prepare(worker, batch, layer, inputs);
        attention_mix(worker, batch, &layer->attn);
    }
    add_branch(worker, batch, conv ? &layer->conv.out : &layer->attn.output, worker->forward->mixed,
               layer->attn_post_norm);
}

/* The second half. */
static void feed_forward(struct worker *worker, const struct batch *batch, size_t index)
{
    const struct forward *f = worker->forward;
    const struct layer *layer = &f->model->layers[index];
    struct projection gated = { .w = &layer->ffn_gate, .up = &layer->ffn_up, .out = f->hidden };
    pass_project(worker, batch, batch->stream, layer->ffn_norm, &gated, 1);
    add_branch(worker, batch, &layer->ffn_down, f->hidden, layer->ffn_post_norm);
    if (f->model->n_layer_input)
        add_layer_input(worker, batch, index);
    if (layer->out_scale != 1)
        scale_stream(worker, batch, layer->out_scale);
}

/* All tokens, as far as they leave state behind for later ones. */
static void run_body(struct worker *worker, const struct batch *batch)
{
    const struct forward *f = worker->forward;
    const struct layer *layers = f->model->layers, *last = &layers[f->last_writing_layer];
    embed(worker, batch);
    if (f->model->n_layer_input)
        embed_layer_inputs(worker, batch);
    for (size_t i = 0; i < f->last_writing_layer; i++) {
        mix(worker, batch, &layers[i], ATTENTION_Q | (layers[i].attn.writes_kv ? ATTENTION_KV : 0));
        feed_forward(worker, batch, i);
    }
    if (last->mixer == MIXER_CONV)
        mix(worker, batch, last, 0);
    else
        attention_prepare(worker, batch, last, ATTENTION_KV);
}

/* The rest, for the tokens that need logits. They are few, so none counts as a prompt's here. */
static void run_tail(struct worker *worker, const struct batch *batch)
{
    const struct forward *f = worker->forward;
    const struct model *model = f->model;
    for (struct share share = { 0 }; team_claim(&worker->member, batch->n_tokens, &share);)
        for (size_t t = share.begin; t < share.end; t++)
            memcpy(batch->stream + t * model->n_embd,
                   f->all.stream + (size_t)batch->tokens[t].slot * model->n_embd,
                   model->n_embd * sizeof(float));
    for (size_t i = f->last_writing_layer; i < model->n_layers; i++) {
        if (model->layers[i].mixer == MIXER_ATTENTION)
            mix(worker, batch, &model->layers[i], ATTENTION_Q);
        feed_forward(worker, batch, i);
    }
    pass_project(worker, batch, batch->stream, model->output_norm,
                 &(struct projection){ .w = &model->output, .out = f->logits }, 1);
    if (model->logit_cap == 0)
        return;
    size_t n_logits = batch->n_tokens * model->n_vocab;
    for (struct share share = { 0 }; team_claim(&worker->member, div_up(n_logits, CAP_UNIT), &share);) {
        size_t begin = share.begin * CAP_UNIT, end = min_size(share.end * CAP_UNIT, n_logits);
        f->kernels->soft_cap(f->logits + begin, end - begin, model->logit_cap);
    }
}

/* Prompt tokens come first in `all`, whatever the order of the spans; `tail` keeps that order. */
static void arrange(struct forward *f, const struct span *spans, size_t n_spans)
{
    f->all.n_tokens = f->all.n_prompt_tokens = f->tail.n_tokens = 0;
    for (const struct span *span = spans; span < spans + n_spans; span++) {
        f->all.n_tokens += span->n_tokens;
        f->all.n_prompt_tokens += span->is_prompt ? span->n_tokens : 0;
    }
    assert(f->all.n_tokens > 0 && f->all.n_tokens <= FORWARD_MAX_TOKENS);

    uint32_t next_prompt_slot = 0, next_generated_slot = (uint32_t)f->all.n_prompt_tokens;
    for (const struct span *span = spans; span < spans + n_spans; span++) {
        for (uint32_t i = 0; i < span->n_tokens; i++) {
            uint32_t slot = span->is_prompt ? next_prompt_slot++ : next_generated_slot++;
            f->all.tokens[slot] = (struct token){ span->kv, span->ids[i], span->first_position + i, slot };
            if (i + span->n_logits >= span->n_tokens)
                f->tail.tokens[f->tail.n_tokens++] = f->all.tokens[slot];
        }
    }
    assert(f->tail.n_tokens <= f->options.max_logits);
}

static void run_pass(struct worker *worker, uint32_t n_working)
{
    struct forward *f = worker->forward;
    team_join(&worker->member, &f->team, n_working);
    run_body(worker, &f->all);
    if (f->tail.n_tokens)
        run_tail(worker, &f->tail);
    team_finish(&worker->member);
}

static void review_threads(struct forward *f, uint32_t n_working, double start_ms)
{
    double now_ms = monotonic_ms(), least_ms = INFINITY;
    for (const struct worker *worker = f->workers; worker < f->workers + n_working; worker++)
        least_ms = fmin(least_ms, worker->member.own_ms);
    roster_update(&f->roster, f->options.n_threads, 1 - least_ms / (now_ms - start_ms), now_ms);
}

float *forward_run(struct forward *forward, const struct span *spans, size_t n_spans)
{
    arrange(forward, spans, n_spans);
    atomic_store(&forward->team.n_claimed, 0);
    atomic_store(&forward->team.n_done, 0);
    atomic_store(&forward->team.n_left, 0);
    atomic_store(&forward->lookup_failed, false);
    /* A prompt's phases outlast a time slice, so there even half a core helps. */
    bool only_decodes = forward->all.n_prompt_tokens == 0;
    uint32_t n_working = forward->options.n_threads - (only_decodes ? forward->roster.n_resting : 0);
    double start_ms = monotonic_ms();
    /* Resting threads stay in the region: from a smaller one OpenMP would end them, and might fail to start
     * them again under the memory limit. */
#pragma omp parallel num_threads(forward->options.n_threads) if (n_working > 1)
    {
        uint32_t index = (uint32_t)omp_get_thread_num(), n_threads = (uint32_t)omp_get_num_threads();
        if (index < n_working)
            run_pass(&forward->workers[index], min_size(n_working, n_threads));
        team_leave(&forward->team, n_threads);
    }
    if (only_decodes)
        review_threads(forward, n_working, start_ms);
    return atomic_load(&forward->lookup_failed) ? NULL : forward->logits;
}
