/* One pass of training: the layers forwards, the loss at the answers' tokens, and the layers backwards. */
#include "network.h"

#include <math.h>
#include <string.h>

#include "kernels/levels.h"

/* The softmax is taken over the logits within this of the largest. Soon they are few, so their gradient needs
 * no product with the whole vocabulary. */
#define LOGIT_RANGE 11

static void add_scaled(float *dst, const float *x, float factor, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        dst[i] += factor * x[i];
}

/* --- Norms and rope --- */

static void normalize(const struct network *net, float *dst, const float *x, const float *weight)
{
    size_t n = net->model->n_embd;
    IN_PARALLEL
    for (size_t t = 0; t < net->n_tokens; t++)
        net->kernels->rms_norm(dst + t * n, x + t * n, weight, n, net->model->norm_epsilon);
}

/* Turns the gradient of a norm's output into that of its input, x. */
static void norm_backward(const struct network *net, float *gradient, const float *x, const float *weight,
                          size_t n)
{
    float square = 0, along = 0;
#pragma omp simd reduction(+ : square, along)
    for (size_t i = 0; i < n; i++) {
        square += x[i] * x[i];
        along += x[i] * weight[i] * gradient[i];
    }
    float factor = 1 / sqrtf(square / (float)n + net->model->norm_epsilon);
    along *= factor * factor / (float)n;
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        gradient[i] = factor * (weight[i] * gradient[i] - along * x[i]);
}

/* From d_normed to the stream's gradient. */
static void join_stream(const struct network *net, const float *x, const float *weight)
{
    size_t n = net->model->n_embd;
    IN_PARALLEL
    for (size_t t = 0; t < net->n_tokens; t++) {
        norm_backward(net, net->d_normed + t * n, x + t * n, weight, n);
        add_scaled(net->d_stream + t * n, net->d_normed + t * n, 1, n);
    }
}

static float *rotation_of(const struct network *net, size_t token, size_t rope)
{
    return net->rotations + (token * net->model->n_ropes + rope) * MODEL_MAX_HEAD_SIZE;
}

/* Multiplies a head by `scale`, and rotates it forwards (a direction of 1) or backwards (-1). */
static void rotate(const struct network *net, const struct attention *attn, size_t token, float *head,
                   float scale, float direction)
{
    const struct rope *rope = &net->model->ropes[attn->rope];
    const float *cos = rotation_of(net, token, attn->rope), *sin = cos + MODEL_MAX_HEAD_SIZE / 2;
    size_t stride = rope->adjacent ? 2 : 1, gap = rope->adjacent ? 1 : rope->n_pairs;
    for (size_t i = 0; i < rope->n_pairs; i++) {
        float a = head[i * stride], b = head[i * stride + gap], sine = direction * sin[i];
        head[i * stride] = a * cos[i] - b * sine;
        head[i * stride + gap] = a * sine + b * cos[i];
    }
#pragma omp simd
    for (size_t i = 0; i < attn->head_size; i++)
        head[i] *= scale;
}

/* The queries or the keys of a layer. */
struct heads {
    float *raw, *placed, *gradient;
    const float *bias, *norm;
    size_t width;
    float scale;
};

static void list_heads(const struct network *net, const struct network_layer *layer, struct heads heads[2])
{
    const struct attention *attn = &layer->weights->attn;
    heads[0] = (struct heads){ layer->raw_q, layer->q,       net->d_q,   attn->q_bias,
                               attn->q_norm, attn->q.n_rows, attn->scale };
    heads[1] =
        (struct heads){ layer->raw_k, layer->k, net->d_k, attn->k_bias, attn->k_norm, attn->k.n_rows, 1 };
}

static void place_heads(const struct network *net, const struct network_layer *layer, size_t t)
{
    const struct attention *attn = &layer->weights->attn;
    struct heads heads[2];
    list_heads(net, layer, heads);
    if (attn->v_bias)
        add_scaled(layer->v + t * attn->v.n_rows, attn->v_bias, 1, attn->v.n_rows);
    for (const struct heads *h = heads; h < heads + COUNT_OF(heads); h++) {
        if (h->bias)
            add_scaled(h->raw + t * h->width, h->bias, 1, h->width);
        for (size_t at = t * h->width; at < (t + 1) * h->width; at += attn->head_size) {
            if (h->norm)
                net->kernels->rms_norm(h->placed + at, h->raw + at, h->norm, attn->head_size,
                                       net->model->norm_epsilon);
            rotate(net, attn, t, h->placed + at, h->scale, 1);
        }
    }
}

