/* The trainer's memory: one layout, which both the plan and the allocation run. */
#include <omp.h>

#include "network.h"

bool network_supports(const struct model *model)
{
    bool is_plain = model->n_layer_input == 0 && model->logit_cap == 0;
    for (const struct layer *layer = model->layers; layer < model->layers + model->n_layers; layer++)
        is_plain &= layer->mixer == MIXER_ATTENTION && layer->attn.writes_kv && !layer->attn.v_norm &&
                    layer->attn.gating == GATE_NONE;
    return is_plain;
}

void *network_scratch(const struct network *net)
{
    return net->scratch + (size_t)omp_get_thread_num() * net->scratch_bytes;
}

static float *take_rows(struct network *net, size_t width)
{
    return arena_take(&net->arena, net->options.max_tokens * width * sizeof(float));
}

/* The widest rows of any layer. */
struct widths {
    size_t q, kv, hidden;
};

static struct network_layer lay_out_activations(struct network *net, const struct layer *weights,
                                                struct widths w)
{
    size_t n_embd = net->model->n_embd;
    struct network_layer layer = { 0 };
    layer.input = take_rows(net, n_embd);
    layer.middle = take_rows(net, n_embd);
    layer.q = take_rows(net, w.q);
    layer.k = take_rows(net, w.kv);
    layer.v = take_rows(net, w.kv);
    layer.raw_q = weights->attn.q_norm ? take_rows(net, w.q) : layer.q;
    layer.raw_k = weights->attn.k_norm ? take_rows(net, w.kv) : layer.k;
    layer.mixed = take_rows(net, w.q);
    layer.gate = take_rows(net, w.hidden);
    layer.up = take_rows(net, w.hidden);
    layer.attn_branch = weights->attn_post_norm ? take_rows(net, n_embd) : NULL;
    layer.ffn_branch = weights->ffn_post_norm ? take_rows(net, n_embd) : NULL;
    return layer;
}

static void lay_out_pair(struct network *net, struct adapted *matrix, size_t *n_weights)
{
    size_t rank = net->options.rank, a_at = *n_weights, b_at = a_at + rank * matrix->base->n_cols;
    *n_weights = b_at + rank * matrix->base->n_rows;
    adapted_lay_out(matrix, &net->arena);
    matrix->products = take_rows(net, rank);
    if (!net->weights)
        return;
    matrix->a = net->weights + a_at;
    matrix->b = net->weights + b_at;
    matrix->a_gradient = net->gradients + a_at;
    matrix->b_gradient = net->gradients + b_at;
}

/* The layers up to the first with pairs take turns with one set of buffers. Returns the number of weights. */
static size_t lay_out_layers(struct network *net, struct widths w)
{
    size_t n_weights = 0;
    struct network_layer layer = { 0 };
    net->layers = arena_take(&net->arena, net->model->n_layers * sizeof *net->layers);
    for (size_t i = 0; i < net->model->n_layers; i++) {
        if (i == 0 || i > net->options.first_layer)
            layer = lay_out_activations(net, &net->model->layers[i], w);
        layer.weights = &net->model->layers[i];
        for (size_t target = 0; target < LORA_DENSE; target++) {
            layer.matrices[target].base = lora_matrix(layer.weights, target);
            if (i >= net->options.first_layer)
                lay_out_pair(net, &layer.matrices[target], &n_weights);
        }
        if (net->layers)
            net->layers[i] = layer;
    }
    return n_weights;
}

static void lay_out_shared(struct network *net, struct widths w)
{
    const struct model *model = net->model;
    size_t n_tokens = net->options.max_tokens, widest = max_size(max_size(model->n_embd, w.q), w.hidden);
    net->ids = arena_take(&net->arena, n_tokens * sizeof *net->ids);
    net->targets = arena_take(&net->arena, n_tokens * sizeof *net->targets);
    net->rotations = take_rows(net, (size_t)model->n_ropes * MODEL_MAX_HEAD_SIZE);
    net->losses = take_rows(net, 1);
    net->logits = arena_take(&net->arena, NETWORK_LOGIT_ROWS * model->n_vocab * sizeof *net->logits);
    float **streams[] = { &net->stream, &net->normed, &net->d_stream, &net->d_normed, &net->d_branch };
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        *streams[i] = take_rows(net, model->n_embd);
    float **queries[] = { &net->d_mixed, &net->d_q, &net->d_head_k, &net->d_head_v };
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        *queries[i] = take_rows(net, w.q);
    net->d_k = take_rows(net, w.kv);
    net->d_v = take_rows(net, w.kv);
    net->hidden = take_rows(net, w.hidden);
    net->d_hidden = take_rows(net, w.hidden);
    net->d_products = take_rows(net, net->options.rank);
    net->quantized = arena_take(&net->arena, matmul_input_bytes(widest, n_tokens));
    net->scratch_bytes =
        round_up(max_size(adapted_scratch_bytes(widest), attention_scratch_bytes(n_tokens)), 64);
    net->scratch = arena_take(&net->arena, net->options.n_threads * net->scratch_bytes);
}

/* The first run, which only measures, counts the weights that it cannot yet place. */
static void lay_out(struct network *net)
{
    struct widths w = { 0 };
    for (const struct layer *layer = net->model->layers; layer < net->model->layers + net->model->n_layers;
         layer++)
        w = (struct widths){ max_size(w.q, layer->attn.q.n_rows), max_size(w.kv, layer->attn.k.n_rows),
                             max_size(w.hidden, layer->ffn_gate.n_rows) };
    net->weights = arena_take(&net->arena, net->n_weights * sizeof *net->weights);
    net->gradients = arena_take(&net->arena, net->n_weights * sizeof *net->gradients);
    net->n_weights = lay_out_layers(net, w);
    lay_out_shared(net, w);
}

uint64_t network_bytes(const struct model *model, const struct network_options *options, size_t *n_weights)
{
    struct network net = { .model = model, .options = *options };
    lay_out(&net);
    net.arena.used_bytes = 0;
    lay_out(&net);
    *n_weights = net.n_weights;
    return net.arena.used_bytes;
}

int network_open(struct network *net, const struct model *model, const struct network_options *options,
                 struct error *err)
{
    *net = (struct network){ .model = model, .kernels = kernels_get(options->cpu), .options = *options };
    if (arena_open(&net->arena, network_bytes(model, options, &net->n_weights), err) < 0)
        return -1;
    lay_out(net);
    for (size_t i = options->first_layer; i < model->n_layers; i++)
        for (size_t target = 0; target < LORA_DENSE; target++)
            adapted_transpose(net, &net->layers[i].matrices[target]);
    return 0;
}

void network_close(struct network *net)
{
    arena_close(&net->arena);
}
