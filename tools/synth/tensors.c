/* The tensors that a shape has, and how large their values are. Every matrix keeps the size of its input, so
 * the final norm alone sets the spread of the logits. */
#include <math.h>
#include <stdio.h>

#include "synth.h"

#define MAX_ROPE_PAIRS 256
#define LOGIT_DEVIATION 2.0f
#define BIAS_DEVIATION 0.1f
#define GLOBAL (-1)

struct builder {
    struct random_tensors *list;
    const struct shape *shape;
    int layer; /* or GLOBAL */
};

static struct random_tensor *add(struct builder *b, const char *name, const char *suffix, uint32_t n_cols,
                                 uint32_t n_rows)
{
    struct random_tensor *tensor = &b->list->items[b->list->n_items++];
    *tensor = (struct random_tensor){ .n_dims = n_rows > 1 ? 2 : 1, .n_cols = n_cols, .n_rows = n_rows };
    if (b->layer == GLOBAL)
        snprintf(tensor->name, sizeof tensor->name, "%s.%s", name, suffix);
    else
        snprintf(tensor->name, sizeof tensor->name, "blk.%d.%s.%s", b->layer, name, suffix);
    return tensor;
}

static void add_matrix(struct builder *b, const char *name, uint32_t n_cols, uint32_t n_rows)
{
    struct random_tensor *tensor = add(b, name, "weight", n_cols, n_rows);
    tensor->is_matrix = true;
    tensor->deviation = 1 / sqrtf((float)n_cols);
}

static struct random_tensor *add_vector(struct builder *b, const char *name, uint32_t n_values, float mean)
{
    struct random_tensor *tensor = add(b, name, "weight", n_values, 1);
    tensor->mean = mean;
    tensor->deviation = mean / 10;
    return tensor;
}

/* Divisors of the rope frequencies. Gemma 4's are the real ones; the others rise steadily to the real end. */
static void add_rope_tables(struct builder *b)
{
    static float divisors[MAX_ROPE_PAIRS], ones[MAX_ROPE_PAIRS];
    const struct shape *s = b->shape;
    uint32_t n_pairs = (s->full_head_size ? s->full_head_size
                        : s->n_rotated    ? s->n_rotated
                                          : s->head_size) /
                       2;
    for (uint32_t i = 0; i < n_pairs; i++) {
        ones[i] = 1;
        if (s->features & PROPORTIONAL_ROPE)
            divisors[i] = i < n_pairs / 4 ? 1 : 1e30f;
        else
            divisors[i] = powf(s->features & LONG_ROPE ? 48 : 32, (float)i / (float)(n_pairs - 1));
    }
    if (s->features & (LLAMA3_ROPE | PROPORTIONAL_ROPE))
        add_vector(b, "rope_freqs", n_pairs, 1)->values = divisors;
    if (s->features & LONG_ROPE) {
        add_vector(b, "rope_factors_long", n_pairs, 1)->values = divisors;
        add_vector(b, "rope_factors_short", n_pairs, 1)->values = ones;
    }
}

static void add_globals(struct builder *b)
{
    const struct shape *s = b->shape;
    add_matrix(b, "token_embd", s->n_embd, s->n_vocab);
    /* With weights of either sign, a tied model does not simply predict the token that it has just read. */
    add(b, s->attention_layers ? "token_embd_norm" : "output_norm", "weight", s->n_embd, 1)->deviation =
        LOGIT_DEVIATION;
    if (s->features & UNTIED)
        add_matrix(b, "output", s->n_embd, s->n_vocab);
    if (s->n_layer_input) {
        add_matrix(b, "per_layer_token_embd", s->n_layers * s->n_layer_input, s->n_vocab);
        add_matrix(b, "per_layer_model_proj", s->n_embd, s->n_layers * s->n_layer_input);
        add_vector(b, "per_layer_proj_norm", s->n_layer_input, 1);
    }
    add_rope_tables(b);
}

