/* Reading config.json: the table of families, what they share, and what each adds. */
#include "tools/slmctl/convert/architecture.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

/* Far beyond any model, and small enough that no product of sizes overflows. */
#define MAX_WIDTH (1u << 18)
#define MAX_HEADS 1024u
#define MAX_VOCAB (1u << 21)

struct family {
    enum family_id id;
    const char *model_type; /* "_text" may follow */
    void (*read)(struct architecture *arch, struct fields config);
    /* The defaults of transformers' classes, which published files leave out. 0: required, or derived. */
    uint32_t n_vocab, context, n_heads, n_kv_heads, head_size;
    double norm_epsilon, rope_base;
    bool tied;
    const char *name; /* in GGUF; NULL: the model_type */
};

/* `kinds` has a bit for each that the family may have beside LAYER_FULL. Leaves the layers as they are if
 * there is no layer_types. */
static void read_layer_types(struct architecture *arch, struct fields config, unsigned kinds)
{
    static const struct {
        const char *name;
        enum layer_kind kind;
    } names[] = { { "full_attention", LAYER_FULL },
                  { "attention", LAYER_FULL },
                  { "sliding_attention", LAYER_SLIDING },
                  { "conv", LAYER_CONV },
                  { "linear_attention", LAYER_DELTA } };
    const json_t *types = member(config.object, "layer_types");
    if (!types)
        return;
    if (json_array_size(types) != arch->n_layers)
        fields_complain(config, ERR_INVALID, "layer_types must list %u layers", arch->n_layers);
    for (uint32_t i = 0; i < arch->n_layers; i++) {
        const char *type = json_string_value(json_array_get(types, i));
        size_t n = 0;
        while (n < COUNT_OF(names) && !(type && strcmp(type, names[n].name) == 0))
            n++;
        if (n < COUNT_OF(names) && (kinds | 1u << LAYER_FULL) & 1u << names[n].kind)
            arch->kinds[i] = names[n].kind;
        else
            fields_complain(config, ERR_UNSUPPORTED, "layer type \"%s\" is not supported for %s",
                            type ? type : "", arch->name);
    }
}

static void read_qwen(struct architecture *arch, struct fields config)
{
    read_layer_types(arch, config, 0);
}

static void read_qwen35(struct architecture *arch, struct fields config)
{
    arch->n_conv_taps = field_size(config, "linear_conv_kernel_dim", 4, MODEL_MAX_CONV_TAPS);
    arch->delta.n_key_heads = field_size(config, "linear_num_key_heads", 16, MAX_HEADS);
    arch->delta.n_value_heads = field_size(config, "linear_num_value_heads", 32, MAX_HEADS);
    arch->delta.head_size = field_size(config, "linear_key_head_dim", 128, MODEL_MAX_DELTA_HEAD_SIZE);
    if (field_size(config, "linear_value_head_dim", 128, MAX_WIDTH) != arch->delta.head_size)
        fields_complain(config, ERR_UNSUPPORTED, "linear_value_head_dim must equal linear_key_head_dim");
    if (arch->delta.n_value_heads % arch->delta.n_key_heads != 0)
        fields_complain(config, ERR_INVALID, "linear_num_key_heads must divide linear_num_value_heads");
    uint32_t period = field_size(config, "full_attention_interval", 4, INT32_MAX);
    for (uint32_t i = 0; i < arch->n_layers; i++)
        arch->kinds[i] = (i + 1) % period ? LAYER_DELTA : LAYER_FULL;
    read_layer_types(arch, config, 1u << LAYER_DELTA);
}

/* llama.cpp takes it for granted which layers have no rope. */
static void read_smollm3(struct architecture *arch, struct fields config)
{
    const json_t *rotates = member(config.object, "no_rope_layers");
    uint32_t period = field_size(config, "no_rope_layer_interval", 4, INT32_MAX);
    for (uint32_t i = 0; i < arch->n_layers; i++)
        if ((rotates ? json_number_value(json_array_get(rotates, i)) != 0 : (i + 1) % period != 0) !=
            (i % 4 != 3))
            fields_complain(config, ERR_UNSUPPORTED,
                            "no_rope_layers must leave out the rope in every fourth layer");
    read_layer_types(arch, config, 0);
}

static void read_phi3(struct architecture *arch, struct fields config)
{
    arch->window = field_count(config, "sliding_window", 0, INT32_MAX);
}

