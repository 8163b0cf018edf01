/* The checkpoints' shapes, markers and metadata. */
#include <stdio.h>

#include "base/util.h"
#include "synth.h"

#define ORIGINAL_CONTEXT 4096         /* Phi's, before LongRoPE */
#define LONG_ROPE_MAGNITUDE 1.190238f /* sqrt(17 / 12), for 32 times that context */

/* Short templates that carry the substrings by which engines recognise the real ones. */
#define TURNS(open, between, close, reply)                                                                   \
    "{% for m in messages %}{{ '" open "' + m.role + '" between "' + m.content + '" close "' }}{% endfor %}" \
    "{% if add_generation_prompt %}{{ '" reply "' }}{% endif %}"
#define CHATML TURNS("<|im_start|>", "\\n", "<|im_end|>\\n", "<|im_start|>assistant\\n")

static const struct marker no_markers[] = { { 0 } };

static const struct marker qwen2_markers[] = {
    { 151657, "<tool_call>", true },
    { 151658, "</tool_call>", true },
    { 0 },
};

static const struct marker qwen3_markers[] = {
    { 151657, "<tool_call>", true },
    { 151658, "</tool_call>", true },
    { 151665, "<tool_response>", true },
    { 151666, "</tool_response>", true },
    { 151667, "<think>", true },
    { 151668, "</think>", true },
    { 0 },
};

static const struct marker llama3_markers[] = {
    { 128008, "<|eom_id|>", false },
    { 128010, "<|python_tag|>", false },
    { 0 },
};

static const struct marker gemma3_markers[] = {
    { 105, "<start_of_turn>", false },
    { 106, "<end_of_turn>", false },
    { 0 },
};

static const struct marker phi4_markers[] = {
    { 199999, "<|endoftext|>", false }, { 200019, "<|assistant|>", false },
    { 200020, "<|end|>", false },       { 200021, "<|user|>", false },
    { 200022, "<|system|>", false },    { 200023, "<|tool|>", true },
    { 200024, "<|/tool|>", true },      { 0 },
};

/* LFM2's own ids for these hold single bytes in the stand-in vocabulary, so they go at its end. */
static const struct marker lfm2_markers[] = {
    { 65530, "<|startoftext|>", false },
    { 65531, "<|endoftext|>", false },
    { 65532, "<|im_start|>", false },
    { 65533, "<|im_end|>", false },
    { 65534, "<|tool_call_start|>", false },
    { 65535, "<|tool_call_end|>", false },
    { 0 },
};

static const struct dialect qwen2 = {
    .source = "ggml-vocab-qwen2.gguf",
    .markers = qwen2_markers,
    .chat_template = "{# <tool_call> #}" CHATML,
    .bos_id = 151643,
    .eos_id = 151645,
};

static const struct dialect qwen3 = {
    .source = "ggml-vocab-qwen2.gguf",
    .markers = qwen3_markers,
    .chat_template = "{# <tool_call> #}" CHATML
                     "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}",
    .bos_id = 151643,
    .eos_id = 151645,
};

static const struct dialect llama3 = {
    .source = "ggml-vocab-llama-bpe.gguf",
    .markers = llama3_markers,
    .chat_template = TURNS("<|start_header_id|>", "<|end_header_id|>\\n\\n", "<|eot_id|>",
                           "<|start_header_id|>assistant<|end_header_id|>\\n\\n"),
    .bos_id = 128000,
    .eos_id = 128009,
    .add_bos = true,
};

static const struct dialect gemma3 = {
    .source = "ggml-vocab-gemma-4.gguf",
    .markers = gemma3_markers,
    .chat_template = TURNS("<start_of_turn>", "\\n", "<end_of_turn>\\n", "<start_of_turn>model\\n"),
    .bos_id = 2,
    .eos_id = 106,
    .add_bos = true,
};

static const struct dialect gemma4 = {
    .source = "ggml-vocab-gemma-4.gguf",
    .markers = no_markers,
    .chat_template = TURNS("<|turn>", "\\n", "<turn|>\\n", "<|turn>model\\n"),
    .bos_id = 2,
    .eos_id = 106,
    .add_bos = true,
};

static const struct dialect lfm2 = {
    .source = "ggml-vocab-llama-bpe.gguf",
    .pre = "lfm2",
    .markers = lfm2_markers,
    .chat_template = "{# List of tools: [] #}" CHATML,
    .bos_id = 65530,
    .eos_id = 65533,
    .add_bos = true,
};

static const struct dialect phi3 = {
    .source = "ggml-vocab-phi-3.gguf",
    .markers = no_markers,
    .chat_template = "{# <|system|> <|user|> #}" TURNS("<|", "|>\\n", "<|end|>\\n", "<|assistant|>\\n"),
    .bos_id = 1,
    .eos_id = 32000,
};

