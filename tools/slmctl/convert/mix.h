/* Which type each tensor gets: the mixes that published GGUF files of the same names have. */
#ifndef SLMCTL_CONVERT_MIX_H
#define SLMCTL_CONVERT_MIX_H

#include "quant/quant.h"

struct mix {
    const char *name;                        /* "Q4_K_M" */
    uint32_t file_type;                      /* general.file_type */
    enum quant_type usual, favoured, output; /* of matrices */
};

/* In any letter case; NULL if unknown. */
const struct mix *mix_find(const char *name);

enum mix_role { MIX_MATRIX, MIX_EXACT, MIX_HALF, MIX_EMBEDDING, MIX_OUTPUT, MIX_VALUE, MIX_DOWN, MIX_ROLES };

/* A type depends on the file's other tensors. Starting from zeros, pass every GGUF name to mix_count, and
 * then every tensor to mix_choose, in the order of the layers. */
struct mix_tally {
    size_t n_counted[MIX_ROLES], n_chosen[MIX_ROLES];
};

void mix_count(struct mix_tally *tally, const char *name);
enum quant_type mix_choose(const struct mix *mix, struct mix_tally *tally, const char *name, uint32_t n_dims,
                           uint64_t n_cols);

#endif