static void read_gemma(struct architecture *arch, struct fields config, uint32_t default_window)
{
    const json_t *direction = member(config.object, "use_bidirectional_attention");
    if (json_is_true(direction) || member_is(config.object, "use_bidirectional_attention", "all"))
        fields_complain(config, ERR_UNSUPPORTED, "use_bidirectional_attention is not supported");
    arch->window = field_size(config, "sliding_window", default_window, INT32_MAX);
    if (member(config.object, "final_logit_softcapping"))
        arch->logit_cap = field_positive(config, "final_logit_softcapping", 0);
    uint32_t period = field_size(config, "sliding_window_pattern", 6, INT32_MAX);
    for (uint32_t i = 0; i < arch->n_layers; i++)
        arch->kinds[i] = (i + 1) % period ? LAYER_SLIDING : LAYER_FULL;
    read_layer_types(arch, config, 1u << LAYER_SLIDING);
    arch->has_post_norms = true;
}

static void read_gemma3(struct architecture *arch, struct fields config)
{
    read_gemma(arch, config, 4096);
    arch->query_scale = sqrt(arch->head_size / field_positive(config, "query_pre_attn_scalar", 256));
    /* GGUF readers recognise this model by its depth and scale its queries themselves. */
    if (arch->n_layers == 62)
        fields_complain(config, ERR_UNSUPPORTED, "Gemma 3 27B is not supported");
}

/* Early versions of transformers 5 save global_head_dim; later ones an entry for each full layer. */
static uint32_t gemma4_full_head_size(const struct architecture *arch, struct fields config)
{
    json_t *layers = member(config.object, "per_layer_config");
    if (!layers)
        return field_size(config, "global_head_dim", 512, MODEL_MAX_HEAD_SIZE);
    struct fields first = { json_object_iter_value(json_object_iter(layers)), config.err };
    return field_size(first, "head_dim", arch->sliding_head_size, MODEL_MAX_HEAD_SIZE);
}

static void read_gemma4(struct architecture *arch, struct fields config)
{
    read_gemma(arch, config, 512);
    arch->kinds[arch->n_layers - 1] = LAYER_FULL; /* transformers forces this */
    arch->head_size = gemma4_full_head_size(arch, config);
    arch->n_layer_input = field_count(config, "hidden_size_per_layer_input", 256, MAX_WIDTH / MAX_LAYERS);
    arch->n_shared_layers = field_count(config, "num_kv_shared_layers", 0, arch->n_layers - 1);
    if (field_flag(config, "use_double_wide_mlp", false))
        for (uint32_t i = arch->n_layers - arch->n_shared_layers; i < arch->n_layers; i++)
            arch->n_ff[i] *= 2;
}

/* The configured width is that of a block without a gate, which the real one matches in size. */
static uint32_t lfm2_ffn_width(struct fields config, uint32_t configured)
{
    if (!field_flag(config, "block_auto_adjust_ff_dim", true))
        return configured;
    uint32_t width = 2 * configured / 3;
    if (json_is_null(json_object_get(config.object, "block_ffn_dim_multiplier")))
        return width;
    double scaled = fmin(width * field_positive(config, "block_ffn_dim_multiplier", 1), MAX_WIDTH);
    return (uint32_t)round_up((size_t)scaled, field_size(config, "block_multiple_of", 256, MAX_WIDTH));
}

static void read_lfm2(struct architecture *arch, struct fields config)
{
    arch->norm_epsilon = field_positive(config, "norm_eps", arch->norm_epsilon);
    arch->tied = field_flag(config, "tie_embedding", arch->tied);
    arch->n_conv_taps = field_size(config, "conv_L_cache", 3, MODEL_MAX_CONV_TAPS);
    const json_t *attending = member(config.object, "full_attn_idxs");
    for (uint32_t i = 0; i < arch->n_layers; i++) {
        arch->n_ff[i] = lfm2_ffn_width(config, arch->n_ff[i]);
        arch->kinds[i] = attending ? LAYER_CONV : LAYER_FULL;
    }
    for (size_t i = 0; i < json_array_size(attending); i++) {
        uint32_t layer;
        if (as_whole_number(json_array_get(attending, i), arch->n_layers - 1, &layer))
            arch->kinds[layer] = LAYER_FULL;
    }
    read_layer_types(arch, config, 1u << LAYER_CONV);
}