static void place_heads_backward(const struct network *net, const struct network_layer *layer, size_t t)
{
    const struct attention *attn = &layer->weights->attn;
    size_t size = attn->head_size, n_kv = attn->k.n_rows, group = attn->n_heads / attn->n_kv_heads;
    memset(net->d_k + t * n_kv, 0, n_kv * sizeof(float));
    memset(net->d_v + t * n_kv, 0, n_kv * sizeof(float));
    for (size_t head = 0; head < attn->n_heads; head++) {
        size_t from = (t * attn->n_heads + head) * size, to = t * n_kv + head / group * size;
        add_scaled(net->d_k + to, net->d_head_k + from, 1, size);
        add_scaled(net->d_v + to, net->d_head_v + from, 1, size);
    }
    struct heads heads[2];
    list_heads(net, layer, heads);
    for (const struct heads *h = heads; h < heads + COUNT_OF(heads); h++) {
        for (size_t at = t * h->width; at < (t + 1) * h->width; at += size) {
            rotate(net, attn, t, h->gradient + at, h->scale, -1);
            if (h->norm)
                norm_backward(net, h->gradient + at, h->raw + at, h->norm, size);
        }
    }
}

/* --- The layers --- */

static void find_hidden(const struct network *net, const struct network_layer *layer)
{
    size_t n = layer->weights->ffn_gate.n_rows;
    IN_PARALLEL
    for (size_t t = 0; t < net->n_tokens; t++) {
        memcpy(net->hidden + t * n, layer->gate + t * n, n * sizeof(float));
        (net->model->activation == ACT_GELU ? net->kernels->gelu_gate : net->kernels->silu_gate)(
            net->hidden + t * n, layer->up + t * n, n);
    }
}

/* Replaces `gate` and `up` by their gradients. Either activation is x * sigmoid(linear * x + cubic * x^3),
 * and the sigmoid of z is 1/2 + tanh(z / 2) / 2, which the kernel for caps computes. */
static void gate_backward(const struct network *net, const struct network_layer *layer)
{
    bool is_gelu = net->model->activation == ACT_GELU;
    float linear = is_gelu ? GELU_LINEAR : 1, cubic = is_gelu ? GELU_CUBIC : 0;
    size_t n = layer->weights->ffn_gate.n_rows;
    IN_PARALLEL
    for (size_t t = 0; t < net->n_tokens; t++) {
        float *gate = layer->gate + t * n, *up = layer->up + t * n, *z = network_scratch(net);
        const float *d_hidden = net->d_hidden + t * n;
#pragma omp simd
        for (size_t i = 0; i < n; i++)
            z[i] = gate[i] * (linear + cubic * gate[i] * gate[i]);
        net->kernels->soft_cap(z, n, 2);
#pragma omp simd
        for (size_t i = 0; i < n; i++) {
            float x = gate[i], sigmoid = 0.5f + 0.25f * z[i];
            gate[i] = d_hidden[i] * up[i] * sigmoid * (1 + x * (1 - sigmoid) * (linear + 3 * cubic * x * x));
            up[i] = d_hidden[i] * x * sigmoid;
        }
    }
}

static void add_branch(const struct network *net, const struct adapted *matrix, const float *x, float *branch,
                       const float *post_norm)
{
    adapted_forward(net, matrix, x, post_norm ? branch : net->stream, !post_norm);
    if (!post_norm)
        return;
    normalize(net, net->normed, branch, post_norm);
    add_scaled(net->stream, net->normed, 1, net->n_tokens * net->model->n_embd);
}

static void branch_backward(const struct network *net, const struct adapted *matrix, const float *x,
                            const float *branch, const float *post_norm, float *d_x)
{
    size_t n = net->model->n_embd;
    for (size_t at = 0; post_norm && at < net->n_tokens * n; at += n)
        norm_backward(net, memcpy(net->d_branch + at, net->d_stream + at, n * sizeof(float)), branch + at,
                      post_norm, n);
    adapted_backward(net, matrix, x, post_norm ? net->d_branch : net->d_stream, d_x, false);
}

