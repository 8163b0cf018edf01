/* GGUF files with random weights in the shapes and tensor types of real checkpoints. They cost the same time
 * and memory to run as the real thing, and answer nonsense. */
#ifndef SYNTH_SYNTH_H
#define SYNTH_SYNTH_H

#include "format/gguf_writer.h"
#include "tools/slmctl/convert/mix.h"

struct marker {
    uint32_t id;
    const char *text;
    bool is_visible; /* user-defined, rather than a control token */
};

/* What turns one of llama.cpp's vocabulary files into a checkpoint's vocabulary. */
struct dialect {
    const char *source;           /* the file to start from */
    const char *pre;              /* tokenizer.ggml.pre; NULL: the source's */
    const struct marker *markers; /* ends with a NULL text */
    const char *chat_template;
    uint32_t bos_id, eos_id;
    bool add_bos;
};

enum feature {
    QK_NORM = 1 << 0,
    QKV_BIAS = 1 << 1,
    FUSED = 1 << 2, /* one matrix for q, k and v, and one for gate and up */
    POST_NORMS = 1 << 3,
    UNTIED = 1 << 4,
    LLAMA3_ROPE = 1 << 5,
    LONG_ROPE = 1 << 6,
    PROPORTIONAL_ROPE = 1 << 7,
    WIDE_SHARED_FFN = 1 << 8, /* layers that share their KV have twice the feed-forward width */
};

/* Zero stands for "has none". */
struct shape {
    const char *name, *architecture;
    const struct dialect *dialect;
    uint32_t n_layers, n_embd, n_heads, n_kv_heads, head_size, n_ff, n_vocab, context;
    float rope_base, epsilon;
    unsigned features;
    uint32_t n_rotated;      /* 0: the whole head */
    uint32_t window;         /* of the sliding layers */
    uint32_t full_period;    /* every so many layers one does not slide */
    uint32_t full_head_size; /* of those layers, where it differs */
    uint32_t n_shared_kv, n_layer_input;
    uint64_t attention_layers; /* a bit per layer, where the others are convolutions */
};

/* NULL past the last. */
const struct shape *shape_at(size_t index);

struct layer_shape {
    bool slides, shares_kv;
    uint32_t n_kv_heads; /* 0: a convolution */
    uint32_t head_size, n_ff;
};

struct layer_shape shape_layer(const struct shape *shape, uint32_t layer);

#define SYNTH_MAX_LAYERS 64
#define SYNTH_CONV_TAPS 3

struct random_tensor {
    char name[64];
    enum quant_type type;
    uint32_t n_dims, n_cols, n_rows;
    bool is_matrix; /* else F32: a vector or a convolution kernel */
    float mean, deviation;
    const float *values; /* if not NULL, these instead of random ones */
};

struct random_tensors {
    size_t n_items;
    struct random_tensor items[20 * SYNTH_MAX_LAYERS];
};

void synth_list_tensors(struct random_tensors *list, const struct shape *shape, const struct mix *mix);

/* The three parts of a file, in order. */
void synth_put_keys(struct gguf_writer *writer, const struct shape *shape);
int synth_put_vocabulary(struct gguf_writer *writer, const struct shape *shape, const struct gguf *source,
                         struct error *err);
int synth_put_weights(struct gguf_writer *writer, const struct random_tensors *list, struct error *err);

#endif
