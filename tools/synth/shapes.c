/* The checkpoints' shapes and markers. */
#include "base/util.h"
#include "synth.h"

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

static const struct marker granite_markers[] = {
    { 100257, "<|end_of_text|>", false }, { 100264, "<|start_of_role|>", false },
    { 100265, "<|end_of_role|>", false }, { 100270, "<tool_call>", true },
    { 100271, "</tool_call>", true },     { 0 },
};

static const struct vocabulary_patch granite = {
    .file = "ggml-vocab-llama-bpe.gguf",
    .pre = "dbrx",
    .markers = granite_markers,
    .chat_template =
        "{# <tool_response> #}" TURNS("<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\\n",
                                      "<|start_of_role|>assistant<|end_of_role|>"),
    .bos_id = 100257,
    .eos_id = 100257,
};

static const struct vocabulary_patch qwen2 = {
    .file = "ggml-vocab-qwen2.gguf",
    .markers = qwen2_markers,
    .chat_template = "{# <tool_call> #}" CHATML,
    .bos_id = 151643,
    .eos_id = 151645,
};

static const struct vocabulary_patch qwen3 = {
    .file = "ggml-vocab-qwen2.gguf",
    .markers = qwen3_markers,
    .chat_template = "{# <tool_call> #}" CHATML
                     "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}",
    .bos_id = 151643,
    .eos_id = 151645,
};

static const struct vocabulary_patch llama3 = {
    .file = "ggml-vocab-llama-bpe.gguf",
    .markers = llama3_markers,
    .chat_template = TURNS("<|start_header_id|>", "<|end_header_id|>\\n\\n", "<|eot_id|>",
                           "<|start_header_id|>assistant<|end_header_id|>\\n\\n"),
    .bos_id = 128000,
    .eos_id = 128009,
    .add_bos = true,
};

static const struct vocabulary_patch gemma3 = {
    .file = "ggml-vocab-gemma-4.gguf",
    .markers = gemma3_markers,
    .chat_template = TURNS("<start_of_turn>", "\\n", "<end_of_turn>\\n", "<start_of_turn>model\\n"),
    .bos_id = 2,
    .eos_id = 106,
    .add_bos = true,
};

static const struct vocabulary_patch gemma4 = {
    .file = "ggml-vocab-gemma-4.gguf",
    .markers = no_markers,
    .chat_template = TURNS("<|turn>", "\\n", "<turn|>\\n", "<|turn>model\\n"),
    .bos_id = 2,
    .eos_id = 106,
    .add_bos = true,
};

static const struct vocabulary_patch lfm2 = {
    .file = "ggml-vocab-llama-bpe.gguf",
    .pre = "lfm2",
    .markers = lfm2_markers,
    .chat_template = "{# List of tools: [] #}" CHATML,
    .bos_id = 65530,
    .eos_id = 65533,
    .add_bos = true,
};

static const struct vocabulary_patch phi3 = {
    .file = "ggml-vocab-phi-3.gguf",
    .markers = no_markers,
    .chat_template = "{# <|system|> <|user|> #}" TURNS("<|", "|>\\n", "<|end|>\\n", "<|assistant|>\\n"),
    .bos_id = 1,
    .eos_id = 32000,
};

static const struct vocabulary_patch phi4 = {
    .file = "ggml-vocab-llama-bpe.gguf",
    .pre = "gpt-4o",
    .markers = phi4_markers,
    .chat_template = "{# <|tool|> #}" TURNS("<|", "|>", "<|end|>", "<|assistant|>"),
    .bos_id = 199999,
    .eos_id = 199999,
};

/* clang-format off */
#define JSON(...) #__VA_ARGS__
#define FOUR(x) x ", " x ", " x ", " x
#define TWELVE(x) FOUR(#x) ", " FOUR(#x) ", " FOUR(#x)

#define LLAMA3_FIELDS JSON({ "rope_scaling": { "rope_type": "llama3", "factor": 32, "low_freq_factor": 1, \
                             "high_freq_factor": 4, "original_max_position_embeddings": 8192 } })
#define GEMMA3_FIELDS JSON({ "sliding_window": 512 })
#define LFM2_FIELDS JSON({ "block_auto_adjust_ff_dim": false, "full_attn_idxs": [2, 5, 8, 10, 12, 14] })
#define QWEN35_FIELDS JSON({ "linear_num_value_heads": 16 })

