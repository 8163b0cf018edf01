/* Which tensors each family has: their names in GGUF and in the checkpoint, and their shapes. */
#include "tools/slmctl/convert/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define MAX_GLOBAL_TENSORS 16

/* The sizes that shapes are made of. A tensor with a size of 0 does not exist in that layer. */
enum size {
    ONE,
    EMBD,
    VOCAB,
    FF,
    FF2,
    HEAD,
    KV_HEAD, /* HEAD, where the layer has keys and values of its own */
    Q,
    GATED_Q, /* Q, with as many gates where the family has them */
    HEAD_GATES,
    KV,
    QKV,
    INPUT,      /* of the per-layer input */
    INPUTS,     /* the same for all layers */
    INPUT_EMBD, /* EMBD, where there is such an input */
    CONV,       /* EMBD, in a convolution layer */
    CONV3,
    TAPS,
    POST_EMBD, /* EMBD, where branches are normalized */
    DELTA_HEAD,
    DELTA_HEADS, /* value heads */
    DELTA_VALUES,
    DELTA_CHANNELS, /* queries, keys and values */
    SIZES
};

enum trait {
    OPTIONAL = 1 << 0,
    ROTATED = 1 << 1,    /* its rows are heads that rope turns */
    QUERY_NORM = 1 << 2, /* scaling it scales the attention scores */
    KEY_VALUE = 1 << 3,  /* checkpoints may carry it, unused, in layers that share another's cache */
    FIRST_HALF = 1 << 4, /* of the weight's rows */
    SECOND_HALF = 1 << 5,
    AS_STORED = 1 << 6, /* a vector without the offset of the family's norms */
    LOGARITHM = 1 << 7,
};

struct rule {
    unsigned families;
    const char *name, *weight_name; /* ".weight" is implied; see spell_name */
    enum size cols, rows;
    enum tensor_role role;
    unsigned traits;
};

#define ALL ALL_FAMILIES
#define USUAL_MLP (ALL & ~LFM & ~GRANITE_HYBRID)

static const struct rule embedding_rules[] = {
    { ALL, "token_embd", "embed_tokens", EMBD, VOCAB, TENSOR_EMBEDDING, 0 },
    { ALL, "output", "lm_head", EMBD, VOCAB, TENSOR_OUTPUT, 0 },
};

static const struct rule global_rules[] = {
    { ALL & ~LFM, "output_norm", "norm", EMBD, ONE, TENSOR_FINAL_NORM, 0 },
    { LFM3, "output_norm", "embedding_norm", EMBD, ONE, TENSOR_FINAL_NORM, 0 },
    { LFM2, "token_embd_norm", "embedding_norm", EMBD, ONE, TENSOR_FINAL_NORM, 0 },
    { GEMMA4, "per_layer_model_proj", "per_layer_model_projection", EMBD, INPUTS, TENSOR_LAYER_INPUT, 0 },
    { GEMMA4, "per_layer_proj_norm", "per_layer_projection_norm", INPUT, ONE, TENSOR_OTHER, 0 },
    { GEMMA4, "per_layer_token_embd", "embed_tokens_per_layer", INPUTS, VOCAB, TENSOR_EMBEDDING, 0 },
};

