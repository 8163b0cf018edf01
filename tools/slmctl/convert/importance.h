/* Which values of a matrix matter most, judged from the weights alone, so that the quantizer can spare them.
 * It follows the tensors as they are written: a norm, then the matrices that it feeds. */
#ifndef SLMCTL_CONVERT_IMPORTANCE_H
#define SLMCTL_CONVERT_IMPORTANCE_H

#include "base/arena.h"
#include "tools/slmctl/convert/tensors.h"

struct importance {
    enum tensor_role role; /* of the current tensor */
    size_t max_cols, n_cols;
    float *columns; /* how large an input each column of the current tensor meets */
    float *norm;    /* [n_norm]: the squared weights of the last branch's norm */
    float *energy;  /* [n_energies]: the expected squared output of each gate row, then of each up row */
    size_t n_norm, n_energies, first_energy;
};

/* For tensors with at most max_cols columns. */
void importance_take_buffers(struct importance *importance, struct arena *arena, size_t max_cols);
/* Turns to the next tensor. One that does not fit those before it gets columns that are all alike. */
void importance_begin(struct importance *importance, const struct tensor *tensor);
/* Must see each row of that tensor; rows may come from several threads. */
void importance_note_row(const struct importance *importance, size_t row, const float *values);
/* The weight of each value's squared error, for a row of whole groups within the range of F16. */
void importance_weigh_row(const struct importance *importance, const float *restrict values,
                          float *restrict weights);

#endif