static const struct dialect phi4 = {
    .source = "ggml-vocab-llama-bpe.gguf",
    .pre = "gpt-4o",
    .markers = phi4_markers,
    .chat_template = "{# <|tool|> #}" TURNS("<|", "|>", "<|end|>", "<|assistant|>"),
    .bos_id = 199999,
    .eos_id = 199999,
};

#define LFM2_ATTENTION (1 << 2 | 1 << 5 | 1 << 8 | 1 << 10 | 1 << 12 | 1 << 14)
#define GEMMA4_FEATURES (QK_NORM | POST_NORMS | PROPORTIONAL_ROPE)

/* clang-format off */
static const struct shape shapes[] = {
    /*                               layers width heads kv head     ff  tokens context  rope epsilon */
    { "qwen3-0.6b",   "qwen3",  &qwen3,  28, 1024, 16,  8, 128,  3072, 151936,  40960, 1e6f, 1e-6f, .features = QK_NORM },
    { "qwen3-1.7b",   "qwen3",  &qwen3,  28, 2048, 16,  8, 128,  6144, 151936,  40960, 1e6f, 1e-6f, .features = QK_NORM },
    { "qwen3-4b",     "qwen3",  &qwen3,  36, 2560, 32,  8, 128,  9728, 151936,  40960, 1e6f, 1e-6f, .features = QK_NORM },
    { "qwen2.5-0.5b", "qwen2",  &qwen2,  24,  896, 14,  2,  64,  4864, 151936,  32768, 1e6f, 1e-6f, .features = QKV_BIAS },
    { "qwen2.5-1.5b", "qwen2",  &qwen2,  28, 1536, 12,  2, 128,  8960, 151936,  32768, 1e6f, 1e-6f, .features = QKV_BIAS },
    { "qwen2.5-3b",   "qwen2",  &qwen2,  36, 2048, 16,  2, 128, 11008, 151936,  32768, 1e6f, 1e-6f, .features = QKV_BIAS },
    { "llama3.2-1b",  "llama",  &llama3, 16, 2048, 32,  8,  64,  8192, 128256, 131072, 5e5f, 1e-5f, .features = LLAMA3_ROPE },
    { "llama3.2-3b",  "llama",  &llama3, 28, 3072, 24,  8, 128,  8192, 128256, 131072, 5e5f, 1e-5f, .features = LLAMA3_ROPE },
    { "gemma3-270m",  "gemma3", &gemma3, 18,  640,  4,  1, 256,  2048, 262144,  32768, 1e6f, 1e-6f,
      .features = QK_NORM | POST_NORMS, .window = 512, .full_period = 6 },
    { "gemma3-1b",    "gemma3", &gemma3, 26, 1152,  4,  1, 256,  6912, 262144,  32768, 1e6f, 1e-6f,
      .features = QK_NORM | POST_NORMS, .window = 512, .full_period = 6 },
    { "gemma4-e2b",   "gemma4", &gemma4, 35, 1536,  8,  1, 256,  6144, 262144, 131072, 1e6f, 1e-6f,
      .features = GEMMA4_FEATURES | WIDE_SHARED_FFN, .window = 512, .full_period = 5, .full_head_size = 512,
      .n_shared_kv = 20, .n_layer_input = 256 },
    { "gemma4-e4b",   "gemma4", &gemma4, 42, 2560,  8,  2, 256, 10240, 262144, 131072, 1e6f, 1e-6f,
      .features = GEMMA4_FEATURES, .window = 512, .full_period = 6, .full_head_size = 512,
      .n_shared_kv = 18, .n_layer_input = 256 },
    { "lfm2.5-350m",  "lfm2",   &lfm2,   16, 1024, 16,  8,  64,  4608,  65536, 128000, 1e6f, 1e-5f,
      .features = QK_NORM, .attention_layers = LFM2_ATTENTION },
    { "lfm2.5-1.2b",  "lfm2",   &lfm2,   16, 2048, 32,  8,  64,  8192,  65536, 128000, 1e6f, 1e-5f,
      .features = QK_NORM, .attention_layers = LFM2_ATTENTION },
    { "phi3-mini",    "phi3",   &phi3,   32, 3072, 32, 32,  96,  8192,  32064,   4096, 1e4f, 1e-5f,
      .features = FUSED | UNTIED, .window = 2047 },
    { "phi4-mini",    "phi3",   &phi4,   32, 3072, 24,  8, 128,  8192, 200064, 131072, 1e4f, 1e-5f,
      .features = FUSED | LONG_ROPE, .n_rotated = 96, .window = 262144 },
};
/* clang-format on */

const struct shape *shape_at(size_t index)
{
    return index < COUNT_OF(shapes) ? &shapes[index] : NULL;
}