/* In the order of use, so that a forward pass reads the file from front to back. */
static const struct rule layer_rules[] = {
    { ALL & ~LFM, "attn_norm", "input_layernorm", EMBD, ONE, TENSOR_BRANCH_NORM, 0 },
    { LFM, "attn_norm", "operator_norm", EMBD, ONE, TENSOR_BRANCH_NORM, 0 },
    { ALL & ~PHI3, "attn_q", "self_attn.q_proj", EMBD, GATED_Q, TENSOR_NORMED, ROTATED },
    { ALL & ~PHI3, "attn_k", "self_attn.k_proj", EMBD, KV, TENSOR_NORMED, ROTATED | KEY_VALUE },
    { ALL & ~PHI3, "attn_v", "self_attn.v_proj", EMBD, KV, TENSOR_VALUE, KEY_VALUE },
    { PHI3, "attn_qkv", "self_attn.qkv_proj", EMBD, QKV, TENSOR_VALUE, 0 },
    { QWEN2, "attn_q.bias", "self_attn.q_proj.bias", Q, ONE, TENSOR_OTHER, 0 },
    { QWEN2, "attn_k.bias", "self_attn.k_proj.bias", KV, ONE, TENSOR_OTHER, 0 },
    { QWEN2, "attn_v.bias", "self_attn.v_proj.bias", KV, ONE, TENSOR_OTHER, 0 },
    { QWEN3 | QWEN35 | GEMMA | LFM3, "attn_q_norm", "self_attn.q_norm", HEAD, ONE, TENSOR_OTHER, QUERY_NORM },
    { QWEN3 | QWEN35 | GEMMA | LFM3, "attn_k_norm", "self_attn.k_norm", KV_HEAD, ONE, TENSOR_OTHER,
      KEY_VALUE },
    { LFM2, "attn_q_norm", "self_attn.q_layernorm", HEAD, ONE, TENSOR_OTHER, 0 },
    { LFM2, "attn_k_norm", "self_attn.k_layernorm", KV_HEAD, ONE, TENSOR_OTHER, 0 },
    { LFM3, "attn_gate", "self_attn.gate_proj", EMBD, HEAD_GATES, TENSOR_NORMED, 0 },
    { ALL & ~LFM2, "attn_output", "self_attn.o_proj", Q, EMBD, TENSOR_OTHER, 0 },
    { LFM2, "attn_output", "self_attn.out_proj", Q, EMBD, TENSOR_OTHER, 0 },
    { LFM, "shortconv.in_proj", "conv.in_proj", CONV, CONV3, TENSOR_NORMED, 0 },
    { LFM, "shortconv.conv", "conv.conv", TAPS, CONV, TENSOR_KERNEL, 0 },
    { LFM, "shortconv.out_proj", "conv.out_proj", CONV, CONV, TENSOR_OTHER, 0 },
    { QWEN35, "attn_qkv", "linear_attn.in_proj_qkv", EMBD, DELTA_CHANNELS, TENSOR_VALUE, 0 },
    { QWEN35, "attn_gate", "linear_attn.in_proj_z", EMBD, DELTA_VALUES, TENSOR_NORMED, 0 },
    { QWEN35, "ssm_beta", "linear_attn.in_proj_b", EMBD, DELTA_HEADS, TENSOR_NORMED, 0 },
    { QWEN35, "ssm_alpha", "linear_attn.in_proj_a", EMBD, DELTA_HEADS, TENSOR_NORMED, 0 },
    { QWEN35, "ssm_conv1d", "linear_attn.conv1d", TAPS, DELTA_CHANNELS, TENSOR_KERNEL, 0 },
    { QWEN35, "ssm_a", "linear_attn.A_log", DELTA_HEADS, ONE, TENSOR_OTHER, LOGARITHM },
    { QWEN35, "ssm_dt.bias", "linear_attn.dt_bias", DELTA_HEADS, ONE, TENSOR_OTHER, AS_STORED },
    { QWEN35, "ssm_norm", "linear_attn.norm", DELTA_HEAD, ONE, TENSOR_OTHER, AS_STORED },
    { QWEN35, "ssm_out", "linear_attn.out_proj", DELTA_VALUES, EMBD, TENSOR_OTHER, 0 },
    { QWEN35, "post_attention_norm", "post_attention_layernorm", EMBD, ONE, TENSOR_BRANCH_NORM, 0 },
    { LFM3, "post_attention_norm", "post_operator_norm", POST_EMBD, ONE, TENSOR_OTHER, 0 },
    { GEMMA, "post_attention_norm", "post_attention_layernorm", EMBD, ONE, TENSOR_OTHER, 0 },
    { ALL & ~GEMMA & ~LFM & ~QWEN35, "ffn_norm", "post_attention_layernorm", EMBD, ONE, TENSOR_BRANCH_NORM,
      0 },
    { GEMMA, "ffn_norm", "pre_feedforward_layernorm", EMBD, ONE, TENSOR_BRANCH_NORM, 0 },
    { LFM, "ffn_norm", "ffn_norm", EMBD, ONE, TENSOR_BRANCH_NORM, 0 },
    { USUAL_MLP & ~PHI3, "ffn_gate", "mlp.gate_proj", EMBD, FF, TENSOR_GATE_OR_UP, 0 },
    { USUAL_MLP & ~PHI3, "ffn_up", "mlp.up_proj", EMBD, FF, TENSOR_GATE_OR_UP, 0 },
    { PHI3, "ffn_up", "mlp.gate_up_proj", EMBD, FF2, TENSOR_GATE_OR_UP, 0 },
    { USUAL_MLP, "ffn_down", "mlp.down_proj", FF, EMBD, TENSOR_DOWN, 0 },
    { GRANITE_HYBRID, "ffn_gate", "shared_mlp.input_linear", EMBD, FF, TENSOR_GATE_OR_UP, FIRST_HALF },
    { GRANITE_HYBRID, "ffn_up", "shared_mlp.input_linear", EMBD, FF, TENSOR_GATE_OR_UP, SECOND_HALF },
    { GRANITE_HYBRID, "ffn_down", "shared_mlp.output_linear", FF, EMBD, TENSOR_DOWN, 0 },
    { LFM, "ffn_gate", "feed_forward.w1", EMBD, FF, TENSOR_GATE_OR_UP, 0 },
    { LFM, "ffn_up", "feed_forward.w3", EMBD, FF, TENSOR_GATE_OR_UP, 0 },
    { LFM, "ffn_down", "feed_forward.w2", FF, EMBD, TENSOR_DOWN, 0 },
    { LFM3, "post_ffw_norm", "post_ffn_norm", POST_EMBD, ONE, TENSOR_OTHER, 0 },
    { GEMMA, "post_ffw_norm", "post_feedforward_layernorm", EMBD, ONE, TENSOR_OTHER, 0 },
    { GEMMA4, "inp_gate", "per_layer_input_gate", EMBD, INPUT, TENSOR_OTHER, 0 },
    { GEMMA4, "proj", "per_layer_projection", INPUT, EMBD, TENSOR_OTHER, 0 },
    { GEMMA4, "post_norm", "post_per_layer_input_norm", INPUT_EMBD, ONE, TENSOR_OTHER, 0 },
    { GEMMA4, "layer_output_scale", "layer_scalar", ONE, ONE, TENSOR_OTHER, OPTIONAL },
};

