/* Tuning the model with LoRA, on the examples that are not held out. */
#ifndef SLMCTL_TRAIN_TUNING_H
#define SLMCTL_TRAIN_TUNING_H

#include "examples.h"

#define TUNING_RANK 8
#define TUNING_ALPHA 32

/* The result, as a file holds it. */
struct tuned_pairs {
    struct tuned_pair {
        char name[48]; /* of its base */
        uint32_t n_cols, n_rows;
    } * items;
    size_t n_items;
    uint16_t *values; /* F16: each pair's A, and then its B */
    size_t n_values;
};

struct tuning_plan {
    struct network_options options;
    uint32_t n_epochs;      /* 0 for as many as make a fixed number of tokens */
    uint64_t n_bytes;       /* beside the model's weights */
    uint64_t n_file_bytes;  /* that the result adds to an adapter, at most */
    const char *impediment; /* why there can be no tuning, or NULL */
};

/* As many of the upper layers as fit into max_bytes. The model need not be loaded. */
struct tuning_plan tuning_plan(const struct model *model, const struct examples *examples, enum cpu_level cpu,
                               uint32_t n_threads, uint64_t max_bytes);
/* With a deadline that is too near, it takes fewer steps. At an interrupt it keeps what it has. The pairs
 * start zeroed. */
int tuning_run(struct tuned_pairs *pairs, const struct model *model, const struct tuning_plan *plan,
               const struct examples *examples, double deadline_ms, struct error *err);
void tuned_pairs_free(struct tuned_pairs *pairs);

#endif