/* Layers that share another's KV get their unused attn_k and attn_v too, as in the first published files. */
static void add_attention(struct builder *b, const struct layer_shape *layer)
{
    const struct shape *s = b->shape;
    uint32_t n_q = s->n_heads * layer->head_size, n_kv = layer->n_kv_heads * layer->head_size;
    if (s->features & FUSED) {
        add_matrix(b, "attn_qkv", s->n_embd, n_q + 2 * n_kv);
    } else {
        add_matrix(b, "attn_q", s->n_embd, n_q);
        add_matrix(b, "attn_k", s->n_embd, n_kv);
        add_matrix(b, "attn_v", s->n_embd, n_kv);
    }
    if (s->features & QKV_BIAS) {
        add(b, "attn_q", "bias", n_q, 1)->deviation = BIAS_DEVIATION;
        add(b, "attn_k", "bias", n_kv, 1)->deviation = BIAS_DEVIATION;
        add(b, "attn_v", "bias", n_kv, 1)->deviation = BIAS_DEVIATION;
    }
    if (s->features & QK_NORM) {
        /* Gemma 4 does not scale its attention scores, and leaves that to this weight. */
        add_vector(b, "attn_q_norm", layer->head_size, 1);
        add_vector(b, "attn_k_norm", layer->head_size,
                   s->n_layer_input ? 1 / sqrtf((float)layer->head_size) : 1);
    }
    add_matrix(b, "attn_output", n_q, s->n_embd);
}

static void add_convolution(struct builder *b)
{
    uint32_t n_embd = b->shape->n_embd;
    add_matrix(b, "shortconv.in_proj", n_embd, 3 * n_embd);
    add(b, "shortconv.conv", "weight", SYNTH_CONV_TAPS, n_embd)->deviation = 1 / sqrtf(SYNTH_CONV_TAPS);
    add_matrix(b, "shortconv.out_proj", n_embd, n_embd);
}

static void add_layer(struct builder *b)
{
    const struct shape *s = b->shape;
    struct layer_shape layer = shape_layer(s, (uint32_t)b->layer);
    add_vector(b, "attn_norm", s->n_embd, 1);
    if (layer.n_kv_heads)
        add_attention(b, &layer);
    else
        add_convolution(b);
    add_vector(b, "ffn_norm", s->n_embd, 1);
    if (!(s->features & FUSED))
        add_matrix(b, "ffn_gate", s->n_embd, layer.n_ff);
    add_matrix(b, "ffn_up", s->n_embd, s->features & FUSED ? 2 * layer.n_ff : layer.n_ff);
    add_matrix(b, "ffn_down", layer.n_ff, s->n_embd);
    if (s->features & POST_NORMS) {
        add_vector(b, "post_attention_norm", s->n_embd, 1);
        add_vector(b, "post_ffw_norm", s->n_embd, 1);
    }
    if (s->n_layer_input) {
        add_matrix(b, "inp_gate", s->n_embd, s->n_layer_input);
        add_matrix(b, "proj", s->n_layer_input, s->n_embd);
        add_vector(b, "post_norm", s->n_embd, 1);
        add_vector(b, "layer_output_scale", 1, 1);
    }
}

void synth_list_tensors(struct random_tensors *list, const struct shape *shape, const struct mix *mix)
{
    struct builder builder = { .list = list, .shape = shape, .layer = GLOBAL };
    list->n_items = 0;
    add_globals(&builder);
    for (builder.layer = 0; builder.layer < (int)shape->n_layers; builder.layer++)
        add_layer(&builder);

    struct mix_tally tally = { 0 };
    for (size_t i = 0; i < list->n_items; i++)
        mix_count(&tally, list->items[i].name);
    for (struct random_tensor *t = list->items; t < list->items + list->n_items; t++)
        t->type = mix_choose(mix, &tally, t->name, t->n_dims, t->n_cols);
}