/* Parts of the names of tensors that the text model does not use. */
static const char *const unused_parts[] = { "rotary_emb.",   "vision_tower.", "audio_tower.",
                                            "embed_vision.", "embed_audio.",  "multi_modal_projector.",
                                            "visual.",       "mtp." };

struct planner {
    struct tensor_list *list;
    const struct architecture *arch;
    struct checkpoint *checkpoint;
    uint32_t sizes[SIZES];
    char prefix[16], weight_prefix[24]; /* of the current layer; empty before the first */
};

static void set_sizes(struct planner *planner, uint32_t layer)
{
    const struct architecture *arch = planner->arch;
    uint32_t *sizes = planner->sizes;
    enum layer_kind kind = arch->kinds[layer];
    sizes[ONE] = 1;
    sizes[EMBD] = arch->n_embd;
    sizes[VOCAB] = arch->n_vocab;
    sizes[FF] = arch->n_ff[layer];
    sizes[FF2] = 2 * sizes[FF];
    sizes[HEAD] = kind == LAYER_FULL ? arch->head_size : kind == LAYER_SLIDING ? arch->sliding_head_size : 0;
    sizes[KV_HEAD] = layer < arch->n_layers - arch->n_shared_layers ? sizes[HEAD] : 0;
    sizes[Q] = arch->n_heads * sizes[HEAD];
    sizes[GATED_Q] = sizes[Q] * (arch->family == QWEN35 ? 2 : 1);
    sizes[HEAD_GATES] = arch->has_head_gates && sizes[HEAD] ? arch->n_heads : 0;
    sizes[KV] = arch->n_kv_heads * sizes[KV_HEAD];
    sizes[QKV] = sizes[Q] + 2 * sizes[KV];
    sizes[INPUT] = arch->n_layer_input;
    sizes[INPUTS] = arch->n_layers * arch->n_layer_input;
    sizes[INPUT_EMBD] = arch->n_layer_input ? arch->n_embd : 0;
    sizes[CONV] = kind == LAYER_CONV ? arch->n_embd : 0;
    sizes[CONV3] = 3 * sizes[CONV];
    sizes[TAPS] = arch->n_conv_taps;
    sizes[POST_EMBD] = arch->has_post_norms ? arch->n_embd : 0;
    sizes[DELTA_HEAD] = kind == LAYER_DELTA ? arch->delta.head_size : 0;
    sizes[DELTA_HEADS] = kind == LAYER_DELTA ? arch->delta.n_value_heads : 0;
    sizes[DELTA_VALUES] = sizes[DELTA_HEADS] * sizes[DELTA_HEAD];
    sizes[DELTA_CHANNELS] = 2 * arch->delta.n_key_heads * sizes[DELTA_HEAD] + sizes[DELTA_VALUES];
}

