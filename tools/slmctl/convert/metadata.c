/* Writing an architecture as the GGUF keys that llama.cpp and our loader read. */
#include <stdio.h>

#include "tools/slmctl/convert/tensors.h"

#define QUANTIZATION_VERSION 2

struct keys {
    const struct architecture *arch;
    struct gguf_writer *writer;
    char name[96];
};

/* The key with the architecture's prefix; valid until the next call. */
static const char *prefixed(struct keys *keys, const char *key)
{
    snprintf(keys->name, sizeof keys->name, "%s.%s", keys->arch->name, key);
    return keys->name;
}

static void put_size(struct keys *keys, const char *key, uint32_t value)
{
    gguf_put_u32(keys->writer, prefixed(keys, key), value);
}

/* Writes nothing for 0, which stands for an absent setting. */
static void put_real(struct keys *keys, const char *key, double value)
{
    if (value != 0)
        gguf_put_f32(keys->writer, prefixed(keys, key), (float)value);
}

/* An array only where the layers differ. */
static void put_per_layer(struct keys *keys, const char *key, const uint32_t *values)
{
    for (uint32_t i = 1; i < keys->arch->n_layers; i++) {
        if (values[i] != values[0]) {
            gguf_put_array(keys->writer, prefixed(keys, key), GGUF_I32, values, keys->arch->n_layers);
            return;
        }
    }
    put_size(keys, key, values[0]);
}

static void put_attention(struct keys *keys)
{
    const struct architecture *arch = keys->arch;
    uint32_t n_kv_heads[MAX_LAYERS] = { 0 }; /* none marks a convolution layer */
    for (uint32_t i = 0; i < arch->n_layers; i++)
        n_kv_heads[i] = arch->kinds[i] == LAYER_CONV ? 0 : arch->n_kv_heads;
    put_size(keys, "attention.head_count", arch->n_heads);
    put_per_layer(keys, "attention.head_count_kv", n_kv_heads);
    put_size(keys, "attention.key_length", arch->head_size);
    put_size(keys, "attention.value_length", arch->head_size);
    put_real(keys, "attention.layer_norm_rms_epsilon", arch->norm_epsilon);
    if (arch->family & (PHI3 | GEMMA | LFM3))
        put_size(keys, "attention.sliding_window", arch->window);
}

/* Gemma 3 files state a period, the only form that older readers know, unless the layers have none. */
static void put_sliding_pattern(struct keys *keys)
{
    const struct architecture *arch = keys->arch;
    const char *key = "attention.sliding_window_pattern";
    uint32_t period = 1;
    while (period <= arch->n_layers && arch->kinds[period - 1] == LAYER_SLIDING)
        period++;
    bool slides[MAX_LAYERS], periodic = true;
    for (uint32_t i = 0; i < arch->n_layers; i++) {
        slides[i] = arch->kinds[i] == LAYER_SLIDING;
        periodic = periodic && slides[i] == ((i + 1) % period != 0);
    }
    if (periodic && arch->family == GEMMA3)
        put_size(keys, key, period);
    else
        gguf_put_array(keys->writer, prefixed(keys, key), GGUF_BOOL, slides, arch->n_layers);
}

static void put_rope(struct keys *keys)
{
    const struct rope_settings *rope = &keys->arch->rope;
    put_size(keys, "rope.dimension_count", rope->n_rotated);
    put_real(keys, "rope.freq_base", rope->base);
    put_real(keys, "rope.freq_base_swa", rope->sliding_base);
    put_real(keys, "rope.scaling.attn_factor", rope->magnitude);
    put_real(keys, "rope.scaling.factor", rope->factor);
    put_real(keys, "rope.scaling.yarn_beta_fast", rope->yarn.beta_fast);
    put_real(keys, "rope.scaling.yarn_beta_slow", rope->yarn.beta_slow);
    if (rope->yarn.is_fractional)
        gguf_put_bool(keys->writer, prefixed(keys, "rope.scaling.yarn_truncate"), false);
    if (rope->scaling)
        gguf_put_string(keys->writer, prefixed(keys, "rope.scaling.type"), rope->scaling);
    if (rope->original_context)
        put_size(keys, "rope.scaling.original_context_length", rope->original_context);
}