static void layer_forward(const struct network *net, const struct network_layer *layer)
{
    const struct layer *weights = layer->weights;
    const struct adapted *matrices = layer->matrices;
    size_t stream_bytes = net->n_tokens * net->model->n_embd * sizeof(float);
    normalize(net, net->normed, memcpy(layer->input, net->stream, stream_bytes), weights->attn_norm);
    adapted_forward(net, &matrices[LORA_Q], net->normed, layer->raw_q, false);
    adapted_forward(net, &matrices[LORA_K], net->normed, layer->raw_k, false);
    adapted_forward(net, &matrices[LORA_V], net->normed, layer->v, false);
    IN_PARALLEL
    for (size_t t = 0; t < net->n_tokens; t++)
        place_heads(net, layer, t);
    attention_forward(net, layer);
    add_branch(net, &matrices[LORA_OUTPUT], layer->mixed, layer->attn_branch, weights->attn_post_norm);

    normalize(net, net->normed, memcpy(layer->middle, net->stream, stream_bytes), weights->ffn_norm);
    adapted_forward(net, &matrices[LORA_GATE], net->normed, layer->gate, false);
    adapted_forward(net, &matrices[LORA_UP], net->normed, layer->up, false);
    find_hidden(net, layer);
    add_branch(net, &matrices[LORA_DOWN], net->hidden, layer->ffn_branch, weights->ffn_post_norm);
}

static void layer_backward(const struct network *net, const struct network_layer *layer)
{
    const struct layer *weights = layer->weights;
    const struct adapted *matrices = layer->matrices;
    find_hidden(net, layer);
    branch_backward(net, &matrices[LORA_DOWN], net->hidden, layer->ffn_branch, weights->ffn_post_norm,
                    net->d_hidden);
    gate_backward(net, layer);
    normalize(net, net->normed, layer->middle, weights->ffn_norm);
    adapted_backward(net, &matrices[LORA_GATE], net->normed, layer->gate, net->d_normed, false);
    adapted_backward(net, &matrices[LORA_UP], net->normed, layer->up, net->d_normed, true);
    join_stream(net, layer->middle, weights->ffn_norm);

    branch_backward(net, &matrices[LORA_OUTPUT], layer->mixed, layer->attn_branch, weights->attn_post_norm,
                    net->d_mixed);
    attention_backward(net, layer);
    IN_PARALLEL
    for (size_t t = 0; t < net->n_tokens; t++)
        place_heads_backward(net, layer, t);
    normalize(net, net->normed, layer->input, weights->attn_norm);
    adapted_backward(net, &matrices[LORA_Q], net->normed, net->d_q, net->d_normed, false);
    adapted_backward(net, &matrices[LORA_K], net->normed, net->d_k, net->d_normed, true);
    adapted_backward(net, &matrices[LORA_V], net->normed, net->d_v, net->d_normed, true);
    join_stream(net, layer->input, weights->attn_norm);
}

/* --- The loss --- */

static void add_output_row(const struct network *net, float *gradient, size_t id, float factor)
{
    const struct matrix *output = &net->model->output;
    float *row = network_scratch(net);
    quant_decode(output->type, output->data + id * output->row_bytes, row, output->n_cols);
    add_scaled(gradient, row, factor, output->n_cols);
}

static void token_loss(const struct network *net, size_t t, const float *logits, float weight)
{
    const struct model *model = net->model;
    float *gradient = net->d_stream + t * model->n_embd, target = logits[net->targets[t]], top = target,
          total = 0;
#pragma omp simd reduction(max : top)
    for (size_t id = 0; id < model->n_vocab; id++)
        top = logits[id] > top ? logits[id] : top;
    for (size_t id = 0; id < model->n_vocab; id++)
        if (logits[id] > top - LOGIT_RANGE)
            total += expf(logits[id] - top);
    for (size_t id = 0; id < model->n_vocab; id++)
        if (logits[id] > top - LOGIT_RANGE)
            add_output_row(net, gradient, id, weight * expf(logits[id] - top) / total);
    add_output_row(net, gradient, (size_t)net->targets[t], -weight);
    norm_backward(net, gradient, net->stream + t * model->n_embd, model->output_norm, model->n_embd);
    net->losses[t] = top + logf(total) - target;
}

