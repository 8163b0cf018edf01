/* GGUF files with random weights in the shapes and tensor types of real checkpoints. They cost the same time
 * and memory to run as the real thing, and answer nonsense. */
#ifndef SYNTH_SYNTH_H
#define SYNTH_SYNTH_H

#include "tools/slmctl/convert/tensors.h"

struct marker {
    uint32_t id;
    const char *text;
    bool is_visible; /* user-defined, rather than a control token */
};

/* What turns one of llama.cpp's vocabulary files into a checkpoint's vocabulary. */
struct vocabulary_patch {
    const char *file;             /* to start from */
    const char *pre;              /* tokenizer.ggml.pre; NULL: the file's */
    const struct marker *markers; /* ends with a NULL text */
    const char *chat_template;
    uint32_t bos_id, eos_id;
    bool add_bos;
};

/* A checkpoint's config.json, which the converter turns into keys and a list of tensors. */
struct shape {
    const char *name, *model_type;
    const struct vocabulary_patch *vocabulary;
    int n_layers, n_embd, n_heads, n_kv_heads, head_size, n_ff, n_vocab, context;
    double rope_base, epsilon;
    const char *other_fields; /* a JSON object, or NULL */
};

/* NULL past the last. */
const struct shape *shape_at(size_t index);
int shape_read(struct architecture *arch, const struct shape *shape, struct error *err);

int synth_put_vocabulary(struct gguf_writer *writer, const struct shape *shape, const struct gguf *source,
                         struct error *err);
int synth_put_weights(struct gguf_writer *writer, const struct tensor_list *list, enum family_id family,
                      struct error *err);

#endif
