/* What config.json says about a model, in one form for all families and versions of transformers. */
#ifndef SLMCTL_CONVERT_ARCHITECTURE_H
#define SLMCTL_CONVERT_ARCHITECTURE_H

#include "format/gguf_writer.h"
#include "model/model.h"
#include "tools/slmctl/convert/checkpoint.h"

#define MAX_LAYERS 256
#define MAX_ROPE_PAIRS (MODEL_MAX_HEAD_SIZE / 2)

/* One bit each, so that a table's row can name several. */
enum family_id {
    LLAMA = 1 << 0,
    QWEN2 = 1 << 1,
    QWEN3 = 1 << 2,
    PHI3 = 1 << 3,
    GEMMA3 = 1 << 4,
    GEMMA4 = 1 << 5,
    LFM2 = 1 << 6,
    GRANITE_PLAIN = 1 << 7,
    GRANITE_HYBRID = 1 << 8, /* the class of Granite 4.0, even where it has no Mamba layer */
    QWEN35 = 1 << 9,
    LFM3 = 1 << 10,
    SMOLLM3 = 1 << 11,
    LFM = LFM2 | LFM3,
    GEMMA = GEMMA3 | GEMMA4,
    GRANITE = GRANITE_PLAIN | GRANITE_HYBRID,
    ALL_FAMILIES = (1 << 12) - 1,
};

enum layer_kind { LAYER_FULL, LAYER_SLIDING, LAYER_CONV, LAYER_DELTA };

/* Divisors of the rope frequencies, which GGUF stores as a tensor. */
struct rope_table {
    const char *name;
    uint32_t n_pairs;
    float divisors[MAX_ROPE_PAIRS];
};

struct rope_settings {
    double base, sliding_base;
    uint32_t n_rotated;        /* values per head of a full layer */
    uint32_t original_context; /* 0: none */
    const char *scaling;       /* "linear", "yarn" or NULL */
    double factor;             /* of that scaling */
    double magnitude;          /* beyond what the scaling implies; 0: none */
    struct {
        double beta_fast, beta_slow; /* 0: the usual */
        bool is_fractional;          /* the range of blended pairs is not rounded */
    } yarn;
    struct rope_table tables[2];
    size_t n_tables;
};

struct architecture {
    enum family_id family;
    const char *name; /* general.architecture */
    uint32_t n_layers, n_embd, n_vocab, context;
    uint32_t n_heads, n_kv_heads, head_size, sliding_head_size;
    uint32_t window;          /* 0: none */
    uint32_t n_shared_layers; /* the last ones, which have no keys and values of their own */
    uint32_t n_layer_input;   /* width of the per-layer input; 0: none */
    uint32_t n_conv_taps;
    struct {
        uint32_t n_key_heads, n_value_heads, head_size;
    } delta;
    bool has_post_norms, has_head_gates;
    double norm_epsilon;
    double logit_cap;   /* 0: none */
    double query_scale; /* the model's attention scale over the 1 / sqrt(head_size) that GGUF implies */
    struct {
        double embedding, attention, residual, logit_divisor;
    } multipliers; /* Granite's; else 0 */
    bool tied;
    struct rope_settings rope;
    enum layer_kind kinds[MAX_LAYERS];
    uint32_t n_ff[MAX_LAYERS];
};

int architecture_read(struct architecture *arch, const json_t *config, struct error *err);
/* Part of that, once the sizes are known. */
void architecture_read_rope(struct architecture *arch, struct fields config);

#endif