struct layer_shape shape_layer(const struct shape *shape, uint32_t layer)
{
    bool is_full = shape->full_period && (layer + 1) % shape->full_period == 0;
    bool attends = !shape->attention_layers || (shape->attention_layers >> layer & 1);
    bool shares_kv = layer >= shape->n_layers - shape->n_shared_kv;
    return (struct layer_shape){
        .slides = shape->window && !is_full,
        .shares_kv = shares_kv,
        .n_kv_heads = attends ? shape->n_kv_heads : 0,
        .head_size = is_full && shape->full_head_size ? shape->full_head_size : shape->head_size,
        .n_ff = shares_kv && (shape->features & WIDE_SHARED_FFN) ? 2 * shape->n_ff : shape->n_ff,
    };
}

struct keys {
    struct gguf_writer *writer;
    const struct shape *shape;
    char name[96];
};

/* Valid until the next call. */
static const char *key(struct keys *keys, const char *suffix)
{
    snprintf(keys->name, sizeof keys->name, "%s.%s", keys->shape->architecture, suffix);
    return keys->name;
}

static void put_u32(struct keys *keys, const char *suffix, uint32_t value)
{
    gguf_put_u32(keys->writer, key(keys, suffix), value);
}

static void put_f32(struct keys *keys, const char *suffix, float value)
{
    gguf_put_f32(keys->writer, key(keys, suffix), value);
}

/* One number where all layers agree, else an array. */
static void put_per_layer(struct keys *keys, const char *suffix, const uint32_t *values)
{
    for (uint32_t i = 1; i < keys->shape->n_layers; i++) {
        if (values[i] != values[0]) {
            gguf_put_array(keys->writer, key(keys, suffix), GGUF_I32, values, keys->shape->n_layers);
            return;
        }
    }
    put_u32(keys, suffix, values[0]);
}

static void put_layer_keys(struct keys *keys)
{
    const struct shape *shape = keys->shape;
    uint32_t n_ff[SYNTH_MAX_LAYERS] = { 0 }, n_kv_heads[SYNTH_MAX_LAYERS] = { 0 };
    bool slides[SYNTH_MAX_LAYERS] = { false };
    for (uint32_t i = 0; i < shape->n_layers; i++) {
        struct layer_shape layer = shape_layer(shape, i);
        n_ff[i] = layer.n_ff;
        n_kv_heads[i] = layer.n_kv_heads;
        slides[i] = layer.slides;
    }
    put_per_layer(keys, "feed_forward_length", n_ff);
    put_per_layer(keys, "attention.head_count_kv", n_kv_heads);
    if (shape->full_head_size)
        gguf_put_array(keys->writer, key(keys, "attention.sliding_window_pattern"), GGUF_BOOL, slides,
                       shape->n_layers);
}

static void put_gemma4_keys(struct keys *keys)
{
    const struct shape *shape = keys->shape;
    put_u32(keys, "attention.key_length_swa", shape->head_size);
    put_u32(keys, "attention.value_length_swa", shape->head_size);
    put_u32(keys, "rope.dimension_count_swa", shape->head_size);
    put_u32(keys, "attention.shared_kv_layers", shape->n_shared_kv);
    put_u32(keys, "embedding_length_per_layer_input", shape->n_layer_input);
    put_f32(keys, "final_logit_softcapping", 30);
}

void synth_put_keys(struct gguf_writer *writer, const struct shape *shape)
{
    struct keys keys = { .writer = writer, .shape = shape };
    uint32_t head_size = shape->full_head_size ? shape->full_head_size : shape->head_size;
    put_u32(&keys, "block_count", shape->n_layers);
    put_u32(&keys, "context_length", shape->context);
    put_u32(&keys, "embedding_length", shape->n_embd);
    put_u32(&keys, "attention.head_count", shape->n_heads);
    put_u32(&keys, "attention.key_length", head_size);
    put_u32(&keys, "attention.value_length", head_size);
    put_f32(&keys, "attention.layer_norm_rms_epsilon", shape->epsilon);
    put_u32(&keys, "rope.dimension_count", shape->n_rotated ? shape->n_rotated : head_size);
    put_f32(&keys, "rope.freq_base", shape->rope_base);
    put_layer_keys(&keys);
    if (shape->window)
        put_u32(&keys, "attention.sliding_window", shape->window);
    if (shape->full_period)
        put_f32(&keys, "rope.freq_base_swa", 1e4f);
    if (shape->attention_layers)
        put_u32(&keys, "shortconv.l_cache", SYNTH_CONV_TAPS);
    if (shape->features & LONG_ROPE) {
        put_u32(&keys, "rope.scaling.original_context_length", ORIGINAL_CONTEXT);
        put_f32(&keys, "rope.scaling.attn_factor", LONG_ROPE_MAGNITUDE);
    }
    if (shape->n_layer_input)
        put_gemma4_keys(&keys);
}
