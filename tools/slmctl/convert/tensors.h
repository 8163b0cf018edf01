/* The tensors of the GGUF file: where each comes from, which type it gets, and writing its bytes. */
#ifndef SLMCTL_CONVERT_TENSORS_H
#define SLMCTL_CONVERT_TENSORS_H

#include "tools/slmctl/convert/architecture.h"
#include "tools/slmctl/convert/checkpoint.h"
#include "tools/slmctl/convert/mix.h"

struct tensor {
    char name[64];
    enum quant_type type;
    uint32_t n_dims, n_cols, n_rows;
    const struct weight *source; /* NULL: `values` holds the only row */
    const float *values;
    float offset, scale;      /* a stored value is (source + offset) * scale */
    uint32_t interleave_rows; /* if not 0: in each head of so many rows, the two halves are interleaved */
};

struct tensor_list {
    struct tensor *items; /* the caller frees it, after a failure too */
    size_t n_items;
};

/* Lists the model's tensors, and checks that the checkpoint has exactly those. */
int tensors_plan(struct tensor_list *list, const struct architecture *arch, struct checkpoint *checkpoint,
                 const struct mix *mix, struct error *err);

/* Writes the descriptions and the data, after the last key. `progress` is a label, or NULL for silence. */
int tensors_write(const struct tensor_list *list, struct gguf_writer *writer, const char *progress,
                  struct error *err);

#endif