static const struct shape shapes[] = {
    /*                               layers width heads kv head     ff  tokens context rope epsilon */
    { "qwen3-0.6b",   "qwen3",  &qwen3,  28, 1024, 16,  8, 128,  3072, 151936,  40960, 1e6, 1e-6, NULL },
    { "qwen3-1.7b",   "qwen3",  &qwen3,  28, 2048, 16,  8, 128,  6144, 151936,  40960, 1e6, 1e-6, NULL },
    { "qwen3-4b",     "qwen3",  &qwen3,  36, 2560, 32,  8, 128,  9728, 151936,  40960, 1e6, 1e-6, NULL },
    { "qwen2.5-0.5b", "qwen2",  &qwen2,  24,  896, 14,  2,  64,  4864, 151936,  32768, 1e6, 1e-6, NULL },
    { "qwen2.5-1.5b", "qwen2",  &qwen2,  28, 1536, 12,  2, 128,  8960, 151936,  32768, 1e6, 1e-6, NULL },
    { "qwen2.5-3b",   "qwen2",  &qwen2,  36, 2048, 16,  2, 128, 11008, 151936,  32768, 1e6, 1e-6, NULL },
    { "llama3.2-1b",  "llama",  &llama3, 16, 2048, 32,  8,  64,  8192, 128256, 131072, 5e5, 1e-5, LLAMA3_FIELDS },
    { "llama3.2-3b",  "llama",  &llama3, 28, 3072, 24,  8, 128,  8192, 128256, 131072, 5e5, 1e-5, LLAMA3_FIELDS },
    { "gemma3-270m",  "gemma3", &gemma3, 18,  640,  4,  1, 256,  2048, 262144,  32768, 1e6, 1e-6, GEMMA3_FIELDS },
    { "gemma3-1b",    "gemma3", &gemma3, 26, 1152,  4,  1, 256,  6912, 262144,  32768, 1e6, 1e-6, GEMMA3_FIELDS },
    { "gemma4-e2b",   "gemma4", &gemma4, 35, 1536,  8,  1, 256,  6144, 262144, 131072, 1e6, 1e-6,
      JSON({ "final_logit_softcapping": 30, "num_kv_shared_layers": 20, "sliding_window_pattern": 5,
             "use_double_wide_mlp": true }) },
    { "gemma4-e4b",   "gemma4", &gemma4, 42, 2560,  8,  2, 256, 10240, 262144, 131072, 1e6, 1e-6,
      JSON({ "final_logit_softcapping": 30, "num_kv_shared_layers": 18 }) },
    { "lfm2.5-350m",  "lfm2",   &lfm2,   16, 1024, 16,  8,  64,  4608,  65536, 128000, 1e6, 1e-5, LFM2_FIELDS },
    { "lfm2.5-1.2b",  "lfm2",   &lfm2,   16, 2048, 32,  8,  64,  8192,  65536, 128000, 1e6, 1e-5, LFM2_FIELDS },
    { "phi3-mini",    "phi3",   &phi3,   32, 3072, 32, 32,  96,  8192,  32064,   4096, 1e4, 1e-5,
      JSON({ "sliding_window": 2047, "tie_word_embeddings": false }) },
    { "phi4-mini",    "phi3",   &phi4,   32, 3072, 24,  8, 128,  8192, 200064, 131072, 1e4, 1e-5,
      "{ \"sliding_window\": 262144, \"partial_rotary_factor\": 0.75, \"rope_scaling\": { \"type\": \"longrope\","
      " \"short_factor\": [" FOUR(TWELVE(1)) "], \"long_factor\": [" FOUR(TWELVE(32)) "] } }" },
    /* These borrow the vocabulary of another family, cut or padded to their size. */
    { "granite4-350m", "granite", &granite, 28, 1024, 16, 4,  64,  2048, 100352,  32768, 1e7, 1e-5,
      JSON({ "embedding_multiplier": 12, "residual_multiplier": 0.263, "attention_multiplier": 0.015625,
             "logits_scaling": 4 }) },
    { "qwen3.5-0.8b", "qwen3_5", &qwen3, 24, 1024,  8,  2, 256,  3584, 248320, 262144, 1e7, 1e-6, QWEN35_FIELDS },
    { "qwen3.5-2b",   "qwen3_5", &qwen3, 24, 2048,  8,  2, 256,  6144, 248320, 262144, 1e7, 1e-6, QWEN35_FIELDS },
    { "qwen3.5-4b",   "qwen3_5", &qwen3, 32, 2560, 16,  4, 256,  9216, 248320, 262144, 1e7, 1e-6, NULL },
    { "lfm3-1.7b",    "lfm3",   &lfm2,   24, 2048, 16,  4, 128,  7680, 128000, 262144, 1e6, 1e-5, NULL },
    { "minicpm5-1b",  "llama",  &llama3, 24, 1536, 16,  2, 128,  4608, 130560, 131072, 5e6, 1e-6,
      JSON({ "tie_word_embeddings": false }) },
    { "smollm3-3b",   "smollm3", &llama3, 36, 2048, 16, 4, 128, 11008, 128256,  65536, 5e6, 1e-6, NULL },
};
/* clang-format on */

const struct shape *shape_at(size_t index)
{
    return index < COUNT_OF(shapes) ? &shapes[index] : NULL;
}

int shape_read(struct architecture *arch, const struct shape *shape, struct error *err)
{
    json_t *config = json_pack(
        "{ss si si si si si si si si sf sf sb}", "model_type", shape->model_type, "num_hidden_layers",
        shape->n_layers, "hidden_size", shape->n_embd, "num_attention_heads", shape->n_heads,
        "num_key_value_heads", shape->n_kv_heads, "head_dim", shape->head_size, "intermediate_size",
        shape->n_ff, "vocab_size", shape->n_vocab, "max_position_embeddings", shape->context, "rope_theta",
        shape->rope_base, "rms_norm_eps", shape->epsilon, "tie_word_embeddings", true);
    int status =
        shape->other_fields && json_object_update_new(config, json_loads(shape->other_fields, 0, NULL)) < 0
            ? error_set(err, ERR_INVALID, "the fields of %s are not JSON", shape->name)
            : architecture_read(arch, config, err);
    json_decref(config);
    return status;
}