/* A checkpoint keeps the value heads of one key head together, and GGUF deals them out in turn. */
static struct transposition value_head_order(const struct planner *planner, enum size size)
{
    if (size != DELTA_HEADS && size != DELTA_VALUES && size != DELTA_CHANNELS)
        return (struct transposition){ 0 };
    uint32_t n_heads = planner->sizes[DELTA_HEADS], n_key_heads = planner->arch->delta.n_key_heads;
    uint32_t unit = size == DELTA_HEADS ? 1 : planner->sizes[DELTA_HEAD];
    return (struct transposition){ planner->sizes[size] - n_heads * unit, n_key_heads, n_heads / n_key_heads,
                                   unit };
}

static void spell_name(char *dst, size_t capacity, const char *prefix, const char *stem)
{
    bool complete =
        strstr(stem, "bias") || strstr(stem, "_scalar") || strstr(stem, "_log") || !strcmp(stem, "ssm_a");
    snprintf(dst, capacity, "%s%s%s", prefix, stem, complete ? "" : ".weight");
}

static void spell_shape(char *dst, size_t capacity, const uint64_t *shape, uint32_t n_dims)
{
    size_t n_bytes = 0;
    dst[0] = '\0';
    for (uint32_t i = 0; i < n_dims && n_bytes < capacity; i++)
        n_bytes += snprintf(dst + n_bytes, capacity - n_bytes, "%s%" PRIu64, i ? ", " : "", shape[i]);
}

static int check_weight(const struct tensor *tensor, const struct rule *rule, struct error *err)
{
    const struct safetensors_tensor *weight = tensor->weight->tensor;
    if (weight->type == QUANT_COUNT)
        return error_set(err, ERR_UNSUPPORTED, "tensor %s is %s; only BF16, F16 and F32 can be converted",
                         weight->name, weight->dtype);
    uint64_t shape[3];
    uint32_t n_dims = 0;
    if (tensor->n_dims == 2)
        shape[n_dims++] = (uint64_t)tensor->n_rows * (rule->traits & (FIRST_HALF | SECOND_HALF) ? 2 : 1);
    if (rule->cols == TAPS) /* a convolution's inputs per channel */
        shape[n_dims++] = 1;
    shape[n_dims++] = tensor->n_cols;
    if (weight->n_dims == n_dims && memcmp(weight->shape, shape, n_dims * sizeof *shape) == 0)
        return 0;
    char actual[96], expected[96];
    spell_shape(actual, sizeof actual, weight->shape, weight->n_dims);
    spell_shape(expected, sizeof expected, shape, n_dims);
    return error_set(err, ERR_INVALID, "tensor %s has shape [%s], but config.json implies [%s]", weight->name,
                     actual, expected);
}

static int add_tensor(struct planner *planner, const struct rule *rule, const struct weight *weight,
                      struct error *err)
{
    const struct architecture *arch = planner->arch;
    struct tensor *tensor = &planner->list->items[planner->list->n_items++];
    *tensor = (struct tensor){
        .role = rule->role,
        .n_dims = rule->rows == ONE ? 1 : 2,
        .n_cols = planner->sizes[rule->cols],
        .n_rows = planner->sizes[rule->rows],
        .weight = weight,
        /* These families store a norm as its difference from 1. */
        .offset =
            arch->family & (GEMMA3 | QWEN35) && rule->rows == ONE && !(rule->traits & AS_STORED) ? 1 : 0,
        .is_logarithm = rule->traits & LOGARITHM,
        .row_order = value_head_order(planner, rule->rows),
        .col_order = value_head_order(planner, rule->cols),
        .scale = rule->traits & QUERY_NORM ? (float)arch->query_scale : 1,
        .first_row = rule->traits & SECOND_HALF ? planner->sizes[rule->rows] : 0,
    };
    /* In these families' files, rope pairs neighbours instead of the two halves of a head. */
    if (arch->family & (LLAMA | GRANITE | SMOLLM3) && rule->traits & ROTATED)
        tensor->row_order = (struct transposition){ 0, 2, arch->head_size / 2, 1 };
    spell_name(tensor->name, sizeof tensor->name, planner->prefix, rule->name);
    return weight ? check_weight(tensor, rule, err) : 0;
}

