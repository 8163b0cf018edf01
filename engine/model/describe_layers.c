/* What each layer has: its mixer, its place in the KV pages, its norms and its feed-forward block. */
#include <math.h>

#include "base/util.h"
#include "kernels/kernels.h"
#include "model/describe.h"
#include "model/storage.h"

#define PAGE_ALIGNMENT 64
#define PATTERN_KEY "attention.sliding_window_pattern"

/* What the layers need to know beyond the model's sizes. */
struct stack {
    bool has_window;       /* the file states one, though it may be too long to matter */
    uint32_t n_kv_writers; /* the layers from here on read earlier layers' keys and values */
    const struct attention *donors[MODEL_MAX_ROPES]; /* the last writer of each kind so far */
};

static uint32_t read_window(struct loader *loader, const struct model *model)
{
    /* Microsoft's own GGUF of Phi-3-mini-4k predates the key; its checkpoint has this window. */
    bool is_phi3_mini_4k = loader->family->window_rule == WINDOW_ALWAYS && model->trained_context == 4096 &&
                           model->n_layers == 32 && model->n_embd == 3072;
    uint32_t fallback = loader_has_trait(loader, NEEDS_WINDOW) ? LOADER_REQUIRED : is_phi3_mini_4k ? 2047 : 0;
    uint32_t window = loader_count(loader, "attention.sliding_window", fallback, 0, INT32_MAX);
    if (window > 0 && window < model->trained_context && loader->family->window_rule == WINDOW_NEVER)
        loader_fail(loader, ERR_UNSUPPORTED, "a sliding window is not supported in a %s model",
                    model->family);
    return window;
}

/* The pattern is either a flag per layer or the period of the full layers. */
static bool is_local_layer(struct loader *loader, const struct stack *stack)
{
    if (loader->family->window_rule != WINDOW_BY_PATTERN || !stack->has_window)
        return false;
    const struct gguf_value *pattern = loader_find(loader, PATTERN_KEY);
    if (pattern && pattern->is_array)
        return loader_count(loader, PATTERN_KEY, LOADER_REQUIRED, 0, 1);
    uint32_t fallback = loader->family->default_period ? loader->family->default_period : LOADER_REQUIRED;
    return (loader->layer + 1) % loader_count(loader, PATTERN_KEY, fallback, 1, INT32_MAX) != 0;
}

static uint32_t read_head_size(struct loader *loader, uint32_t fallback, bool is_local)
{
    bool has_own = is_local && loader_find(loader, "attention.key_length_swa");
    const char *key_length = has_own ? "attention.key_length_swa" : "attention.key_length";
    const char *value_length = has_own ? "attention.value_length_swa" : "attention.value_length";
    uint32_t size = loader_count(loader, key_length, fallback, 2, MODEL_MAX_HEAD_SIZE);
    if (loader_count(loader, value_length, size, 0, INT32_MAX) != size)
        loader_fail(loader, ERR_UNSUPPORTED, "key and value heads of different sizes are not supported");
    if (size % 2 != 0)
        loader_fail(loader, ERR_UNSUPPORTED, "the odd head size %u is not supported", size);
    return size;
}

static float attention_scale(struct loader *loader, const struct model *model, const struct attention *attn)
{
    if (loader_has_trait(loader, UNIT_ATTENTION_SCALE))
        return 1;
    float stated = loader_number(loader, "attention.scale", 0);
    if (stated > 0)
        return stated;
    /* No key holds Gemma 3's query_pre_attn_scalar. It is the head size in all but the 27B. */
    bool is_gemma3_27b = loader->family->default_period > 0 && model->n_layers == 62 && model->n_embd == 5376;
    uint32_t width = is_gemma3_27b ? model->n_embd / attn->n_heads : attn->head_size;
    return 1 / sqrtf((float)width);
}

static void describe_heads(struct loader *loader, const struct model *model, const struct stack *stack,
                           struct attention *attn)
{
    bool is_local = is_local_layer(loader, stack);
    attn->n_heads = loader_count(loader, "attention.head_count", LOADER_REQUIRED, 1, MODEL_MAX_HEADS);
    attn->n_kv_heads = loader_count(loader, "attention.head_count_kv", attn->n_heads, 1, MODEL_MAX_HEADS);
    if (attn->n_heads % attn->n_kv_heads != 0)
        loader_fail(loader, ERR_INVALID, "%u heads cannot share %u key/value heads evenly", attn->n_heads,
                    attn->n_kv_heads);
    attn->head_size = read_head_size(loader, model->n_embd / attn->n_heads, is_local);
    attn->scale = attention_scale(loader, model, attn);
    bool is_unrotated = loader_has_trait(loader, UNROTATED_LAYERS) &&
                        !loader_count(loader, "attention.rope_pattern", loader->layer % 4 != 3, 0, 1);
    attn->rope = is_local || is_unrotated ? ROPE_LOCAL : ROPE_GLOBAL;
    attn->window = is_local || loader->family->window_rule == WINDOW_ALWAYS ? model->window : 0;
    attn->kv_kind = attn->window ? KV_SLIDING : KV_FULL;
}

