/* A loaded model: read-only weights and a description of each layer. Loading settles every difference
 * between families, so that the forward pass asks what a layer has, never which family it belongs to. */
#ifndef SLM_MODEL_MODEL_H
#define SLM_MODEL_MODEL_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "format/gguf.h"
#include "quant/matrix.h"

#define KV_PAGE_TOKENS 32
#define MODEL_MAX_HEAD_SIZE 512
#define MODEL_MAX_CONV_TAPS 8
#define MODEL_MAX_DELTA_HEAD_SIZE 256
#define MODEL_MAX_ROPES 2

enum kv_kind { KV_FULL, KV_SLIDING, KV_KINDS };
enum activation { ACT_SILU, ACT_GELU };
enum mixer { MIXER_ATTENTION, MIXER_CONV, MIXER_DELTA };
/* What attention's output is multiplied by: the sigmoid of a gate. */
enum attention_gate {
    GATE_NONE,
    GATE_PER_HEAD,  /* from a matrix of its own */
    GATE_PER_VALUE, /* in q's rows, where each head's gates follow its queries */
};

/* Pair i of a head turns by position * frequency[i] and is multiplied by magnitude. */
struct rope {
    uint32_t n_pairs;
    bool adjacent; /* pair i is elements (2i, 2i + 1); otherwise (i, i + n_pairs) */
    float magnitude;
    float frequency[MODEL_MAX_HEAD_SIZE / 2];
};

/* The magnitude of a rope that YaRN stretches, unless a file states another. `weight` is usually 1. */
static inline float yarn_magnitude(double stretch, double weight)
{
    return stretch > 1 ? (float)(1 + 0.1 * weight * log(stretch)) : 1;
}

/* Vectors are F32, aligned, and NULL where a layer has none. */
struct attention {
    struct matrix q, k, v, output; /* k and v are unset unless writes_kv */
    enum attention_gate gating;
    struct matrix gate; /* for GATE_PER_HEAD */
    const float *q_bias, *k_bias, *v_bias;
    const float *q_norm, *k_norm; /* [head_size] */
    bool v_norm;                  /* normalize each value head, without a weight */
    bool writes_kv;               /* false: reads what an earlier layer wrote at kv_offset */
    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t window; /* keys seen, the current one included; 0: all */
    uint32_t rope;   /* index into model.ropes */
    float scale;
    enum kv_kind kv_kind;
    size_t kv_offset; /* in a page of that kind: n_kv_heads heads, as kernels/kv_head.h lays them out */
};

struct short_conv {
    struct matrix in, out;
    const float *taps;   /* [n_conv_taps][n_embd]; the last tap takes the current token */
    size_t input_offset; /* of its n_embd among the model's state inputs */
};

/* Value head j takes the queries and keys of head j % n_key_heads. */
struct delta_rule {
    struct matrix qkv, gate, beta, alpha, out;
    const float *taps; /* [n_conv_taps][qkv.n_rows] */
    /* [n_value_heads]: the state decays by exp(rate * softplus(alpha + bias)), so rates are negative. */
    const float *decay_rates, *alpha_bias;
    const float *norm; /* [head_size] */
    uint32_t n_key_heads, n_value_heads, head_size;
    size_t input_offset; /* among the model's state inputs, of what qkv, beta and alpha give */
    size_t state_offset; /* among its state values, of a square for each value head, in tiles of columns */
};

struct layer {
    enum mixer mixer;
    struct attention attn;
    struct short_conv conv;
    struct delta_rule delta;
    const float *attn_norm, *attn_post_norm, *ffn_norm, *ffn_post_norm; /* [n_embd] */
    struct matrix ffn_gate, ffn_up, ffn_down;
    struct matrix input_gate, input_proj; /* per-layer input, if model.n_layer_input */
    const float *input_post_norm;
    float out_scale; /* multiplies the stream after the layer; 1 for most */
};

/* A table of which a token needs one row. Unless it is resident anyway, rows are read from the file. */
struct lookup {
    struct matrix rows; /* data is NULL if not mapped */
    uint64_t file_offset;
    float scale; /* applied to a decoded row */
};

/* Sampling settings that the file recommends; negative where it is silent. */
struct model_sampling {
    float temperature, top_p, min_p, repeat_penalty;
    int32_t top_k;
};

struct model_storage;

struct model {
    char name[128]; /* valid UTF-8 */
    const char *family;
    char quantization[16]; /* "Q4_K_M" */
    uint64_t file_bytes;
    uint64_t weight_bytes; /* the most that the weights and these descriptions keep resident */
    struct model_sampling sampling;

    uint32_t n_layers, n_embd, n_vocab, trained_context;
    float norm_epsilon;
    float logit_scale; /* model_load multiplies output_norm by it */
    float logit_cap;   /* logits become cap * tanh(logit / cap); 0: none */
    enum activation activation;
    struct layer *layers;
    struct lookup embedding;
    const float *output_norm;
    struct matrix output;

    uint32_t n_ropes;
    struct rope ropes[MODEL_MAX_ROPES];
    struct rope long_rope;   /* LongRoPE: model_load makes it ropes[0] for a context above short_context */
    uint32_t short_context;  /* 0 without LongRoPE */
    uint32_t window;         /* of the sliding layers; 0 if there are none */
    enum quant_type kv_type; /* F16 or Q8_0 */
    size_t page_bytes[KV_KINDS]; /* multiples of 64; 0 for a kind that no layer uses */
    /* Of the convolution and delta-rule layers together, in floats; see recurrent.h. */
    size_t n_state_values, n_state_inputs;
    uint32_t n_conv_taps;

    uint32_t n_layer_input;         /* width of the per-layer input; 0: none */
    struct lookup layer_embedding;  /* rows of n_layers * n_layer_input */
    struct matrix layer_projection; /* n_embd to n_layers * n_layer_input */
    const float *layer_input_norm;  /* [n_layer_input] */

    struct model_storage *storage;
};

/* Checks and describes the model without touching its matrices. `file` may be closed afterwards. */
int model_open(struct model **out, const struct gguf *file, enum quant_type kv_type, struct error *err);
void model_close(struct model *model);
/* Settles what depends on the context (LongRoPE's table), reads the vectors and out_scale, and makes the
 * matrices resident, locked in RAM if `lock`. Called once, before the first forward pass. */
int model_load(struct model *model, uint32_t context, bool lock, struct error *err);
/* Decodes and scales row `id` into dst[n_cols]. `buffer` holds row_bytes. False if the file cannot be read.
 * Any thread may call it. */
bool model_lookup(const struct model *model, const struct lookup *table, int32_t id, void *buffer,
                  float *dst);

/* What any GGUF file says about itself, whether or not it can run. The name is valid UTF-8. */
void model_read_name(const struct gguf *file, char *name, size_t n_bytes);
const char *model_read_quantization(const struct gguf *file);
struct model_sampling model_read_sampling(const struct gguf *file);

#endif
