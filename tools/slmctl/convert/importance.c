/* Error weights without calibration text. The three rules were chosen by their mean KL on SmolLM2. */
#include "tools/slmctl/convert/importance.h"

#include <float.h>
#include <math.h>

#include "base/util.h"

#define MAX_SQUARE 1e15f /* far beyond a trained model's; the product of two stays finite */

static bool follows(const struct importance *importance, const struct tensor *tensor)
{
    switch (tensor->role) {
    case TENSOR_NORMED:
    case TENSOR_VALUE:
        return tensor->n_cols == importance->n_norm;
    case TENSOR_GATE_OR_UP:
        return tensor->n_cols == importance->n_norm &&
               importance->n_energies + tensor->n_rows <= 2 * importance->max_cols;
    case TENSOR_DOWN:
        return 2 * (size_t)tensor->n_cols == importance->n_energies;
    default:
        return true;
    }
}

void importance_take_buffers(struct importance *importance, struct arena *arena, size_t max_cols)
{
    *importance = (struct importance){ .max_cols = max_cols };
    importance->columns = arena_take(arena, max_cols * sizeof(float));
    importance->norm = arena_take(arena, max_cols * sizeof(float));
    importance->energy = arena_take(arena, 2 * max_cols * sizeof(float));
}

/* A large norm weight marks a large input. A small one does not mark a small input: more often it tames a
 * channel that is huge in the stream. So no column counts for less than the average one. */
static void weigh_by_norm(const struct importance *importance)
{
    double mean = DBL_MIN;
    for (size_t i = 0; i < importance->n_cols; i++)
        mean += importance->norm[i] / (double)importance->n_cols;
    for (size_t i = 0; i < importance->n_cols; i++) {
        double excess = fmax(importance->norm[i] / mean, 1);
        importance->columns[i] = (float)(excess * excess);
    }
}

/* A neuron's output is the product of what its gate row and its up row give. */
static void weigh_by_neuron(const struct importance *importance)
{
    for (size_t i = 0; i < importance->n_cols; i++)
        importance->columns[i] = importance->energy[i] * importance->energy[importance->n_cols + i];
}

void importance_begin(struct importance *importance, const struct tensor *tensor)
{
    importance->role = follows(importance, tensor) ? tensor->role : TENSOR_OTHER;
    importance->n_cols = tensor->n_cols;
    for (size_t i = 0; i < importance->n_cols; i++)
        importance->columns[i] = 1;
    switch (importance->role) {
    case TENSOR_BRANCH_NORM:
        importance->n_norm = tensor->n_cols;
        importance->n_energies = 0;
        break;
    case TENSOR_GATE_OR_UP:
        importance->first_energy = importance->n_energies;
        importance->n_energies += tensor->n_rows;
        /* fall through */
    case TENSOR_NORMED:
    case TENSOR_VALUE:
        weigh_by_norm(importance);
        break;
    case TENSOR_DOWN:
        weigh_by_neuron(importance);
        break;
    default:
        break;
    }
}

void importance_note_row(const struct importance *importance, size_t row, const float *values)
{
    if (importance->role == TENSOR_BRANCH_NORM) {
        for (size_t i = 0; i < importance->n_cols; i++)
            importance->norm[i] = fminf(values[i] * values[i], MAX_SQUARE);
    } else if (importance->role == TENSOR_GATE_OR_UP) {
        float energy = 0;
        for (size_t i = 0; i < importance->n_cols; i++)
            energy += values[i] * values[i] * importance->norm[i];
        importance->energy[importance->first_energy + row] = fminf(energy, MAX_SQUARE);
    }
}

/* An error in a value that stands out from its group costs the model more than the same error elsewhere. */
void importance_weigh_row(const struct importance *importance, const float *restrict values,
                          float *restrict weights)
{
    for (size_t first = 0; first < importance->n_cols; first += QUANT_GROUP_VALUES) {
        const float *x = values + first;
        float mean_square = FLT_MIN;
        for (size_t i = 0; i < QUANT_GROUP_VALUES; i++)
            mean_square += x[i] * x[i] / QUANT_GROUP_VALUES;
        for (size_t i = 0; i < QUANT_GROUP_VALUES; i++)
            weights[first + i] = importance->columns[first + i] * (1 + x[i] * x[i] / mean_square);
    }
}