static size_t reserve_in_page(struct model *model, enum kv_kind kind, size_t n_bytes)
{
    size_t offset = model->page_bytes[kind];
    model->page_bytes[kind] += round_up(n_bytes, PAGE_ALIGNMENT);
    return offset;
}

static const float *optional_bias(struct loader *loader, const char *name, uint32_t n_values)
{
    bool has_bias = loader_has_trait(loader, QKV_BIAS) || loader_peek(loader, name);
    return has_bias ? loader_vector(loader, name, n_values) : NULL;
}

static void describe_own_kv(struct loader *loader, struct model *model, struct attention *attn)
{
    uint32_t n_q = attn->n_heads * attn->head_size * (attn->gating == GATE_PER_VALUE ? 2 : 1);
    uint32_t n_kv = attn->n_kv_heads * attn->head_size;
    if (loader_peek(loader, "attn_qkv.weight")) {
        const struct gguf_tensor *fused =
            loader_tensor(loader, "attn_qkv.weight", model->n_embd, n_q + 2 * n_kv);
        loader_view(loader, &attn->q, fused, 0, n_q);
        loader_view(loader, &attn->k, fused, n_q, n_kv);
        loader_view(loader, &attn->v, fused, n_q + n_kv, n_kv);
    } else {
        loader_matrix(loader, &attn->q, "attn_q.weight", model->n_embd, n_q);
        loader_matrix(loader, &attn->k, "attn_k.weight", model->n_embd, n_kv);
        loader_matrix(loader, &attn->v, "attn_v.weight", model->n_embd, n_kv);
    }
    attn->k_bias = optional_bias(loader, "attn_k.bias", n_kv);
    attn->v_bias = optional_bias(loader, "attn_v.bias", n_kv);
    if (loader_has_trait(loader, QK_NORM))
        attn->k_norm = loader_vector(loader, "attn_k_norm.weight", attn->head_size);
    attn->v_norm = loader_has_trait(loader, V_NORM);
    attn->writes_kv = true;
    attn->kv_offset = reserve_in_page(model, attn->kv_kind,
                                      2 * kv_block_bytes(model->kv_type, attn->head_size) * attn->n_kv_heads);
}

static void describe_shared_kv(struct loader *loader, const struct model *model,
                               const struct attention *donor, struct attention *attn)
{
    loader_matrix(loader, &attn->q, "attn_q.weight", model->n_embd, attn->n_heads * attn->head_size);
    /* Older checkpoints carry these, and never use them. */
    loader_ignore(loader, "attn_k.weight");
    loader_ignore(loader, "attn_v.weight");
    loader_ignore(loader, "attn_k_norm.weight");
    if (donor && donor->n_kv_heads == attn->n_kv_heads && donor->head_size == attn->head_size)
        attn->kv_offset = donor->kv_offset;
    else
        loader_fail(loader, ERR_INVALID,
                    "layer %u shares keys and values, but no earlier layer is of its kind", loader->layer);
}

static void describe_attention(struct loader *loader, struct model *model, struct stack *stack,
                               struct attention *attn)
{
    describe_heads(loader, model, stack, attn);
    if (loader_has_trait(loader, VALUE_GATES)) {
        attn->gating = GATE_PER_VALUE;
    } else if (loader_has_trait(loader, HEAD_GATES) && loader_peek(loader, "attn_gate.weight")) {
        attn->gating = GATE_PER_HEAD;
        loader_matrix(loader, &attn->gate, "attn_gate.weight", model->n_embd, attn->n_heads);
    }
    if (loader->layer < stack->n_kv_writers) {
        describe_own_kv(loader, model, attn);
        stack->donors[attn->rope] = attn;
    } else {
        describe_shared_kv(loader, model, stack->donors[attn->rope], attn);
    }
    uint32_t n_q = attn->n_heads * attn->head_size;
    attn->q_bias = optional_bias(loader, "attn_q.bias", n_q);
    if (loader_has_trait(loader, QK_NORM))
        attn->q_norm = loader_vector(loader, "attn_q_norm.weight", attn->head_size);
    loader_matrix(loader, &attn->output, "attn_output.weight", n_q, model->n_embd);
}

