/* The model families, as rows of data. Sizes come from the file, never from here. */
#ifndef SLM_MODEL_FAMILY_H
#define SLM_MODEL_FAMILY_H

#include "model/model.h"

enum family_trait {
    ROPE_ADJACENT = 1 << 0, /* rope turns neighbours, not the two halves of a head */
    QKV_BIAS = 1 << 1,      /* required; other families may have one */
    QK_NORM = 1 << 2,
    V_NORM = 1 << 3,
    UNIT_ATTENTION_SCALE = 1 << 4, /* in place of 1 / sqrt(head size) */
    POST_NORMS = 1 << 5,           /* each branch is normalized before it joins the stream */
    EMBED_SCALE = 1 << 6,          /* a looked-up row is multiplied by the root of its width */
    FUSED_GATE_UP = 1 << 7,
    SHORT_CONV = 1 << 8, /* a layer without key/value heads is a convolution */
    SHARED_KV = 1 << 9,
    LAYER_INPUT = 1 << 10,
    NEEDS_ROPE_FREQS = 1 << 11,
    NEEDS_WINDOW = 1 << 12,
    NOMINAL_FFN_WIDTH = 1 << 13, /* some files state the width from before its rounding */
    MULTIPLIERS = 1 << 14, /* keys scale the embedding, the attention scores, the branches and the logits */
    DELTA_RULE = 1 << 15,  /* most layers have it in place of attention */
    VALUE_GATES = 1 << 16,
    HEAD_GATES = 1 << 17, /* where the file has them */
    OPTIONAL_POST_NORMS = 1 << 18,
    DRAFT_LAYERS = 1 << 19,     /* the last blocks may be a drafter, which is left out */
    UNROTATED_LAYERS = 1 << 20, /* some have no rope: by default, every fourth */
};

enum window_rule {
    WINDOW_NEVER,
    WINDOW_ALWAYS,     /* every layer slides, if the file gives a window */
    WINDOW_BY_PATTERN, /* some do, with a rope and a head size of their own */
};

struct family {
    const char *name; /* general.architecture */
    unsigned traits;
    enum activation activation;
    enum window_rule window_rule;
    uint32_t default_period;      /* of the full layers; 0: the file must give the pattern */
    float default_epsilon;        /* 0: the file must give it */
    float default_rope_base;      /* of the full layers; 0: the usual 10,000 */
    const char *output_norm_name; /* tried before output_norm.weight; or NULL */
    const char *ffn_norm_name;    /* NULL: ffn_norm.weight */
};

/* Refuses adapters, projectors and unknown architectures by name. */
int family_find(const struct family **out, const struct gguf *file, struct error *err);

#endif