static void read_lfm3(struct architecture *arch, struct fields config)
{
    arch->norm_epsilon = field_positive(config, "norm_eps", arch->norm_epsilon);
    arch->n_conv_taps = field_size(config, "conv_L_cache", 7, MODEL_MAX_CONV_TAPS);
    arch->window = field_size(config, "sliding_window", 256, INT32_MAX);
    arch->has_post_norms = field_flag(config, "use_sandwich_norm", true);
    arch->has_head_gates = field_flag(config, "use_attention_gate", true);
    for (uint32_t i = 0; i < arch->n_layers; i++)
        arch->kinds[i] = i % 4 == 2 ? LAYER_FULL : i % 4 == 0 && i > 0 ? LAYER_SLIDING : LAYER_CONV;
    read_layer_types(arch, config, 1u << LAYER_CONV | 1u << LAYER_SLIDING);
}

static void read_granite(struct architecture *arch, struct fields config)
{
    arch->multipliers.embedding = field_positive(config, "embedding_multiplier", 1);
    arch->multipliers.attention = field_positive(config, "attention_multiplier", 1);
    arch->multipliers.residual = field_positive(config, "residual_multiplier", 1);
    arch->multipliers.logit_divisor = field_positive(config, "logits_scaling", 1);
}

/* Without layer_types, every layer is a Mamba layer. */
static void read_granite_hybrid(struct architecture *arch, struct fields config)
{
    const json_t *types = member(config.object, "layer_types");
    bool has_mamba = !types;
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        has_mamba |= type && (strcmp(type, "mamba") == 0 || strcmp(type, "linear_attention") == 0);
    }
    if (has_mamba)
        fields_complain(config, ERR_UNSUPPORTED,
                        "Mamba-2 layers are not supported; take a Granite without -h- in its name");
    if (field_count(config, "num_local_experts", 8, INT32_MAX) > 0)
        fields_complain(config, ERR_UNSUPPORTED, "a mixture of experts is not supported");
    if (!member_is(config.object, "position_embedding_type", "rope"))
        fields_complain(config, ERR_UNSUPPORTED, "position_embedding_type must be \"rope\"");
    read_layer_types(arch, config, 0);
    for (uint32_t i = 0; i < arch->n_layers; i++)
        arch->n_ff[i] = field_size(config, "shared_intermediate_size", 1024, MAX_WIDTH);
    read_granite(arch, config);
}

static const struct family families[] = {
    { LLAMA, "llama", NULL, .norm_epsilon = 1e-6, .rope_base = 1e4 },
    { QWEN2, "qwen2", read_qwen, .norm_epsilon = 1e-6, .rope_base = 1e4 },
    { QWEN3, "qwen3", read_qwen, .head_size = 128, .norm_epsilon = 1e-6, .rope_base = 1e4 },
    { PHI3, "phi3", read_phi3, .norm_epsilon = 1e-5, .rope_base = 1e4 },
    { GEMMA3, "gemma3", read_gemma3, .n_vocab = 262208, .context = 131072, .n_heads = 8, .n_kv_heads = 4,
      .head_size = 256, .norm_epsilon = 1e-6, .rope_base = 1e6, .tied = true },
    { GEMMA4, "gemma4", read_gemma4, .n_vocab = 262144, .context = 131072, .n_heads = 8, .n_kv_heads = 4,
      .head_size = 256, .norm_epsilon = 1e-6, .rope_base = 1e6, .tied = true },
    { LFM2, "lfm2", read_lfm2, .n_kv_heads = 8, .norm_epsilon = 1e-5, .rope_base = 1e6, .tied = true },
    { GRANITE_PLAIN, "granite", read_granite, .norm_epsilon = 1e-6, .rope_base = 1e4 },
    { GRANITE_HYBRID, "granitemoehybrid", read_granite_hybrid, .norm_epsilon = 1e-6, .rope_base = 1e4,
      .name = "granite" },
    { QWEN35, "qwen3_5", read_qwen35, .n_kv_heads = 4, .head_size = 256, .norm_epsilon = 1e-6,
      .rope_base = 1e4, .name = "qwen35" },
    { LFM3, "lfm3", read_lfm3, .n_kv_heads = 4, .head_size = 128, .norm_epsilon = 1e-5, .rope_base = 1e6,
      .tied = true },
    { SMOLLM3, "smollm3", read_smollm3, .n_kv_heads = 4, .norm_epsilon = 1e-6, .rope_base = 2e6,
      .tied = true },
};

/* What an unknown architecture has that we lack, as far as its keys tell. */
static const char *foreign_part(const json_t *config)
{
    static const char *const expert_keys[] = { "num_local_experts", "num_experts", "n_routed_experts" };
    static const char *const mamba_keys[] = { "mamba_d_state", "ssm_state_size", "state_size" };
    for (size_t i = 0; i < COUNT_OF(expert_keys); i++)
        if (json_number_value(member(config, expert_keys[i])) > 1)
            return ", which is a mixture of experts,";
    for (size_t i = 0; i < COUNT_OF(mamba_keys); i++)
        if (member(config, mamba_keys[i]))
            return ", which has Mamba-2 or similar layers,";
    return "";
}