static void put_delta_rule(struct keys *keys)
{
    const struct architecture *arch = keys->arch;
    put_size(keys, "ssm.conv_kernel", arch->n_conv_taps);
    put_size(keys, "ssm.state_size", arch->delta.head_size);
    put_size(keys, "ssm.group_count", arch->delta.n_key_heads);
    put_size(keys, "ssm.time_step_rank", arch->delta.n_value_heads);
    put_size(keys, "ssm.inner_size", arch->delta.n_value_heads * arch->delta.head_size);
    bool is_recurrent[MAX_LAYERS];
    for (uint32_t i = 0; i < arch->n_layers; i++)
        is_recurrent[i] = arch->kinds[i] == LAYER_DELTA;
    gguf_put_array(keys->writer, prefixed(keys, "attention.recurrent_layers"), GGUF_BOOL, is_recurrent,
                   arch->n_layers);
    uint32_t period = 1; /* for readers that predate that key */
    while (period <= arch->n_layers && is_recurrent[period - 1])
        period++;
    put_size(keys, "full_attention_interval", period);
    /* How an image's axes would share the rope. Text has no use for it, but llama.cpp requires it. */
    static const int32_t sections[] = { 11, 11, 10, 0 };
    gguf_put_array(keys->writer, prefixed(keys, "rope.dimension_sections"), GGUF_I32, sections, 4);
}

void metadata_write_general(const char *architecture, const char *name, const struct mix *mix,
                            struct gguf_writer *writer)
{
    gguf_put_string(writer, "general.architecture", architecture);
    gguf_put_string(writer, "general.type", "model");
    gguf_put_string(writer, "general.name", name);
    gguf_put_u32(writer, "general.file_type", mix->file_type);
    gguf_put_u32(writer, "general.quantization_version", QUANTIZATION_VERSION);
}

void metadata_write(const struct architecture *arch, const char *name, const struct mix *mix,
                    struct gguf_writer *writer)
{
    metadata_write_general(arch->name, name, mix, writer);
    struct keys keys = { .arch = arch, .writer = writer };
    put_size(&keys, "block_count", arch->n_layers);
    put_size(&keys, "context_length", arch->context);
    put_size(&keys, "embedding_length", arch->n_embd);
    put_size(&keys, "vocab_size", arch->n_vocab);
    put_per_layer(&keys, "feed_forward_length", arch->n_ff);
    put_real(&keys, "final_logit_softcapping", arch->logit_cap);
    put_real(&keys, "embedding_scale", arch->multipliers.embedding);
    put_real(&keys, "attention.scale", arch->multipliers.attention);
    put_real(&keys, "residual_scale", arch->multipliers.residual);
    put_real(&keys, "logit_scale", arch->multipliers.logit_divisor);
    put_attention(&keys);
    put_rope(&keys);
    if (arch->family & (GEMMA | LFM3))
        put_sliding_pattern(&keys);
    if (arch->family == GEMMA4) {
        put_size(&keys, "attention.key_length_swa", arch->sliding_head_size);
        put_size(&keys, "attention.value_length_swa", arch->sliding_head_size);
        put_size(&keys, "rope.dimension_count_swa", arch->sliding_head_size);
        put_size(&keys, "attention.shared_kv_layers", arch->n_shared_layers);
        put_size(&keys, "embedding_length_per_layer_input", arch->n_layer_input);
    }
    if (arch->family & LFM)
        put_size(&keys, "shortconv.l_cache", arch->n_conv_taps);
    if (arch->family == QWEN35)
        put_delta_rule(&keys);
}