static int apply_rules(struct planner *planner, const struct rule *rules, size_t n_rules, struct error *err)
{
    for (const struct rule *rule = rules; rule < rules + n_rules; rule++) {
        if (!(rule->families & planner->arch->family))
            continue;
        char name[96];
        spell_name(name, sizeof name, planner->weight_prefix, rule->weight_name);
        bool exists = planner->sizes[rule->cols] && planner->sizes[rule->rows];
        const struct weight *weight = NULL;
        if (planner->checkpoint && (exists || rule->traits & KEY_VALUE))
            weight = checkpoint_claim(planner->checkpoint, name);
        bool is_missing = planner->checkpoint && !weight;
        if (exists && is_missing && !(rule->traits & OPTIONAL))
            return error_set(err, ERR_INVALID, "the checkpoint lacks tensor %s", name);
        if (exists && !is_missing && add_tensor(planner, rule, weight, err) < 0)
            return -1;
    }
    return 0;
}

/* 1 if both hold the same bytes, 0 if not, -1 on failure. */
static int same_weights(const struct weight *a, const struct weight *b, struct error *err)
{
    uint64_t n_bytes = a->tensor->n_bytes;
    if (a->tensor->type != b->tensor->type || b->tensor->n_bytes != n_bytes)
        return 0;
    char left[32 * KIB], right[sizeof left];
    for (uint64_t offset = 0; offset < n_bytes; offset += sizeof left) {
        size_t n = min_size(sizeof left, n_bytes - offset);
        if (safetensors_read(a->file, a->tensor, offset, left, n, err) < 0 ||
            safetensors_read(b->file, b->tensor, offset, right, n, err) < 0)
            return -1;
        if (memcmp(left, right, n) != 0)
            return 0;
    }
    return 1;
}

/* A tied checkpoint may store its table under either name or both. Where the two differ, as after training
 * the head alone, transformers unties them, and so do we. */
static int add_embeddings(struct planner *planner, struct error *err)
{
    int tied = planner->arch->tied;
    if (!planner->checkpoint)
        return apply_rules(planner, embedding_rules, tied ? 1 : 2, err);
    const struct weight *input = checkpoint_claim(planner->checkpoint, "embed_tokens.weight");
    const struct weight *output = checkpoint_claim(planner->checkpoint, "lm_head.weight");
    if (tied && input && output && (tied = same_weights(input, output, err)) < 0)
        return -1;
    if (tied && (input || output))
        return add_tensor(planner, embedding_rules, input ? input : output, err);
    return apply_rules(planner, embedding_rules, 2, err);
}

static void add_rope_tables(struct tensor_list *list, const struct rope_settings *rope)
{
    for (const struct rope_table *table = rope->tables; table < rope->tables + rope->n_tables; table++) {
        struct tensor *tensor = &list->items[list->n_items++];
        *tensor =
            (struct tensor){ .n_dims = 1, .n_cols = table->n_pairs, .n_rows = 1, .values = table->divisors };
        snprintf(tensor->name, sizeof tensor->name, "%s", table->name);
    }
}

static int refuse_unknown(const struct planner *planner, struct error *err)
{
    for (size_t i = 0; i < planner->checkpoint->n_weights; i++) {
        const struct weight *weight = &planner->checkpoint->weights[i];
        bool known = weight->claimed;
        for (size_t part = 0; part < COUNT_OF(unused_parts); part++)
            known = known || strstr(weight->name, unused_parts[part]);
        if (!known)
            return error_set(err, ERR_UNSUPPORTED, "tensor %s has no place in a %s model of %u layers",
                             weight->tensor->name, planner->arch->name, planner->arch->n_layers);
    }
    return 0;
}

int tensors_plan(struct tensor_list *list, const struct architecture *arch, struct checkpoint *checkpoint,
                 const struct mix *mix, struct error *err)
{
    list->n_items = 0;
    list->items = calloc(MAX_GLOBAL_TENSORS + arch->n_layers * COUNT_OF(layer_rules), sizeof *list->items);
    if (!list->items)
        return error_set(err, ERR_MEMORY, "out of memory");
    struct planner planner = { .list = list, .arch = arch, .checkpoint = checkpoint };
    set_sizes(&planner, 0);
    add_rope_tables(list, &arch->rope);
    if (add_embeddings(&planner, err) < 0 ||
        apply_rules(&planner, global_rules, COUNT_OF(global_rules), err) < 0)
        return -1;
    for (uint32_t layer = 0; layer < arch->n_layers; layer++) {
        set_sizes(&planner, layer);
        snprintf(planner.prefix, sizeof planner.prefix, "blk.%u.", layer);
        snprintf(planner.weight_prefix, sizeof planner.weight_prefix, "layers.%u.", layer);
        if (apply_rules(&planner, layer_rules, COUNT_OF(layer_rules), err) < 0)
            return -1;
    }
    mix_choose_types(mix, list);
    return checkpoint ? refuse_unknown(&planner, err) : 0;
}