static void describe_conv(struct loader *loader, struct model *model, struct short_conv *conv)
{
    uint32_t n_embd = model->n_embd;
    loader_matrix(loader, &conv->in, "shortconv.in_proj.weight", n_embd, 3 * n_embd);
    loader_matrix(loader, &conv->out, "shortconv.out_proj.weight", n_embd, n_embd);
    conv->taps = loader_floats(
        loader, loader_tensor(loader, "shortconv.conv.weight", model->n_conv_taps, n_embd), true);
    conv->input_offset = model->n_state_inputs;
    model->n_state_inputs += n_embd;
}

static void describe_delta_heads(struct loader *loader, struct delta_rule *delta)
{
    delta->n_key_heads = loader_count(loader, "ssm.group_count", LOADER_REQUIRED, 1, MODEL_MAX_HEADS);
    delta->n_value_heads = loader_count(loader, "ssm.time_step_rank", LOADER_REQUIRED, 1, MODEL_MAX_HEADS);
    delta->head_size = loader_count(loader, "ssm.state_size", LOADER_REQUIRED, 1, MODEL_MAX_DELTA_HEAD_SIZE);
    if (delta->n_value_heads % delta->n_key_heads != 0)
        loader_fail(loader, ERR_INVALID, "%u value heads cannot share %u key heads evenly",
                    delta->n_value_heads, delta->n_key_heads);
    if (delta->head_size % DELTA_TILE != 0)
        loader_fail(loader, ERR_UNSUPPORTED, "ssm.state_size is %u; it must be a multiple of %d",
                    delta->head_size, DELTA_TILE);
}

/* A matrix of its own, or in newer files these rows of a joined one. */
static void describe_part(struct loader *loader, struct matrix *matrix, const char *name, const char *joined,
                          uint32_t n_cols, const uint32_t n_rows[2], size_t part)
{
    if (loader_peek(loader, joined))
        loader_view(loader, matrix, loader_tensor(loader, joined, n_cols, n_rows[0] + n_rows[1]),
                    part ? n_rows[0] : 0, n_rows[part]);
    else
        loader_matrix(loader, matrix, name, n_cols, n_rows[part]);
}

static void describe_delta(struct loader *loader, struct model *model, struct delta_rule *delta)
{
    describe_delta_heads(loader, delta);
    uint32_t n_embd = model->n_embd, n_heads = delta->n_value_heads, n_values = n_heads * delta->head_size;
    uint32_t n_channels = 2 * delta->n_key_heads * delta->head_size + n_values;
    const uint32_t wide[] = { n_channels, n_values }, narrow[] = { n_heads, n_heads };
    describe_part(loader, &delta->qkv, "attn_qkv.weight", "attn_qkv_gate.weight", n_embd, wide, 0);
    describe_part(loader, &delta->gate, "attn_gate.weight", "attn_qkv_gate.weight", n_embd, wide, 1);
    describe_part(loader, &delta->beta, "ssm_beta.weight", "ssm_beta_alpha.weight", n_embd, narrow, 0);
    describe_part(loader, &delta->alpha, "ssm_alpha.weight", "ssm_beta_alpha.weight", n_embd, narrow, 1);
    loader_matrix(loader, &delta->out, "ssm_out.weight", n_values, n_embd);
    delta->taps = loader_floats(
        loader, loader_tensor(loader, "ssm_conv1d.weight", model->n_conv_taps, n_channels), true);
    delta->decay_rates = loader_vector(loader, "ssm_a", n_heads);
    delta->alpha_bias = loader_vector(loader, "ssm_dt.bias", n_heads);
    delta->norm = loader_vector(loader, "ssm_norm.weight", delta->head_size);
    delta->input_offset = model->n_state_inputs;
    delta->state_offset = model->n_state_values;
    model->n_state_inputs += n_channels + 2 * n_heads;
    model->n_state_values += (size_t)n_values * delta->head_size;
}

static void describe_ffn(struct loader *loader, uint32_t n_embd, struct layer *layer)
{
    uint32_t width =
        loader_has_trait(loader, NOMINAL_FFN_WIDTH)
            ? loader_rows(loader, "ffn_up.weight", MODEL_MAX_FFN_WIDTH)
            : loader_count(loader, "feed_forward_length", LOADER_REQUIRED, 1, MODEL_MAX_FFN_WIDTH);
    if (loader_has_trait(loader, FUSED_GATE_UP)) {
        const struct gguf_tensor *fused = loader_tensor(loader, "ffn_up.weight", n_embd, 2 * width);
        loader_view(loader, &layer->ffn_gate, fused, 0, width);
        loader_view(loader, &layer->ffn_up, fused, width, width);
    } else {
        loader_matrix(loader, &layer->ffn_gate, "ffn_gate.weight", n_embd, width);
        loader_matrix(loader, &layer->ffn_up, "ffn_up.weight", n_embd, width);
    }
    loader_matrix(loader, &layer->ffn_down, "ffn_down.weight", width, n_embd);
}

