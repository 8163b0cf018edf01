/* The forward pass's memory: one layout, which both the plan and the allocation run. */
#include "model/lora_pass.h"

#define THREAD_STACK_BYTES (128 * KIB) /* as far as a pass uses it, with the OpenMP runtime's share */

/* The widest rows that any layer puts in each buffer, in values. */
struct widths {
    size_t q, kv, head_gates, mixed, hidden, input;
    size_t scratch_bytes;
};

static struct widths measure_layers(const struct model *model)
{
    struct widths w = { .hidden = model->n_layer_input };
    for (const struct layer *layer = model->layers; layer < model->layers + model->n_layers; layer++) {
        if (layer->mixer == MIXER_CONV) {
            w.mixed = max_size(w.mixed, model->n_embd);
            w.hidden = max_size(w.hidden, layer->conv.in.n_rows);
        } else if (layer->mixer == MIXER_DELTA) {
            w.mixed = max_size(w.mixed, layer->delta.gate.n_rows);
            w.hidden = max_size(w.hidden, layer->delta.qkv.n_rows);
            w.kv = max_size(w.kv, layer->delta.n_value_heads);
            w.scratch_bytes = max_size(w.scratch_bytes, delta_scratch_bytes(&layer->delta));
        } else {
            w.mixed = max_size(w.mixed, layer->attn.output.n_cols);
            w.head_gates = max_size(w.head_gates, layer->attn.gate.n_rows);
            w.q = max_size(w.q, layer->attn.q.n_rows);
            w.kv = max_size(w.kv, (size_t)layer->attn.n_kv_heads * layer->attn.head_size);
        }
        w.hidden = max_size(w.hidden, layer->ffn_gate.n_rows);
    }
    w.input = max_size(max_size(model->n_embd, w.mixed), w.hidden);
    w.scratch_bytes = max_size(w.scratch_bytes, matmul_scratch_bytes(w.input));
    return w;
}

static float *take_rows(struct arena *arena, size_t n_rows, size_t width)
{
    return arena_take(arena, n_rows * width * sizeof(float));
}

/* Fills *f, whose own place comes first in the arena. */
static struct forward *lay_out(struct forward *f, struct arena *arena)
{
    const struct model *model = f->model;
    struct widths w = measure_layers(model);
    size_t n = FORWARD_MAX_TOKENS, all_layer_inputs = (size_t)model->n_layers * model->n_layer_input;
    struct forward *home = arena_take(arena, sizeof *home);

    /* Scratch also holds a row of a look-up table, as stored and decoded. */
    size_t scratch_bytes = max_size(w.scratch_bytes, 2 * all_layer_inputs * sizeof(float));
    f->team = team_lay_out(f->options.n_threads, arena);
    f->threads = arena_take(arena, f->options.n_threads * sizeof *f->threads);
    for (size_t i = 0; i < f->options.n_threads; i++) {
        struct pass_thread thread = { .forward = home, .scratch = arena_take(arena, scratch_bytes) };
        thread.up_tile = take_rows(arena, 1, UP_TILE_FLOATS);
        thread.normed = take_rows(arena, 1, model->n_embd);
        thread.quantized = arena_take(arena, matmul_input_bytes(w.input, 1));
        thread.lora_share = arena_take(arena, sizeof *thread.lora_share);
        if (f->threads) {
            thread.member = &f->team->members[i];
            f->threads[i] = thread;
        }
    }
    f->rotations = arena_take(arena, n * model->n_ropes * sizeof *f->rotations);
    f->all.stream = take_rows(arena, n, model->n_embd);
    f->tail.stream = take_rows(arena, f->options.max_logits, model->n_embd);
    f->layer_inputs = take_rows(arena, n, all_layer_inputs);
    f->normed = take_rows(arena, n, model->n_embd);
    f->quantized = arena_take(arena, matmul_input_bytes(w.input, n));
    f->q = take_rows(arena, n, w.q);
    f->k = take_rows(arena, n, w.kv);
    f->v = take_rows(arena, n, w.kv);
    f->head_gates = take_rows(arena, n, w.head_gates);
    f->mixed = take_rows(arena, n, w.mixed);
    f->hidden = take_rows(arena, n, w.hidden);
    f->branch = take_rows(arena, n, model->n_embd);
    f->logits = take_rows(arena, f->options.max_logits, model->n_vocab);
    return home;
}

static size_t arena_bytes(const struct model *model, const struct forward_options *options)
{
    struct arena arena = { 0 };
    lay_out(&(struct forward){ .model = model, .options = *options }, &arena);
    return arena.used_bytes;
}

uint64_t forward_bytes(const struct model *model, const struct forward_options *options)
{
    return arena_bytes(model, options) + options->n_threads * THREAD_STACK_BYTES;
}

int forward_new(struct forward **out, const struct model *model, const struct forward_options *options,
                struct error *err)
{
    struct forward f = { .model = model, .options = *options, .kernels = kernels_get(options->cpu) };
    if (arena_open(&f.arena, arena_bytes(model, options), err) < 0)
        return -1;
    for (size_t i = 0; i < model->n_layers; i++)
        if (model->layers[i].mixer != MIXER_ATTENTION || model->layers[i].attn.writes_kv)
            f.last_writing_layer = i;
    *out = lay_out(&f, &f.arena);
    **out = f;
    return 0;
}

void forward_free(struct forward *forward)
{
    if (!forward)
        return;
    struct arena arena = forward->arena;
    arena_close(&arena);
}
