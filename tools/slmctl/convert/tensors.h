/* The contents of the GGUF file: its keys, and its tensors with their origins, types and bytes. */
#ifndef SLMCTL_CONVERT_TENSORS_H
#define SLMCTL_CONVERT_TENSORS_H

#include "tools/slmctl/convert/architecture.h"
#include "tools/slmctl/convert/checkpoint.h"

/* The types of a file's matrices, as in published GGUF files of the same name. */
struct mix {
    const char *name;   /* "Q4_K_M" */
    uint32_t file_type; /* general.file_type */
    enum quant_type usual, favoured, output;
    bool is_calibrated; /* finer types gain too little for the time */
};

/* What a tensor does, as far as its type and the quantizer's weights depend on it. */
enum tensor_role {
    TENSOR_OTHER,
    TENSOR_EMBEDDING,
    TENSOR_OUTPUT,
    TENSOR_FINAL_NORM,
    TENSOR_BRANCH_NORM, /* before attention, a convolution or a feed-forward block */
    TENSOR_NORMED,      /* fed by that norm, as the next two are */
    TENSOR_VALUE,
    TENSOR_GATE_OR_UP,
    TENSOR_DOWN,
    TENSOR_KERNEL,      /* of a convolution */
    TENSOR_LAYER_INPUT, /* projects the embedding to the inputs of the layers */
    TENSOR_ROLES
};

/* From index `first` on, the checkpoint has blocks of [n_outer][n_inner][unit] rows or columns, which GGUF
 * stores as [n_inner][n_outer][unit]. A unit of 0 keeps the order. */
struct transposition {
    uint32_t first, n_outer, n_inner, unit;
};

struct tensor {
    char name[64];
    enum tensor_role role;
    enum quant_type type;
    uint32_t n_dims, n_cols, n_rows;
    const struct weight *weight; /* that it is made from */
    const float *values;         /* or else its only row; synth's tensors may have neither */
    float offset, scale;         /* a stored value is (weight + offset) * scale */
    uint32_t first_row;          /* in the weight, if that holds several tensors */
    bool is_logarithm;           /* a stored value is -exp(weight) instead */
    struct transposition row_order, col_order;
};

struct tensor_list {
    struct tensor *items; /* the caller frees it, after a failure too */
    size_t n_items;
};

/* In any letter case; NULL if unknown. */
const struct mix *mix_find(const char *name);
/* Sets the type of each tensor, which depends on the others. Those of the layers must be in order. */
void mix_choose_types(const struct mix *mix, struct tensor_list *list);

/* Lists the model's tensors, and checks that the checkpoint, unless it is NULL, has exactly those. */
int tensors_plan(struct tensor_list *list, const struct architecture *arch, struct checkpoint *checkpoint,
                 const struct mix *mix, struct error *err);

struct calibration_run;

/* Writes the descriptions and the data, after the last key. `calibration` is of a file with the same tensors,
 * or NULL. `progress` is a label, or NULL for silence. */
int tensors_write(const struct tensor_list *list, const struct calibration_run *calibration,
                  struct gguf_writer *writer, const char *progress, struct error *err);

/* The keys that describe the model, which come first. */
void metadata_write(const struct architecture *arch, const char *name, const struct mix *mix,
                    struct gguf_writer *writer);
/* The part of those that a model of any kind has. */
void metadata_write_general(const char *architecture, const char *name, const struct mix *mix,
                            struct gguf_writer *writer);
/* The keys of the tokenizer and the chat template. */
int vocabulary_convert(const struct checkpoint *checkpoint, const struct architecture *arch,
                       struct gguf_writer *writer, struct error *err);

#endif