static void describe_norms(struct loader *loader, uint32_t n_embd, struct layer *layer)
{
    layer->attn_norm = loader_vector(loader, "attn_norm.weight", n_embd);
    const char *name = loader->family->ffn_norm_name;
    layer->ffn_norm = loader_vector(loader, name ? name : "ffn_norm.weight", n_embd);
    if (loader_has_trait(loader, POST_NORMS) ||
        (loader_has_trait(loader, OPTIONAL_POST_NORMS) && loader_peek(loader, "post_ffw_norm.weight"))) {
        layer->attn_post_norm = loader_vector(loader, "post_attention_norm.weight", n_embd);
        layer->ffn_post_norm = loader_vector(loader, "post_ffw_norm.weight", n_embd);
    }
}

/* What follows the feed-forward block in Gemma 4. */
static void describe_tail(struct loader *loader, const struct model *model, struct layer *layer)
{
    if (model->n_layer_input) {
        loader_matrix(loader, &layer->input_gate, "inp_gate.weight", model->n_embd, model->n_layer_input);
        loader_matrix(loader, &layer->input_proj, "proj.weight", model->n_layer_input, model->n_embd);
        layer->input_post_norm = loader_vector(loader, "post_norm.weight", model->n_embd);
    }
    layer->out_scale = 1;
    if (loader_has_trait(loader, LAYER_INPUT) && loader_peek(loader, "layer_output_scale.weight")) {
        const struct gguf_tensor *scale = loader_tensor(loader, "layer_output_scale.weight", 1, 1);
        if (scale)
            storage_add_scalar(loader->storage, scale, &layer->out_scale);
    }
}

static enum mixer read_mixer(struct loader *loader)
{
    if (loader_has_trait(loader, SHORT_CONV) &&
        loader_count(loader, "attention.head_count_kv", LOADER_REQUIRED, 0, MODEL_MAX_HEADS) == 0)
        return MIXER_CONV;
    if (!loader_has_trait(loader, DELTA_RULE))
        return MIXER_ATTENTION;
    bool is_between =
        (loader->layer + 1) % loader_count(loader, "full_attention_interval", 4, 1, INT32_MAX) != 0;
    return loader_count(loader, "attention.recurrent_layers", is_between, 0, 1) ? MIXER_DELTA
                                                                                : MIXER_ATTENTION;
}

static void describe_layer(struct loader *loader, struct model *model, struct stack *stack,
                           struct layer *layer)
{
    layer->mixer = read_mixer(loader);
    if (layer->mixer == MIXER_CONV)
        describe_conv(loader, model, &layer->conv);
    else if (layer->mixer == MIXER_DELTA)
        describe_delta(loader, model, &layer->delta);
    else
        describe_attention(loader, model, stack, &layer->attn);
    describe_norms(loader, model->n_embd, layer);
    describe_ffn(loader, model->n_embd, layer);
    describe_tail(loader, model, layer);
}

void describe_layers(struct loader *loader, struct model *model)
{
    uint32_t window = read_window(loader, model);
    struct stack stack = { .has_window = window > 0, .n_kv_writers = model->n_layers };
    model->window = window < model->trained_context ? window : 0;
    if (loader_has_trait(loader, SHARED_KV))
        stack.n_kv_writers -= loader_count(loader, "attention.shared_kv_layers", 0, 0, model->n_layers - 1);
    if (loader_has_trait(loader, SHORT_CONV))
        model->n_conv_taps =
            loader_count(loader, "shortconv.l_cache", LOADER_REQUIRED, 2, MODEL_MAX_CONV_TAPS);
    if (loader_has_trait(loader, DELTA_RULE))
        model->n_conv_taps = loader_count(loader, "ssm.conv_kernel", LOADER_REQUIRED, 2, MODEL_MAX_CONV_TAPS);
    for (loader->layer = 0; loader->layer < model->n_layers && !loader->failed; loader->layer++)
        describe_layer(loader, model, &stack, &model->layers[loader->layer]);
    for (; loader->layer < loader->n_layers; loader->layer++)
        loader_ignore_layer(loader);
    loader->layer = LOADER_GLOBAL;
    if (model->page_bytes[KV_SLIDING] == 0)
        model->window = 0;
}