/* Sets the gradient of the stream after the last layer. */
static double find_loss(const struct network *net, float weight)
{
    const struct model *model = net->model;
    size_t n = model->n_embd;
    double loss = 0;
    memset(net->d_stream, 0, net->n_tokens * n * sizeof(float));
    for (size_t t = 0; t < net->n_tokens;) {
        size_t tokens[NETWORK_LOGIT_ROWS], n_rows = 0;
        for (; t < net->n_tokens && n_rows < NETWORK_LOGIT_ROWS; t++) {
            if (net->targets[t] < 0)
                continue;
            net->kernels->rms_norm(net->normed + n_rows * n, net->stream + t * n, model->output_norm, n,
                                   model->norm_epsilon);
            tokens[n_rows++] = t;
        }
        plain_forward(net, &model->output, net->normed, n_rows,
                      net->logits); /* the last token has a target */
        IN_PARALLEL
        for (size_t i = 0; i < n_rows; i++)
            token_loss(net, tokens[i], net->logits + i * model->n_vocab, weight);
        for (size_t i = 0; i < n_rows; i++)
            loss += net->losses[tokens[i]];
    }
    return loss;
}

/* --- The tokens --- */

/* None of them has a target. */
static size_t count_shared(const struct sequence *sequences, size_t n_sequences)
{
    size_t n_shared = SIZE_MAX;
    for (const struct sequence *s = sequences; s < sequences + n_sequences; s++) {
        size_t most = min_size(n_shared, s->n_ids - s->n_answer_ids - 1);
        for (n_shared = 0; n_shared < most && s->ids[n_shared] == sequences->ids[n_shared];)
            n_shared++;
    }
    return n_shared;
}

size_t network_count_tokens(const struct sequence *sequences, size_t n_sequences)
{
    size_t n_shared = count_shared(sequences, n_sequences), n_tokens = n_shared;
    for (size_t i = 0; i < n_sequences; i++)
        n_tokens += sequences[i].n_ids - 1 - n_shared;
    return n_tokens;
}

static void add_segment(struct network *net, const struct sequence *sequence, size_t begin, size_t end)
{
    for (size_t position = begin; position < end; position++, net->n_tokens++) {
        net->ids[net->n_tokens] = sequence->ids[position];
        net->targets[net->n_tokens] =
            position + 1 + sequence->n_answer_ids >= sequence->n_ids ? sequence->ids[position + 1] : -1;
        for (size_t r = 0; r < net->model->n_ropes; r++) {
            const struct rope *rope = &net->model->ropes[r];
            float *cos = rotation_of(net, net->n_tokens, r), *sin = cos + MODEL_MAX_HEAD_SIZE / 2;
            for (size_t i = 0; i < rope->n_pairs; i++) {
                cos[i] = rope->magnitude * cosf((float)position * rope->frequency[i]);
                sin[i] = rope->magnitude * sinf((float)position * rope->frequency[i]);
            }
        }
    }
    net->segments.starts[++net->segments.n_segments] = net->n_tokens;
}

int network_learn(struct network *net, const struct sequence *sequences, size_t n_sequences, float weight,
                  double *loss, struct error *err)
{
    const struct model *model = net->model;
    size_t n_shared = count_shared(sequences, n_sequences);
    net->n_tokens = net->segments.n_segments = 0;
    add_segment(net, sequences, 0, n_shared);
    for (size_t i = 0; i < n_sequences; i++)
        add_segment(net, &sequences[i], n_shared, sequences[i].n_ids - 1);
    for (size_t t = 0; t < net->n_tokens; t++)
        if (!model_lookup(model, &model->embedding, net->ids[t], net->scratch,
                          net->stream + t * model->n_embd))
            return error_set(err, ERR_IO, "the model file can no longer be read");
    for (size_t i = 0; i < model->n_layers; i++)
        layer_forward(net, &net->layers[i]);
    *loss += find_loss(net, weight);
    for (size_t i = model->n_layers; i > net->options.first_layer; i--)
        layer_backward(net, &net->layers[i - 1]);
    return 0;
}
