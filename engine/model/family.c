/* The table of families, and recognising a file's. */
#include "model/family.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

static const struct family families[] = {
    { .name = "llama", .traits = ROPE_ADJACENT },
    { .name = "qwen2", .traits = QKV_BIAS },
    { .name = "qwen3", .traits = QK_NORM },
    { .name = "phi3", .traits = FUSED_GATE_UP, .window_rule = WINDOW_ALWAYS },
    { .name = "gemma3",
      .traits = QK_NORM | POST_NORMS | EMBED_SCALE,
      .activation = ACT_GELU,
      .window_rule = WINDOW_BY_PATTERN,
      .default_period = 6,
      .default_rope_base = 1e6f,
      .default_epsilon = 1e-6f },
    { .name = "gemma4",
      .traits = QK_NORM | POST_NORMS | EMBED_SCALE | V_NORM | UNIT_ATTENTION_SCALE | SHARED_KV | LAYER_INPUT |
                NEEDS_ROPE_FREQS | NEEDS_WINDOW,
      .activation = ACT_GELU,
      .window_rule = WINDOW_BY_PATTERN,
      .default_epsilon = 1e-6f },
    { .name = "lfm2",
      .traits = QK_NORM | SHORT_CONV | NOMINAL_FFN_WIDTH,
      .output_norm_name = "token_embd_norm.weight" },
    { .name = "granite", .traits = ROPE_ADJACENT | MULTIPLIERS },
    { .name = "qwen35",
      .traits = QK_NORM | DELTA_RULE | VALUE_GATES | DRAFT_LAYERS,
      .ffn_norm_name = "post_attention_norm.weight" },
    { .name = "lfm3",
      .traits = QK_NORM | SHORT_CONV | HEAD_GATES | OPTIONAL_POST_NORMS | NEEDS_ROPE_FREQS | NEEDS_WINDOW,
      .window_rule = WINDOW_BY_PATTERN },
    { .name = "smollm3", .traits = ROPE_ADJACENT | UNROTATED_LAYERS },
};

static bool has_count(const struct gguf *file, struct gguf_string architecture, const char *key)
{
    char name[160];
    uint32_t count = 0;
    struct error ignored;
    snprintf(name, sizeof name, "%s.%s", gguf_label(architecture).text, key);
    return gguf_get_u32(file, name, &count, &ignored) >= 0 && count > 0;
}

static int refuse_architecture(const struct gguf *file, struct gguf_string architecture, struct error *err)
{
    const char *cause = has_count(file, architecture, "expert_count") ? ", which is a mixture of experts,"
                        : has_count(file, architecture, "ssm.state_size")
                            ? ", which has Mamba-2 or similar layers,"
                            : "";
    char known[128] = "";
    for (size_t i = 0; i < COUNT_OF(families); i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                 families[i].name);
    return error_set(err, ERR_UNSUPPORTED, "architecture \"%s\"%s is not supported; these are: %s",
                     gguf_label(architecture).text, cause, known);
}

int family_find(const struct family **out, const struct gguf *file, struct error *err)
{
    struct gguf_string type = { "model", 5 }, architecture = { "", 0 };
    if (gguf_get_string(file, "general.type", &type, err) < 0 ||
        gguf_get_string(file, "general.architecture", &architecture, err) < 0)
        return -1;
    if (gguf_string_is(type, "adapter"))
        return error_set(err, ERR_UNSUPPORTED,
                         "the file is a LoRA adapter, not a model; name it as a task's adapter");
    if (gguf_string_is(type, "mmproj") || gguf_string_is(architecture, "clip"))
        return error_set(err, ERR_UNSUPPORTED,
                         "the file is a multimodal projector (mmproj); use the language model's file");
    if (gguf_string_is(architecture, "bert"))
        return error_set(
            err, ERR_UNSUPPORTED,
            "the file is an encoder (bert), which only searches manuals and cannot write answers");
    if (!gguf_string_is(type, "model"))
        return error_set(err, ERR_UNSUPPORTED, "the file's general.type is \"%s\", not \"model\"",
                         gguf_label(type).text);
    if (architecture.n_bytes == 0)
        return error_set(err, ERR_INVALID, "key general.architecture is missing");
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (gguf_string_is(architecture, families[i].name)) {
            *out = &families[i];
            return 0;
        }
    }
    return refuse_architecture(file, architecture, err);
}