static const struct family *find_family(const json_t *config, struct error *err)
{
    const char *model_type = member_text(config, "model_type");
    char known[160] = "";
    for (size_t i = 0, n_bytes = 0; i < COUNT_OF(families); i++) {
        const char *name = families[i].model_type;
        size_t length = strlen(name);
        if (strncmp(model_type, name, length) == 0 &&
            (!model_type[length] || strcmp(model_type + length, "_text") == 0))
            return &families[i];
        n_bytes += snprintf(known + n_bytes, sizeof known - n_bytes, "%s%s", i ? ", " : "", name);
    }
    if (*model_type)
        error_format(err, ERR_UNSUPPORTED, "architecture \"%s\"%s is not supported (only %s)", model_type,
                     foreign_part(config), known);
    else
        error_format(err, ERR_INVALID, "model_type is missing");
    return NULL;
}

/* Settings that change the maths without necessarily changing a tensor. */
static void refuse_unsupported(const struct architecture *arch, struct fields config)
{
    static const char *const switches[] = { "use_sliding_window", "attn_logit_softcapping",
                                            "enable_moe_block", "attention_k_eq_v" };
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        const json_t *value = member(config.object, switches[i]);
        if (value && !json_is_false(value))
            fields_complain(config, ERR_UNSUPPORTED, "%s is not supported", switches[i]);
    }
    const char *key = arch->family & GEMMA ? "hidden_activation" : "hidden_act";
    const char *expected = arch->family & GEMMA ? "gelu_pytorch_tanh" : "silu";
    const char *activation = field_text(config, key, expected);
    if (strcmp(activation, expected) != 0)
        fields_complain(config, ERR_UNSUPPORTED, "%s \"%s\" is not supported (only %s)", key, activation,
                        expected);
}

static void read_sizes(struct architecture *arch, const struct family *family, struct fields config)
{
    arch->n_layers = field_size(config, "num_hidden_layers", 0, MAX_LAYERS);
    arch->n_embd = field_size(config, "hidden_size", 0, MAX_WIDTH);
    arch->n_vocab = field_size(config, "vocab_size", family->n_vocab, MAX_VOCAB);
    arch->context = field_size(config, "max_position_embeddings", family->context, INT32_MAX);
    arch->n_heads = field_size(config, "num_attention_heads", family->n_heads, MAX_HEADS);
    uint32_t n_kv_heads = family->n_kv_heads ? family->n_kv_heads : arch->n_heads;
    arch->n_kv_heads = field_size(config, "num_key_value_heads", n_kv_heads, MAX_HEADS);
    if (arch->n_heads % arch->n_kv_heads != 0)
        fields_complain(config, ERR_INVALID, "num_key_value_heads must divide num_attention_heads");
    uint32_t head_size = family->head_size ? family->head_size : arch->n_embd / arch->n_heads;
    arch->head_size = arch->sliding_head_size =
        field_size(config, "head_dim", head_size, MODEL_MAX_HEAD_SIZE);

    const char *key = member(config.object, "block_ff_dim") ? "block_ff_dim" : "intermediate_size";
    uint32_t n_ff = field_size(config, key, 0, MAX_WIDTH);
    for (uint32_t i = 0; i < arch->n_layers; i++)
        arch->n_ff[i] = n_ff;
}

int architecture_read(struct architecture *arch, const json_t *config, struct error *err)
{
    const struct family *family = find_family(config, err);
    if (!family)
        return error_prefix(err, "config.json");
    struct fields fields = { config, err };
    err->code = ERR_NONE;
    *arch = (struct architecture){
        .family = family->id,
        .name = family->name ? family->name : family->model_type,
        .norm_epsilon = field_positive(fields, "rms_norm_eps", family->norm_epsilon),
        .tied = field_flag(fields, "tie_word_embeddings", family->tied),
        .query_scale = 1,
        .rope.base = family->rope_base,
    };
    refuse_unsupported(arch, fields);
    read_sizes(arch, family, fields);
    if (family->read)
        family->read(arch, fields);
    if (arch->head_size % 2 != 0 || arch->sliding_head_size % 2 != 0)
        fields_complain(fields, ERR_UNSUPPORTED, "head_dim must be even");
    architecture_read_rope(arch, fields);
    return err->code == ERR_NONE ? 0 : error_prefix(err, "config.json");
}
